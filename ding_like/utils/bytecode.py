"""What a user's function names and assigns, read from its code object without running it.

Use this only where no declaration can do, and where not knowing would give a wrong result in silence: to notice state
that a snapshot would miss, for example. Our own classes declare what they do.
"""

import contextlib
import dis
import functools
import inspect
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import NamedTuple

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")


class Assignment(NamedTuple):
    """A statement that sets an attribute, with what its right-hand side does."""

    attribute: str
    has_arithmetic: bool
    has_call: bool
    reads_itself: bool


@dataclass(frozen=True)
class Code:
    """A summary of a function, and of the functions and comprehensions that are defined inside it."""

    parameters: tuple[str, ...]
    """The positional ones, of the outer function."""
    line: int
    names: frozenset[str]
    """Attributes and globals."""
    outer_names: frozenset[str]
    """Those of the outer function alone."""
    globals: tuple[str, ...]
    """Those that it reads, in order."""
    texts: frozenset[str]
    """String constants and keyword names."""
    stores: frozenset[tuple[str, str]]
    """The owner and the attribute of each `owner.attribute = ...`."""
    used_whole: frozenset[str]
    """Variables and attributes that it calls or passes on, rather than only taking an attribute of them."""
    assignments: tuple[Assignment, ...]


def read_code(function: FunctionType) -> Code:
    return _summary(function.__code__)


def names_in(function: FunctionType) -> frozenset[str]:
    """Return `read_code(function).names`, without decoding any instruction."""
    return frozenset(name for code in _with_inner(function.__code__) for name in code.co_names)


def variables_of(function: FunctionType) -> dict[str, object]:
    """Return by name what outlives a call: the defaults, the closure, and the globals that the code reads."""
    code, defaults = read_code(function), function.__defaults__ or ()
    values = dict(zip(code.parameters[len(code.parameters) - len(defaults) :], defaults, strict=False))
    values |= (function.__kwdefaults__ or {}) | closure_of(function)
    return values | {name: function.__globals__[name] for name in code.globals if name in function.__globals__}


def closure_of(function: FunctionType) -> dict[str, object]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable is not assigned yet.
            values[name] = cell.cell_contents
    return values


def identity_of(function: FunctionType) -> tuple[object, ...]:
    """Return what tells a function from others of its name, such as two lambdas, wherever in a file it stands."""
    return function.__qualname__, function.__code__.co_names, function.__code__.co_consts


@functools.lru_cache(maxsize=4096)
def _summary(outer: CodeType) -> Code:
    codes = list(_with_inner(outer))
    steps = [step for code in codes for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    stores, used_whole = set(), set()
    for place, (step, following) in enumerate(itertools.pairwise(steps)):
        if (name := _loaded(step)) is None:
            continue
        if following.opname == "COPY" and steps[place + 2].opname == "LOAD_ATTR":  # As in `x.a += 1`.
            stores.add((name, steps[place + 2].argval))
        elif following.opname == "STORE_ATTR":
            stores.add((name, following.argval))
        elif following.opname not in _ATTRIBUTE_LOADS:
            used_whole.add(name)
    return Code(
        parameters=outer.co_varnames[: outer.co_argcount],
        line=outer.co_firstlineno,
        names=frozenset(name for code in codes for name in code.co_names),
        outer_names=frozenset(outer.co_names),
        globals=tuple(dict.fromkeys(step.argval for step in steps if step.opname == "LOAD_GLOBAL")),
        texts=frozenset(text for code in codes for text in _strings(code.co_consts)),
        stores=frozenset(stores),
        used_whole=frozenset(used_whole),
        assignments=tuple(_assignments(steps)),
    )


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in filter(inspect.iscode, code.co_consts):
        yield from _with_inner(constant)


def _strings(constants: Iterable[object]) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, tuple | frozenset):
            yield from _strings(constant)
        elif isinstance(constant, str):
            yield constant


def _loaded(step: dis.Instruction) -> str | None:
    """Return the variable or attribute that an instruction leaves on the stack. Python may fuse two into one."""
    if "LOAD_FAST" in step.opname or step.opname in ("LOAD_DEREF", "LOAD_GLOBAL", *_ATTRIBUTE_LOADS):
        return step.argval[-1] if isinstance(step.argval, tuple) else step.argval
    return None


def _assignments(steps: Iterable[dis.Instruction]) -> Iterator[Assignment]:
    statement: list[dis.Instruction] = []
    for step in steps:
        if step.opname == "STORE_ATTR":
            yield Assignment(
                step.argval,
                has_arithmetic=any(each.opname == "BINARY_OP" for each in statement),
                has_call=any(each.opname.startswith("CALL") for each in statement),
                reads_itself=any((each.opname, each.argval) == ("LOAD_ATTR", step.argval) for each in statement),
            )
        if step.opname.startswith(("STORE_", "POP_", "RETURN_")):
            statement.clear()
        else:
            statement.append(step)

"""What the code of an env's class names and assigns, which tells without running it where to look for a mask, a
recorded return or state that a snapshot would miss."""

import functools
import inspect
from collections.abc import Iterator
from types import FunctionType

from ding_like.utils.bytecode import Assignment, read_code


def methods_of(kind: type) -> Iterator[FunctionType]:
    """Yield the functions of a class and its bases, except for our own."""
    for base in kind.__mro__:
        for member in () if str(base.__module__).startswith("ding_like.") else vars(base).values():
            if isinstance(member, property | classmethod | staticmethod):
                member = member.fget if isinstance(member, property) else member.__func__
            if inspect.isfunction(member) and inspect.isfunction(member := inspect.unwrap(member)):
                yield member


@functools.cache
def texts_in(kind: type) -> frozenset[str]:
    """Return the text constants and keyword names of a class's methods, and of the globals that those name."""
    texts = {text for function in _functions_of(kind) for text in read_code(function).texts}
    for value in _globals_of(kind):
        texts.update(each for each in (value if type(value) is tuple else [value]) if isinstance(each, str))
    return frozenset(texts)


@functools.cache
def names_in(kind: type) -> frozenset[str]:
    """Return the attributes and globals that the same code uses."""
    return frozenset(name for function in _functions_of(kind) for name in read_code(function).names)


def assignments_to(kind: type, name: str) -> list[Assignment]:
    """Return the statements, outside `__init__`, that set this attribute."""
    later = (read_code(method) for method in methods_of(kind) if method.__name__ != "__init__")
    return [each for code in later for each in code.assignments if each.attribute == name]


@functools.cache
def assigned_in_episodes(kind: type) -> frozenset[str]:
    """Return the attributes that `reset`, `step` and the like assign, themselves or through the methods they name."""
    codes = [(method.__name__, read_code(method)) for method in methods_of(kind) if method.__name__ != "__init__"]
    reached = {"reset", "step", "seed", "render", "close"}
    while more := {name for own, code in codes if own in reached for name in code.names} - reached:
        reached |= more
    return frozenset(attribute for own, code in codes if own in reached for _, attribute in code.stores)


def _globals_of(kind: type) -> list[object]:
    return [method.__globals__.get(name) for method in methods_of(kind) for name in read_code(method).names]


def _functions_of(kind: type) -> list[FunctionType]:
    return [*methods_of(kind), *filter(inspect.isfunction, _globals_of(kind))]

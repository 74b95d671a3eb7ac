"""Reading from the bytecode of a user's middleware what it may run and which names it uses."""

import contextlib
import dis
import functools
import inspect
import itertools
import operator
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

from ding_like.framework.declarations import Group, Middleware

_NEVER_THE_USERS = (sys.stdlib_module_names - {"__main__"}) | {"ding_like", "torch", "numpy"}
_MOST_FUNCTIONS = 500  # A middleware may live in a large package.
_MOST_ITEMS = 100  # A longer container holds data, and only its callables are of interest.
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")


class UserCode:
    """The user's functions that calling a middleware may run, or, given `methods`, that calling those may.

    It follows helpers, closures and held objects, and stops at our own code and at that of other installed packages.
    """

    def __init__(self, middleware: Any, methods: Iterable[str] = ("__call__",)) -> None:
        self.functions: list[FunctionType] = []
        self.holders: dict[int, Any] = {}
        """The user's objects, classes and modules whose attributes those functions may reach."""
        self.called: dict[int, Middleware] = {}
        self.names: set[str] = set()
        """Attributes, globals, and the strings in the code or in what it holds."""
        self.stored: set[str] = set()
        """Attributes that are assigned on a parameter, such as the context."""
        self._used_whole: set[str] = set()
        self._package = _module_of(_unwrapped(middleware)).partition(".")[0]
        self._meet(middleware, is_called=False)
        for name in methods:
            if name == "__call__":
                self._meet(middleware, is_called=True)
            else:
                self._open(middleware, name, is_called=True)
        done: set[tuple[int, str, bool]] = set()
        while new := {(key, name, name in self._used_whole) for key in self.holders for name in self.names} - done:
            done |= new
            for key, name, is_called in sorted(new, key=lambda each: each[1:]):
                self._open(self.holders[key], name, is_called)

    def is_own(self, value: Any) -> bool:
        """The package that a middleware was installed with counts as the user's."""
        return is_users(value) or _module_of(value).partition(".")[0] == self._package not in _NEVER_THE_USERS

    def _open(self, holder: Any, name: str, is_called: bool) -> None:
        if name in (attributes := getattr(holder, "__dict__", {})):
            self._meet(attributes[name], is_called)
        for kind in (holder if isinstance(holder, type) else type(holder)).__mro__:
            if name in vars(kind):
                value = vars(kind)[name]
                is_slot = isinstance(value, MemberDescriptorType) and not isinstance(holder, type)
                self._meet(getattr(holder, name, None) if is_slot else value, is_called, holder)

    def _meet(self, value: Any, is_called: bool, owner: Any = None, depth: int = 2) -> None:
        if isinstance(value, str):
            self.names.update(_strings([value]))
        elif isinstance(value, operator.attrgetter):
            self._meet(value.__reduce__()[1], is_called)
        elif isinstance(value, dict | list | tuple | set | frozenset):
            items = itertools.chain(dict.keys(value), dict.values(value)) if isinstance(value, dict) else value
            for item in (filter(callable, items) if len(value) > _MOST_ITEMS else items) if depth else ():
                self._meet(item, is_called, depth=depth - 1)
        elif isinstance(value, functools.partial):
            self._meet(value.func, is_called)
            for argument in (*value.args, *value.keywords.values()):
                self._meet(argument, is_called=inspect.isroutine(argument))
        elif inspect.ismethod(value):
            self._meet(value.__self__, is_called and value.__name__ == "__call__")
            self._meet(value.__func__, is_called, value.__self__)
        elif inspect.isfunction(value) or isinstance(value, property | staticmethod | classmethod):
            function = value.fget if isinstance(value, property) else getattr(value, "__func__", value)
            while inspect.isfunction(function):
                self._read(function, owner)
                function = vars(function).get("__wrapped__")
        else:
            self._meet_object(value, is_called)

    def _meet_object(self, value: Any, is_called: bool) -> None:
        if is_called and isinstance(value, Middleware):
            if id(value) in self.called:
                return
            self.called[id(value)] = value
            for part in value.parts if isinstance(value, Group) else ():
                self._meet(part, is_called=True)
        if self.is_own(value):
            self.holders[id(value)] = value
            for name in ("__call__", "forward") if is_called and callable(value) else ():
                self._open(value, name, is_called=False)

    def _read(self, function: FunctionType, owner: Any) -> None:
        if not self.is_own(function) or function in self.functions or len(self.functions) >= _MOST_FUNCTIONS:
            return
        self.functions.append(function)
        parameters, used_whole = function.__code__.co_varnames[: function.__code__.co_argcount], set[str]()
        itself = parameters[0] if owner is not None and parameters else "self"
        contexts = ("ctx",) if "ctx" in parameters else (*parameters, "ctx")
        for code in _with_inner(function.__code__):
            self.names.update(code.co_names, _strings(code.co_consts))
            steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
            for place, (step, following) in enumerate(itertools.pairwise(steps)):
                if (name := _loaded(step)) is None:
                    continue
                # `x.a += 1` copies x, and then loads a.
                is_updated = following.opname == "COPY" and steps[place + 2].opname == "LOAD_ATTR"
                if is_updated or following.opname == "STORE_ATTR":
                    if name in contexts and name != itself:
                        self.stored.add(steps[place + 1 + is_updated].argval)
                elif following.opname not in _ATTRIBUTE_LOADS:
                    used_whole.add(name)
        self._used_whole |= used_whole
        if owner is not None and itself in used_whole and "super" not in function.__code__.co_names:
            self._meet(owner, is_called=True)
        for name, value in variables_of(function).items():
            self._meet(value, name in used_whole)


def variables_of(fn: FunctionType) -> dict[str, Any]:
    """Return by name what outlives a call: the defaults, the closure, and the globals that the code reads."""
    defaults = fn.__defaults__ or ()
    positional = fn.__code__.co_varnames[: fn.__code__.co_argcount]
    values = dict(zip(positional[len(positional) - len(defaults) :], defaults, strict=False))
    values |= fn.__kwdefaults__ or {}
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable is not assigned yet.
            values[name] = cell.cell_contents
    for code in _with_inner(fn.__code__):
        names = (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
        values |= {name: fn.__globals__[name] for name in names if name in fn.__globals__}
    return values


def is_stock(value: Any) -> bool:
    return _module_of(value).partition(".")[0] == "ding_like"


def is_users(value: Any) -> bool:
    """Whether a function, a class, a module or an object's class comes from no installed package."""
    module = _module_of(value)
    if module.partition(".")[0] in _NEVER_THE_USERS:
        return False
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__") or ""
    return module == "__main__" or not ("site-packages" in file or "dist-packages" in file)


def _module_of(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    return str((value if isinstance(value, type | FunctionType) else type(value)).__module__)


def _unwrapped(middleware: Any) -> Any:
    if isinstance(middleware, functools.partial):
        return _unwrapped(middleware.func)
    return middleware.__func__ if inspect.ismethod(middleware) else middleware


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in filter(inspect.iscode, code.co_consts):
        yield from _with_inner(constant)


def _strings(constants: Iterable[Any]) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, tuple | frozenset):
            yield from _strings(constant)
        elif isinstance(constant, str) and constant.isidentifier():
            yield constant


def _loaded(step: dis.Instruction) -> str | None:
    """Return the variable or attribute that an instruction leaves on the stack. Python may fuse two into one."""
    if "LOAD_FAST" in step.opname or step.opname in ("LOAD_DEREF", "LOAD_GLOBAL", *_ATTRIBUTE_LOADS):
        return step.argval[-1] if isinstance(step.argval, tuple) else step.argval
    return None

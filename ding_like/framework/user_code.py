"""What a user's middleware may run and which names it uses, as far as that can be told without calling it.

A plain function declares nothing. Without this, a snapshot would miss its state, and the last evaluation its score.
"""

import functools
import inspect
import itertools
import operator
import sys
from collections.abc import Iterable
from types import FunctionType, MemberDescriptorType, ModuleType

from ding_like.framework.declarations import Group, Middleware
from ding_like.utils.bytecode import read_code, variables_of
from ding_like.utils.objects import instance_dict

_NEVER_THE_USERS = (sys.stdlib_module_names - {"__main__"}) | {"ding_like", "torch", "numpy"}
_MOST_FUNCTIONS = 500  # A middleware may live in a large package.
_MOST_ITEMS = 100  # A longer container holds data, and only its callables are of interest.


class UserCode:
    """The user's functions that calling a middleware may run, or, given `methods`, that calling those may.

    It follows helpers, closures and held objects, and stops at our own code and at that of other installed packages.
    """

    def __init__(self, middleware: object, methods: Iterable[str] = ("__call__",)) -> None:
        self.functions: list[FunctionType] = []
        self.holders: dict[int, object] = {}
        """The user's objects, classes and modules whose attributes those functions may reach."""
        self.called: dict[int, Middleware] = {}
        self.names: set[str] = set()
        """Attributes, globals, and the strings in the code or in what it holds."""
        self.stored: set[str] = set()
        """Attributes that are assigned on a parameter, such as the context."""
        self._used_whole: set[str] = set()
        self._package = _package_of(without_partial(middleware))
        self._visit(middleware, is_called=False)
        for name in methods:
            if name == "__call__":
                self._visit(middleware, is_called=True)
            else:
                self._visit_attribute(middleware, name, is_called=True)
        done: set[tuple[int, str, bool]] = set()
        while new := {(key, name, name in self._used_whole) for key in self.holders for name in self.names} - done:
            done |= new
            for key, name, is_called in sorted(new, key=lambda each: each[1:]):
                self._visit_attribute(self.holders[key], name, is_called)

    def is_own(self, value: object) -> bool:
        """The package that a middleware was installed with counts as the user's."""
        return is_users(value) or _package_of(value) == self._package not in _NEVER_THE_USERS

    def _visit_attribute(self, holder: object, name: str, is_called: bool) -> None:
        if name in (attributes := instance_dict(holder)):
            self._visit(attributes[name], is_called)
        for kind in class_of(holder).__mro__:
            if name in vars(kind):
                value = vars(kind)[name]
                is_slot = isinstance(value, MemberDescriptorType) and not isinstance(holder, type)
                self._visit(attributes_of(holder).get(name) if is_slot else value, is_called, holder)

    def _visit(self, value: object, is_called: bool, owner: object = None, depth: int = 2) -> None:
        if isinstance(value, str):
            self.names.update(filter(str.isidentifier, [value]))
        elif isinstance(value, operator.attrgetter):
            self._visit(value.__reduce__()[1], is_called)
        elif isinstance(value, dict | list | tuple | set | frozenset):
            items = itertools.chain(dict.keys(value), dict.values(value)) if isinstance(value, dict) else value
            for item in (filter(callable, items) if len(value) > _MOST_ITEMS else items) if depth else ():
                self._visit(item, is_called, depth=depth - 1)
        elif isinstance(value, functools.partial):
            self._visit(value.func, is_called)
            for argument in (*value.args, *value.keywords.values()):
                self._visit(argument, is_called=inspect.isroutine(argument))
        elif inspect.ismethod(value):
            self._visit(value.__self__, is_called and value.__name__ == "__call__")
            self._visit(value.__func__, is_called, value.__self__)
        elif isinstance(value, property | staticmethod | classmethod):
            self._visit_function(value.fget if isinstance(value, property) else value.__func__, owner)
        elif inspect.isfunction(value):
            self._visit_function(value, owner)
        else:
            self._visit_object(value, is_called)

    def _visit_object(self, value: object, is_called: bool) -> None:
        if is_called and isinstance(value, Middleware):
            if id(value) in self.called:
                return
            self.called[id(value)] = value
            for part in value.parts if isinstance(value, Group) else ():
                self._visit(part, is_called=True)
        if self.is_own(value):
            self.holders[id(value)] = value
            for name in ("__call__", "forward") if is_called and callable(value) else ():
                self._visit_attribute(value, name, is_called=False)

    def _visit_function(self, function: object, owner: object) -> None:
        while inspect.isfunction(function):
            if self.is_own(function) and function not in self.functions and len(self.functions) < _MOST_FUNCTIONS:
                self._read(function, owner)
            function = vars(function).get("__wrapped__")

    def _read(self, function: FunctionType, owner: object) -> None:
        self.functions.append(function)
        code = read_code(function)
        itself = code.parameters[0] if owner is not None and code.parameters else "self"
        contexts = {"ctx"} if "ctx" in code.parameters else {*code.parameters, "ctx"}
        self.names.update(code.names, filter(str.isidentifier, code.texts))
        self.stored.update(attribute for variable, attribute in code.stores if variable in contexts - {itself})
        self._used_whole |= code.used_whole
        if owner is not None and itself in code.used_whole and "super" not in code.names:
            self._visit(owner, is_called=True)
        for name, value in variables_of(function).items():
            self._visit(value, name in code.used_whole)


def is_stock(value: object) -> bool:
    """Whether a function, a class, a module or an object's class is part of ding_like."""
    return _package_of(value) == "ding_like"


def is_users(value: object) -> bool:
    """Whether it comes from no installed package."""
    if _package_of(value) in _NEVER_THE_USERS:
        return False
    file = str(instance_dict(sys.modules.get(module := _module_of(value))).get("__file__"))
    return module == "__main__" or not ("site-packages" in file or "dist-packages" in file)


def _module_of(value: object) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    value = value.__func__ if inspect.ismethod(value) else value
    return str((value if isinstance(value, FunctionType) else class_of(value)).__module__)


def _package_of(value: object) -> str:
    return _module_of(value).partition(".")[0]


def class_of(value: object) -> type:
    return value if isinstance(value, type) else type(value)


def without_partial(middleware: object) -> object:
    return without_partial(middleware.func) if isinstance(middleware, functools.partial) else middleware


def attributes_of(value: object) -> dict[str, object]:
    """Return the instance's attributes, with those in slots. An empty slot gives None."""
    slotted = (vars(base) for base in type(value).__mro__ if "__slots__" in vars(base))
    slots = (name for members in slotted for name, each in members.items() if inspect.ismemberdescriptor(each))
    return {name: getattr(value, name, None) for name in slots} | dict(instance_dict(value))

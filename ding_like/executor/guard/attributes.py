"""Python's rules for attributes, replayed without running any of the step's code, with a check for each place asked."""

import threading
import types
from typing import Any

from torch import Tensor

from ding_like.executor.guard import checks, roles
from ding_like.executor.guard.checks import MISSING
from ding_like.executor.guard.reads import Reads
from ding_like.executor.guard.roles import Role, role_of


class Unseen:
    """Stands for a value that the follower does not have."""

    def __init__(self, *functions: object) -> None:
        self.codes = [each.__code__ for each in functions if type(each) is types.FunctionType]
        """The Python functions that are about to return it."""


UNKNOWN, FRESH = Unseen(), Unseen()
"""The first may be anything that has escaped. The second is no lasting object of a user's: mostly a new tensor."""

_BINDING = (types.FunctionType, staticmethod, *roles.NATIVE_METHODS)


class Attributes:
    def __init__(self, reads: Reads) -> None:
        self.reads = reads
        self._searched: dict[tuple[str, bool], int] = {}

    def get(self, holder: Any, name: str) -> Any:
        """Return `holder.name`, which may be MISSING or `Unseen`."""
        kind = type(holder)
        if kind is Unseen:
            if self._of_any_tensor(name) is FRESH and holder is FRESH:
                return FRESH
            self.search(name)
            return UNKNOWN
        if kind is super:
            classes, instance = holder.__self_class__.__mro__, holder.__self__
            found = self.reads.in_classes(classes[classes.index(holder.__thisclass__) + 1 :], name)
            return self._bind(found, None if instance is holder.__self_class__ else instance, holder.__self_class__)
        if type(own_rules := _peek(kind, "__getattribute__")) is types.FunctionType:
            return Unseen(self.special(holder, "__getattribute__"), _peek(kind, "__getattr__"), own_rules)
        value = self.get_plainly(holder, name)
        if value is not MISSING:
            return value
        if issubclass(kind, types.ModuleType):
            fallback = self.reads.entry(vars(holder), "__getattr__", f"{holder.__name__}.__getattr__")
        else:
            fallback = self.special(holder, "__getattr__")
        return MISSING if fallback is MISSING else self.result_of(fallback, holder)

    def get_plainly(self, holder: Any, name: str) -> Any:
        """The same, as `object.__getattribute__` does it."""
        reads, kind = self.reads, type(holder)
        role, inherited = role_of(kind), _peek(kind, name)
        if role is Role.TENSOR and inherited is not MISSING and name != "grad" and name in _TENSOR_NAMES:
            return self._of_any_tensor(name)
        if role is Role.OPAQUE or kind is types.MethodType:
            reads.escape(holder)
            return UNKNOWN
        if name == "__dict__" and type(inherited) in roles.NATIVE_FIELDS:
            return self._field(inherited, holder)
        if not _overrides_instances(inherited):
            if issubclass(kind, type):
                if (found := reads.in_classes(holder.__mro__, name)) is not MISSING:
                    return self._bind(found, None, holder)
            elif (found := self._own(holder, name)) is not MISSING:
                if not roles.is_library(kind.__module__):  # A property may yet take its place.
                    reads.in_classes([base for base in kind.__mro__ if not roles.is_library(base.__module__)], name)
                return found
        return self._bind(reads.in_classes(kind.__mro__, name), holder, kind)

    def _of_any_tensor(self, name: str) -> Unseen:
        """Note what the class `Tensor` has under a name, since programs add and replace its methods."""
        found = self.reads.in_classes([Tensor], name)
        if found is MISSING or (name in _TENSOR_NAMES and roles.is_library(getattr(found, "__module__", "torch"))):
            return FRESH
        self.reads.escape(found)
        return UNKNOWN

    def get_any(self, holder: object) -> bool:
        """Note all of an instance's attributes, for a lookup by an unseen name. Return whether it is an instance."""
        kind = type(holder)
        if kind is Unseen or role_of(kind) is not Role.OBJECT or issubclass(kind, type | types.ModuleType):
            return False
        own = [name for base in kind.__mro__ if not roles.is_library(base.__module__) for name in vars(base)]
        for name in ("__dict__", *(name for name in own if not name.startswith(("__", "_abc_")))):
            self.reads.escape(self.get_plainly(holder, name))
        self.reads.escape(holder)
        return True

    def special(self, holder: object, name: str) -> Any:
        return self.reads.in_classes(type(holder).__mro__, name)

    def result_of(self, function: object, *arguments: object) -> Unseen:
        """Stand for what a call returns. Only a function that is followed shows what it does with its arguments."""
        if type(function) is types.FunctionType and roles.is_followed(function.__globals__.get("__name__")):
            return Unseen(function)
        for value in (function, *arguments):
            self.reads.escape(value)
        return UNKNOWN

    def prepare_write(self, holder: object, name: str) -> None:
        """Note an attribute before it is assigned, so that a change shows, and can be undone."""
        if holder is UNKNOWN:
            for each in list(self.reads.escaped.values()):
                if role_of(type(each)) is Role.OBJECT:
                    self.prepare_write(each, name)
        elif type(holder) is not Unseen and self.reads.is_lasting(holder):
            self.get_plainly(holder, name)

    def search(self, name: str, absent_too: bool = False) -> None:
        """Note an attribute of whichever escaped object the step may take it from."""
        escaped, done = list(self.reads.escaped.values()), self._searched.get((name, absent_too), 0)
        self._searched[name, absent_too] = len(escaped)
        for holder in escaped[done:]:
            classes = holder.__mro__ if issubclass(type(holder), type) else type(holder).__mro__
            if role_of(type(holder)) is Role.CONSTANT or (roles.is_fixed(classes[0]) and not _own_dict(holder)):
                continue
            if absent_too or name in (_own_dict(holder) or ()) or any(name in vars(kind) for kind in classes):
                self.reads.escape(self.get_plainly(holder, name))

    def search_for_getters(self) -> None:
        count = None
        while count != (count := len(self.reads.escaped)):
            for name in list(self.reads.sought):
                self.search(name)

    def expose(self, value: object, seen: set[int]) -> None:
        """Note all the attributes of an object and of its parts, as `repr` or a serialiser may read them."""
        self.reads.escape(value)
        role = role_of(kind := type(value))
        if id(value) in seen or kind is Unseen or callable(value) or issubclass(kind, types.ModuleType):
            return
        seen.add(id(value))
        parts = checks.items_of(value) if role is Role.CONTAINER or issubclass(kind, tuple) else ()
        if role is Role.OBJECT:
            members = [name for base in kind.__mro__ for name, each in vars(base).items() if type(each) is _SLOT]
            parts = [self.get_plainly(value, name) for name in ("__dict__", *members)]
        for part in parts:
            self.expose(part, seen)

    def _own(self, holder: Any, name: str) -> Any:
        if (own := _own_dict(holder)) is None:
            return MISSING
        if not self.reads.is_lasting(holder):
            return own.get(name, MISSING)
        kind = type(holder)
        if issubclass(kind, types.ModuleType):
            return self.reads.entry(own, name, f"{holder.__name__}.{name}")
        if type(descriptor := _peek(kind, "__dict__")) is types.GetSetDescriptorType:  # It can be assigned.
            self.reads.field(holder, descriptor, f"{kind.__name__}.__dict__")
        prefix = self.reads.name_of(holder) if roles.is_fixed(kind) else kind.__name__
        return self.reads.entry(own, name, f"{prefix}.{name}")

    def _bind(self, found: Any, instance: object, kind: type) -> Any:
        """Apply a class attribute's `__get__`."""
        reads, form = self.reads, type(found)
        if form in _BINDING or (form is classmethod and type(found.__func__) is types.FunctionType):
            return found.__get__(instance, kind)
        if found is MISSING or _peek(form, "__get__") is MISSING:
            return found
        if type(getter := self.special(found, "__get__")) is types.FunctionType:
            return Unseen(getter, _peek(kind, "__getattr__"))
        if instance is None and (form in roles.NATIVE_FIELDS or form is property):
            return found
        if issubclass(form, property):
            self.result_of(found.fget, instance)
            return Unseen(found.fget, _peek(kind, "__getattr__"))
        if form in roles.NATIVE_FIELDS:
            return self._field(found, instance)
        reads.escape(found)
        reads.escape(instance)
        return UNKNOWN

    def _field(self, descriptor: Any, instance: object) -> Any:
        reads, kind, name = self.reads, type(instance), descriptor.__name__
        role, is_lasting = role_of(kind), reads.is_lasting(instance)
        if role is Role.TENSOR and not is_lasting:
            return FRESH
        if role is Role.CONTAINER and name not in ("__dict__", "__class__"):  # An array's shape, or a view of it.
            reads.escape(instance)
            return UNKNOWN
        if is_lasting and role is not Role.CONSTANT and name != "__class__" and not issubclass(kind, type):
            return reads.field(instance, descriptor, f"{kind.__name__}.{name}")
        value = checks.field_of(instance, descriptor)
        if is_lasting:
            reads.meet(value, name)
        return value


_SLOT = types.MemberDescriptorType
_TENSOR_NAMES = frozenset(dir(Tensor)) - {"__dict__", "__class__"}


def _peek(kind: type, name: str) -> Any:
    for base in kind.__mro__:
        if name in (entries := vars(base)):
            return entries[name]
    return MISSING


def _overrides_instances(found: object) -> bool:
    return found is not MISSING and _peek(type(found), "__set__") is not MISSING and hasattr(type(found), "__get__")


def _own_dict(holder: Any) -> dict[str, Any] | None:
    kind = type(holder)
    if issubclass(kind, threading.local):
        return threading.local.__getattribute__(holder, "__dict__")
    descriptor = _peek(kind, "__dict__")
    has_one = type(descriptor) in roles.NATIVE_FIELDS and not issubclass(kind, type)
    return descriptor.__get__(holder) if has_one else None

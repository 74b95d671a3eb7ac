"""What a call, a subscript or a test reads. Common ones are worked out exactly; the rest let their operands escape."""

import gc
import operator
import types
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

from ding_like.executor.guard import roles
from ding_like.executor.guard.attributes import FRESH, UNKNOWN, Attributes, Unseen
from ding_like.executor.guard.checks import MISSING
from ding_like.executor.guard.reads import Reads
from ding_like.executor.guard.roles import Role, role_of
from ding_like.utils.objects import module_of

_SCALARS = frozenset({types.NoneType, bool, int, float, str, bytes})
_SIZED = (dict, OrderedDict, list, set)
_READ_ALL_ATTRIBUTES = frozenset({"repr", "str", "format", "dir", "__reduce_ex__", "__reduce__", "__getstate__"})


def are_scalars(values: Sequence[Any]) -> bool:
    return _SCALARS.issuperset(map(type, values))


class Calls:
    def __init__(self, reads: Reads) -> None:
        self.reads, self.attributes = reads, Attributes(reads)

    def lose(self, values: Sequence[Any]) -> Unseen:
        """Let values escape into an operation, and stand for its result."""
        for value in values:
            if type(value) is not Unseen:
                self.reads.escape(value)
        return UNKNOWN

    def call(self, function: Any, arguments: Sequence[Any], frame: types.FrameType) -> Any:
        kind = type(function)
        if kind is Unseen:
            self.lose(arguments)
            return FRESH if function is FRESH else UNKNOWN
        if kind is types.MethodType:
            return self.call(function.__func__, [function.__self__, *arguments], frame)
        if kind is types.FunctionType:
            return self.attributes.result_of(function, *arguments)
        if type(method := self.attributes.special(function, "__call__")) is types.FunctionType:
            return self.call(method, [function, *arguments], frame)
        if kind in roles.NATIVE_FUNCTIONS and not module_of(function):
            exact = self._method(function.__self__, function.__name__, arguments)
        elif kind in roles.NATIVE_METHODS and arguments:
            exact = self._method(arguments[0], function.__name__, arguments[1:])
        else:
            exact = self._builtin(function, arguments, frame)
        if exact is not MISSING:
            return exact
        self.lose([function, *arguments])
        module = str(function.__module__ if kind is types.BuiltinFunctionType else kind.__module__)
        return FRESH if module.startswith("torch") else UNKNOWN

    def _builtin(self, function: Any, arguments: Sequence[Any], frame: types.FrameType) -> Any:
        attributes, count = self.attributes, len(arguments)
        first, name = (*arguments, None, None)[:2]
        if type(function) is operator.itemgetter and count == 1:
            self.lose([self.item(first, key) for key in function.__reduce__()[1]])
            return UNKNOWN
        if type(function) not in (type, types.BuiltinFunctionType):
            return MISSING
        if function in (isinstance, issubclass, callable, id):
            return FRESH
        if function is len and count == 1:
            return self.size(first)
        if function in (str, int) and count == 1 and are_scalars([first]):
            return attempt(function, first)
        if function is type and count == 1:
            return UNKNOWN if type(first) is Unseen else type(first)
        if function is super:
            return self.super_of(arguments, frame)
        if function is globals:
            self.reads.meet(frame.f_globals, "globals()")
            return frame.f_globals
        if function is vars and count == 1:
            return attributes.get(first, "__dict__")
        if function in (getattr, hasattr) and type(name) is str:
            return self._get_or_default(first, name, arguments[2:], wants_value=function is getattr)
        if function in (getattr, hasattr) and attributes.get_any(first):
            return self.lose(arguments[2:])
        if function in (setattr, delattr) and type(name) is str:
            attributes.prepare_write(first, name)
            return self.lose(arguments[2:])
        if function in (operator.attrgetter, operator.methodcaller):
            if type(first) is not str or (function is operator.attrgetter and not are_scalars(arguments)):
                self.reads.refuse(f"the model uses {function.__name__} with a name that cannot be followed")
            self.reads.seek_later(arguments)
        if function.__name__ in _READ_ALL_ATTRIBUTES:
            attributes.expose(list(arguments), set())
        return MISSING

    def _get_or_default(self, holder: object, name: str, default: Sequence[Any], wants_value: bool) -> Any:
        if holder is UNKNOWN:
            self.attributes.search(name, absent_too=bool(default) or not wants_value)
        value = self.attributes.get(holder, name)
        if not wants_value:
            return FRESH
        if value is MISSING:
            return default[0] if default else UNKNOWN
        if type(value) is Unseen:
            self.lose(default)
        return value

    def _method(self, holder: object, name: str, arguments: Sequence[Any]) -> Any:
        """Return the result of a native method, or MISSING where its operands are to escape."""
        holder = _behind_proxy(holder)
        kind, key = type(holder), arguments[0] if arguments else MISSING
        if kind is str and are_scalars(arguments) and name in ("lower", "upper", "strip", "format", "replace"):
            return attempt(getattr(holder, name), *arguments)
        if issubclass(kind, dict) and name in ("get", "__getitem__", "__contains__") and _is_key(key):
            value = self._entry(holder, key)
            if name == "__contains__":
                return FRESH
            if value is not MISSING or name == "get":
                return (*arguments, None)[1] if value is MISSING else value
        if name in ("__getattribute__", "__setattr__", "__delattr__"):
            if type(key) is not str:
                self.reads.refuse(f"the model uses {name} with a name that cannot be followed")
            if name == "__getattribute__" and kind is not Unseen:
                return UNKNOWN if (value := self.attributes.get_plainly(holder, key)) is MISSING else value
            self.attributes.prepare_write(holder, key)
            self.attributes.search(key)
            return self.lose(arguments)
        if name in _READ_ALL_ATTRIBUTES or str(kind.__module__).startswith("pydantic_core"):
            self.attributes.expose([holder, *arguments], set())
        return MISSING

    def super_of(self, arguments: Sequence[Any], frame: types.FrameType) -> Any:
        if not arguments and frame.f_code.co_argcount:
            variables = frame.f_locals
            arguments = variables.get("__class__"), variables.get(frame.f_code.co_varnames[0])
        found = attempt(super, *arguments) if arguments else UNKNOWN
        return self.lose(arguments) if found is UNKNOWN else found

    def item(self, holder: object, key: object) -> Any:
        """Return `holder[key]`."""
        kind = type(holder := _behind_proxy(holder))
        if kind is Unseen or role_of(kind) is Role.TENSOR:
            self.lose([key])
            return UNKNOWN if holder is UNKNOWN else FRESH
        if type(method := self.attributes.special(holder, "__getitem__")) is types.FunctionType:
            return self.attributes.result_of(method, holder, key)
        if issubclass(kind, dict) and _is_key(key) and (value := self._entry(holder, key)) is not MISSING:
            return value
        if issubclass(kind, tuple) and type(key) is int:
            return attempt(operator.getitem, holder, key)
        if kind is list and type(key) is int and -len(holder) <= key < len(holder):
            return self.reads.item(holder, key) if self.reads.is_lasting(holder) else holder[key]
        if kind is not dict or not _is_key(key):  # A plain dict that lacks the key raises, and has told no more.
            self.lose([holder, key])
        return UNKNOWN

    def contains(self, holder: object, key: object) -> Unseen:
        if type(holder := _behind_proxy(holder)) is not Unseen:
            if type(self.attributes.special(holder, "__contains__")) is types.FunctionType:
                return FRESH
            if issubclass(type(holder), dict) and _is_key(key):
                self._entry(holder, key, presence_only=True)
                return FRESH
        self.lose([holder, key])
        return FRESH

    def prepare_write(self, holder: Any, key: Any) -> None:
        if issubclass(type(holder), dict) and _is_key(key):
            self._entry(holder, key)
        else:
            self.lose([holder, key])

    def size(self, value: Any) -> Any:
        """Return `len(value)`. A test of its truth reads the same."""
        if type(value) in _SIZED:
            if self.reads.is_lasting(value):
                self.reads.length(value)
            return len(value)
        if role_of(type(value)) not in (Role.OBJECT, Role.TENSOR):
            self.lose([value])
        return FRESH

    def _entry(self, holder: dict[Any, Any], key: object, presence_only: bool = False) -> Any:
        if not self.reads.is_lasting(holder):
            return dict.get(holder, key, MISSING)
        name = self.reads.name_of(holder)
        stem, _, last = name.rpartition(".")
        is_table = last in ("__dict__", "_modules", "_parameters", "_buffers")
        name = f"{stem}.{key}" if is_table else f"{name}[{key!r}]"
        return self.reads.presence(holder, key, name) if presence_only else self.reads.entry(holder, key, name)


def _behind_proxy(holder: object) -> Any:
    """A class's `__dict__` is such a proxy."""
    return gc.get_referents(holder)[0] if type(holder) is types.MappingProxyType else holder


def _is_key(key: object) -> bool:
    """Whether it can be looked up without running Python code of the step's."""
    return are_scalars(key if type(key) is tuple else [key])


def attempt(function: Callable[..., object], *arguments: object) -> Any:
    """Compute what the step is about to. If that fails, the step will fail by itself."""
    try:
        return function(*arguments)
    except Exception:
        return UNKNOWN

"""What a step reads from the objects that outlive it, as checks.

An object is *lasting* if the step reached it from its owner, a module or a class. All others are the step's own, and
need no check. A lasting object *escapes* when it goes where the follower cannot see, such as into native code. Then
all its items count as read, and so does each attribute that the step later takes from an unidentified object.
"""

import gc
import operator
import types
import weakref
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sized
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from ding_like.executor.guard import checks, roles
from ding_like.executor.guard.checks import MISSING, Check, SavedTensor
from ding_like.executor.guard.roles import Role, role_of
from ding_like.utils.objects import module_of

# Checking more than this before each call would cost more than tracing saves.
_MOST_ITEMS, _MOST_BYTES = 10_000, 2**20
_CELL, _GRAD, _HOOKS = types.CellType.cell_contents, Tensor.grad, Tensor._backward_hooks
_SCALARS = frozenset({types.NoneType, bool, int, float, str})
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor")
_UNPAIRED = ("neg", "abs", "invert", "eq", "ne", "lt", "le", "gt", "ge", "getitem", "setitem", "len", "iter")
_OPERATORS = [f"__{side}{name}__" for name in _ARITHMETIC for side in ("", "r", "i")]
_OPERATORS += [f"__{name}__" for name in _UNPAIRED]
BY_NAME = (getattr, hasattr, setattr, delattr, vars, globals)
"""The follower must see the arguments of these."""


class Refusal(BaseException):
    """Stops a step before it does what cannot be guarded. No `except Exception` in the step may swallow it."""


class Reads:
    def __init__(self, state: Iterable[Tensor]) -> None:
        """The step may write into the tensors of `state` without having looked them up."""
        self.checks: dict[tuple[Any, ...], Check] = {}
        self.saved = {id(tensor): SavedTensor(tensor) for tensor in state}
        self.tensors: list[Tensor] = []
        """Those that the step has reached."""
        self.refusal: str | None = None
        self.escaped: dict[int, Any] = {}
        self.sought: dict[str, None] = {}
        """The attributes that native code, such as an `attrgetter`, may take from whatever has escaped."""
        self._lasting: dict[int, tuple[Any, str]] = {}
        self._functions: dict[types.CodeType, list[types.FunctionType]] = defaultdict(list)
        self._special_methods: dict[types.CodeType, list[tuple[type, str]]] = defaultdict(list)

    def refuse(self, reason: str) -> NoReturn:
        self.refusal = self.refusal or reason
        raise Refusal

    def is_lasting(self, value: Any) -> bool:
        if issubclass(type(value), type | types.ModuleType):
            self.meet(value, value.__name__)
        return id(value) in self._lasting

    def name_of(self, value: object) -> str:
        return self._lasting[id(value)][1]

    def meet(self, value: Any, name: str) -> None:
        """Note that `value` outlives the step."""
        kind = type(value)
        if kind in _SCALARS or id(value) in self._lasting or value is MISSING:
            return
        self._lasting[id(value)] = value, name
        role = role_of(kind)
        if role is Role.WRAPPER:
            for part in _parts_of(value):
                self.meet(part, name)
        elif role is Role.TENSOR:
            self._meet_tensor(value, name)
        elif kind is types.FunctionType:
            self._functions[value.__code__].append(value)
        elif issubclass(kind, type):
            self._meet_class(value)
        elif not roles.is_fixed(kind):
            self.note(checks.Kind(f"the class of {name}", value, value=kind))
            self.meet(kind, kind.__name__)

    def _meet_tensor(self, tensor: Tensor, name: str) -> None:
        with torch._C.DisableTorchFunction():
            if tensor.layout != torch.strided:
                self.refuse(f"the model's {name} is not a dense tensor")
            self.tensors.append(tensor)
            if id(tensor) not in self.saved:
                self.saved[id(tensor)] = SavedTensor(tensor)
            if tensor.requires_grad:
                self.escape(self.field(tensor, _HOOKS, f"a gradient hook of {name}"))

    def _meet_class(self, kind: type) -> None:
        """Native code calls special methods with no lookup in sight, so they are recognised by their code."""
        for base in kind.__mro__:
            for name, method in () if roles.is_fixed(base) or base is Tensor else vars(base).items():
                if name.startswith("__") or name in ("forward", "setup_context"):  # The last are autograd's.
                    function = method.__func__ if type(method) in (staticmethod, classmethod) else method
                    if type(function) is types.FunctionType:
                        self._special_methods[function.__code__].append((kind, name))

    def note(self, check: Check) -> None:
        """Keep the first check of each place: a later one may see what the step has written there."""
        if self.checks.setdefault((type(check), id(check.holder), check.key), check) is check:
            self.meet(check.value, check.name)

    # Each of these returns the value that it checks, or MISSING.

    def entry(self, holder: dict[Any, Any], key: object, name: str) -> Any:
        value = dict.get(holder, key, MISSING)
        self.note(checks.Entry(name, holder, key, value))
        return value

    def presence(self, holder: dict[Any, Any], key: object, name: str) -> Any:
        if not dict.__contains__(holder, key):
            return self.entry(holder, key, name)
        return self.note(checks.Presence(name, holder, key))

    def item(self, holder: list[Any], index: int) -> Any:
        self.note(checks.Item(f"{self.name_of(holder)}[{index}]", holder, index, holder[index]))
        return holder[index]

    def field(self, holder: object, descriptor: object, name: str) -> Any:
        with torch._C.DisableTorchFunction():
            value = checks.field_of(holder, descriptor)
        self.note(checks.Field(name, holder, descriptor, value))
        return value

    def in_classes(self, classes: Iterable[type], name: str) -> Any:
        for kind in classes:
            value = vars(kind).get(name, MISSING)
            if roles.is_fixed(kind):
                self.meet(value, name)
            else:
                (entries,) = gc.get_referents(vars(kind))
                self.note(checks.ClassEntry(f"{kind.__name__}.{name}", entries, name, value, kind=kind))
            if value is not MISSING:
                return value
        return MISSING

    def length(self, container: Sized) -> None:
        self.note(checks.Length(self.name_of(container), container, value=len(container)))

    def operators(self) -> None:
        """Those of tensors are called with no lookup in sight."""
        for name in _OPERATORS:
            self.in_classes([Tensor], name)

    def gradients(self) -> None:
        """`backward` adds to those of all parameters."""
        for tensor in self.tensors:
            with torch._C.DisableTorchFunction():
                if tensor.is_leaf:
                    self.field(tensor, _GRAD, f"{self.name_of(tensor)}.grad")

    def enter(self, code: types.CodeType, variables: Mapping[str, object]) -> None:
        """Note what a call depends on before its first instruction: the function, its defaults and its closure."""
        first = variables.get(code.co_varnames[0]) if code.co_argcount else None
        candidates = self._special_methods.get(code, ())
        for kind, name in [each for each in candidates if each[0] is type(first)] or candidates:
            self.in_classes(kind.__mro__, name)
        for function in self._functions.get(code, ()):
            cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
            if all(checks.field_of(cell, _CELL) is variables.get(name, MISSING) for name, cell in cells.items()):
                self._enter(function, cells)

    def _enter(self, function: types.FunctionType, cells: dict[str, Any]) -> None:
        name, fields = function.__qualname__, vars(types.FunctionType)
        for variable, cell in cells.items():
            if variable != "__class__":
                self.field(cell, _CELL, variable)
        if roles.is_library(function.__globals__.get("__name__")):
            for default in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
                self.meet(default, f"a default of {name}")
            return
        self.field(function, fields["__code__"], name)  # A notebook's autoreload replaces it.
        if function.__defaults__:
            self.field(function, fields["__defaults__"], f"a default of {name}")
        if function.__kwdefaults__:
            defaults = self.field(function, fields["__kwdefaults__"], f"a default of {name}")
            for key in defaults:
                self.entry(defaults, key, f"a default of {name}")

    def escape(self, value: Any, seen: set[int] | None = None) -> None:
        kind = type(value)
        if kind in _SCALARS or id(value) in self.escaped:
            return
        role, is_lasting = role_of(kind), self.is_lasting(value)
        if is_lasting:
            if role is Role.OPAQUE:
                self.refuse(roles.why_unguarded(value, self.name_of(value)))
            self.escaped[id(value)] = value
            if not roles.is_fixed(kind):
                self.escape(kind)
        if issubclass(kind, type):
            self._require_pure(roles.native_base(value), value)
        elif kind in roles.NATIVE_METHODS:
            self._require_pure(value.__objclass__, value)
        elif kind is types.BuiltinFunctionType and value.__module__:
            self._require_pure(value, value)
        elif role in (Role.WRAPPER, Role.CONTAINER) and id(value) not in (seen := seen or set()):
            seen.add(id(value))
            known = len(self.checks)
            for part in self._open(value, is_lasting) if role is Role.CONTAINER else self._unwrap(value):
                self.escape(part, seen)
            if kind is roles.CACHED_FUNCTION:  # All its results have escaped, whoever asked for them.
                for check in list(self.checks.values())[known:]:
                    check.is_incidental = True

    def _require_pure(self, native: object, value: Any) -> None:
        if not roles.is_pure(native):
            self.refuse(roles.why_unguarded(value, value.__name__))
        if any(value is function for function in BY_NAME):
            self.refuse(f"the model uses {value.__name__} with a name that cannot be followed")

    def _open(self, container: Any, is_lasting: bool) -> Iterable[Any]:
        if is_lasting:
            name, base = self.name_of(container), roles.native_base(type(container))
            is_array = issubclass(base, np.ndarray)
            if container.nbytes > _MOST_BYTES if is_array else base.__len__(container) > _MOST_ITEMS:
                self.refuse(f"the model uses {name}, which is too large to watch; a tensor of any size would do")
            copy = checks.copy_of_contents(container)
            self.checks[checks.Contents, id(container), None] = checks.Contents(name, container, value=copy)
            for item in checks.items_of(copy):
                self.meet(item, f"an item of {name}")
        return checks.items_of(container)

    def _unwrap(self, wrapper: object) -> Iterable[Any]:
        if isinstance(wrapper, operator.attrgetter | operator.methodcaller):
            self.seek_later(gc.get_referents(wrapper))
        if type(wrapper) is roles.CACHED_FUNCTION and not roles.is_library(wrapper.__module__):
            for part in gc.get_referents(wrapper):
                if type(part) is dict and part is not vars(wrapper):
                    name = f"the cache of {wrapper.__name__}"
                    self.checks[checks.Cache, id(part)] = checks.Cache(name, part, value=dict(part))
                    self.escaped[id(part)] = part
                    return [*part.values(), *_parts_of(wrapper)]
        return _parts_of(wrapper)

    def seek_later(self, names: Iterable[Any]) -> None:
        for name in names:
            if isinstance(name, str):
                self.sought |= dict.fromkeys(name.split("."))
            elif isinstance(name, tuple):
                self.seek_later(name)


def _parts_of(wrapper: Any) -> list[Any]:
    kind = type(wrapper)
    if issubclass(kind, weakref.ref):
        return [weakref.ref.__call__(wrapper)]
    if kind in roles.NATIVE_FUNCTIONS:
        return [] if module_of(wrapper) else [wrapper.__self__]
    if kind is roles.CACHED_FUNCTION:
        if roles.is_library(wrapper.__module__):  # Whether its cache is warm must decide nothing.
            return []
        return [part for part in gc.get_referents(wrapper) if part is not vars(wrapper)]
    return [part for part in gc.get_referents(wrapper) if part is not kind]

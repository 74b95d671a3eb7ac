"""Writing down the ATen operations that some code runs, as a list and as the source of a function.

`make_fx` does the same, but its imports would nearly double the start-up of a run whose steps are cached.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
_LITERALS = (type(None), bool, int, float, str, torch.dtype, torch.device, torch.layout, torch.memory_format)


class NotCompilableError(Exception):
    """The step must run eagerly. The message completes "because ..."."""


class Operation(NamedTuple):
    """A call of an ATen operation. Its tensors keep the shapes that they had, but their values may have moved on."""

    func: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    result: Any


class OperationLog(TorchDispatchMode):
    """Lists the operations that run within it."""

    def __init__(self) -> None:
        super().__init__()
        self.operations: list[Operation] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Wrapping the mode for Dynamo is what would import it.

    def __torch_dispatch__(
        self, func: OpOverload, types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        # A tensor literal is one constant for all calls, so each call works on a copy.
        func, kwargs = aten.clone.default if func is aten.lift_fresh.default else func, kwargs or {}
        result = func(*args, **kwargs)
        if not func.is_view:
            named = {name: _aliases(value) for name, value in kwargs.items()}
            self.operations.append(Operation(func, _aliases(args), named, _aliases(result)))
        return result


def _aliases(value: object) -> Any:
    """A later `squeeze_` or `t_` must not change what was written down."""
    if isinstance(value, Tensor):
        return value.detach()
    if type(value) is list or type(value) is tuple:
        return type(value)(map(_aliases, value))
    return value


def tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


class Recorder(OperationLog):
    """Knows tensors by identity. Any that is neither an argument nor a result of an operation is a constant."""

    def __init__(self, arguments: Sequence[Tensor], later_arguments: Callable[[], Iterable[Tensor]] = tuple) -> None:
        """`later_arguments` returns those that have come to light while recording."""
        super().__init__()
        self._later_arguments = later_arguments
        self.constants: dict[str, Tensor] = {}
        self.used: set[str] = set()
        self._lines: list[str] = []
        self._names: dict[int, str] = {}
        self._alive: list[Tensor] = []  # A tensor that was freed would hand its id to another.
        self.arguments = {self._name(tensor): tensor for tensor in arguments}

    def __torch_dispatch__(
        self, func: OpOverload, types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        _refuse_data_dependence(func, args)
        spelt = [*map(self._spell, args), *(f"{key}={self._spell(value)}" for key, value in kwargs.items())]
        result = super().__torch_dispatch__(func, types, args, kwargs)
        operation = aten.clone.default if func is aten.lift_fresh.default else func
        self._lines.append(f"{self._target(result)} = torch.ops.{operation}({', '.join(spelt)})")
        return result

    def source(self, arguments: Sequence[str], results: Sequence[Tensor]) -> str:
        body = [*self._lines, f"return {self._spell(list(results))}"]
        return f"def forward(self, {', '.join(arguments)}):\n" + "".join(f"    {line}\n" for line in body)

    def _name(self, tensor: Tensor) -> str:
        name = self._names[id(tensor)] = f"t{len(self._alive)}"
        self._alive.append(tensor)
        return name

    def _target(self, result: object) -> str:
        if isinstance(result, list | tuple):
            return f"[{', '.join(map(self._target, result))}]"
        return self._name(result) if isinstance(result, Tensor) else "_"

    def _spell(self, value: object) -> str:
        if isinstance(value, Tensor):
            name = self._names.get(id(value)) or self._adopt(value)
            self.used.add(name)
            return name
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self._spell, value))}]"
        if isinstance(value, torch.Generator):
            raise NotCompilableError("the model draws random numbers")
        if not isinstance(value, _LITERALS):
            raise NotCompilableError(f"the model hands a {type(value).__name__} to torch")
        return repr(value)

    def _adopt(self, tensor: Tensor) -> str:
        """Name a tensor that no recorded operation made. One that shares memory with a known one is no constant."""
        self.arguments |= {self._name(each): each for each in self._later_arguments() if id(each) not in self._names}
        if id(tensor) in self._names:
            return self._names[id(tensor)]
        memory = tensor.untyped_storage().data_ptr()
        sharing = [known for known in self._alive if memory and known.untyped_storage().data_ptr() == memory]
        if twins := [known for known in sharing if known.is_set_to(tensor) and known.dtype == tensor.dtype]:
            name = self._names[id(twins[-1])]
        elif sharing:
            raise NotCompilableError("the model keeps a view of one of its tensors; take the view in forward instead")
        else:
            name = f"self.constant_{len(self.constants)}"
            self.constants[name.removeprefix("self.")] = tensor.detach().clone()
        self._names[id(tensor)] = name
        self._alive.append(tensor)
        return name


def _refuse_data_dependence(func: OpOverload, args: Sequence[Any]) -> None:
    if torch.Tag.data_dependent_output in func.tags:
        raise NotCompilableError("the model reads a tensor in Python")
    if func is aten.index.Tensor:  # Only a mask makes this one's shape vary.
        varies = any(index is not None and index.dtype == torch.bool for index in args[1])
    else:
        varies = torch.Tag.dynamic_output_shape in func.tags
    if varies:
        raise NotCompilableError(f"a shape in the model depends on the data, at {func}")


def function_of(source: str, constants: dict[str, Tensor]) -> Callable[..., list[Tensor]]:
    """Return a recorder's source as a function. Calling its module instead would run the global hooks again."""
    names: dict[str, Any] = {"torch": torch, "device": torch.device, "inf": math.inf, "nan": math.nan}
    exec(source, names)
    module = type("Step", (torch.nn.Module,), {"forward": names["forward"]})()
    for name, constant in constants.items():
        module.register_buffer(name, constant)
    return module.forward

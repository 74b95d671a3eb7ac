"""Trace a method, with its backward pass and optimiser, into one graph whose inputs include all state."""

import copy
import hashlib
import pickle
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ding_like.executor.eager import Call, leaves_of, stays_on_device
from ding_like.executor.loops import LoopRecorder
from ding_like.executor.recorder import NotCompilableError, Operation, Recorder
from ding_like.executor.substitutes import plain_torch
from ding_like.executor.watch import host_state
from ding_like.utils.streams import global_random_state, isolated_randomness
from ding_like.utils.tree import Tree, tree_leaves, tree_map

_READS_ON_HOST = frozenset({"item", "tolist", "numpy", "__array__", "__bool__", "__float__", "__int__", "__index__"})


@dataclass
class Trace:
    source: str
    constants: dict[str, Tensor]
    """The tensors that the step uses, but that are neither parameters nor buffers."""
    arguments: list[Tensor]
    """Examples of the graph's arguments: the state that it uses, then the leaves of the inputs."""
    state_indices: list[int]
    """Where that state stands in `state_of(owner)`."""
    results: list[Tensor]
    """Examples of the graph's results."""
    outputs: Tree
    """For each output, its place among the graph's results."""
    scalars: list[str]
    """The scalar outputs, which the graph's last result holds as one vector."""
    on_device: bool
    """Whether the inputs were tensors, so that the outputs stay tensors."""
    operations: list[Operation]
    """What the source does, apart from taking views, on the tensors of `arguments` and `results`."""

    def state_in(self, owner: nn.Module) -> list[Tensor]:
        state = state_of(owner)
        return [state[index] for index in self.state_indices]

    def new_inputs(self) -> list[Tensor]:
        return [tensor.clone() for tensor in self.arguments[len(self.state_indices) :]]

    def outputs_from(self, results: list[Any]) -> dict[str, Any]:
        """Return the method's outputs, given the graph's results as arrays or tensors."""
        output = {}
        for key, place in self.outputs.items():
            output[key] = results[place] if type(place) is int else tree_map(results.__getitem__, place)
        if self.scalars:
            output.update(zip(self.scalars, results[-1].tolist(), strict=True))
        return output

    def digest(self) -> str:
        digest = hashlib.sha256(self.source.encode())
        digest.update(repr([(tensor.shape, tensor.stride(), tensor.dtype) for tensor in self.arguments]).encode())
        for constant in self.constants.values():
            digest.update(repr((constant.shape, constant.dtype, constant.tolist())).encode())
        return digest.hexdigest()


def state_of(owner: nn.Module) -> list[Tensor]:
    return [*owner.parameters(), *owner.buffers()]


def copy_of(owner: nn.Module) -> nn.Module:
    try:
        return copy.deepcopy(owner)
    except Exception as error:
        raise NotCompilableError(f"the model cannot be copied ({first_line(error)})") from error


def trace(owner: Any, call: Call, for_c: bool = False) -> Trace:
    """Tracing runs the step, so it works on a copy of `owner`.

    A trace `for_c` may draw from torch's generator, and only its `operations` are complete: they hold loops.
    """

    def fresh(leaf: Any) -> Tensor:
        tensor = leaf.detach() if isinstance(leaf, Tensor) else torch.from_numpy(np.array(leaf))
        return tensor.to(owner.device).clone(memory_format=torch.contiguous_format)

    _refuse_what_copies_lose(owner)
    scratch, tensors = copy_of(owner).train(call.training), [tree_map(fresh, tree) for tree in call.inputs]
    state, leaves = state_of(scratch), leaves_of(tuple(tensors))
    recorder = (LoopRecorder if for_c else Recorder)([*state, *leaves], foreign=state_of(owner))
    with isolated_randomness():
        attributes, random_state = _attributes_of(scratch, owner), _random_digest(not for_c)
        try:
            with recorder, RefuseHostReads(), plain_torch() if for_c else nullcontext():
                results, outputs, scalars = _flatten(call.on(scratch, tensors))
        except NotCompilableError:
            raise
        except Exception as error:
            raise NotCompilableError(f"it cannot be traced ({first_line(error)})") from error
        if _random_digest(not for_c) != random_state:
            source = "from Python or NumPy; use torch's, such as torch.randn" if for_c else "as dropout does"
            raise NotCompilableError(f"the model draws random numbers, {source}")
    if changed := [name for name, value in _attributes_of(scratch, owner).items() if attributes.get(name) != value]:
        raise NotCompilableError(
            f"the model changes its attribute {changed[0]}; update a registered buffer in place instead"
        )
    # Each argument costs time at every call, and `act` needs no optimiser or target.
    names = recorder.argument_names
    used = [index for index in range(len(state)) if names[index] in recorder.used]
    source = recorder.source([*(names[index] for index in used), *names[len(state) :]], results)
    arguments = [*(state[index].detach() for index in used), *leaves]
    on_device = stays_on_device(call.leaves)
    return Trace(source, recorder.constants, arguments, used, results, outputs, scalars, on_device, recorder.operations)


def _refuse_what_copies_lose(owner: nn.Module) -> None:
    """A copy of the owner has no gradient hooks, and there a view of a weight would pass for a constant."""
    if any(parameter._backward_hooks for parameter in owner.parameters()):
        raise NotCompilableError("a parameter of the model has a gradient hook")
    memories = {tensor.untyped_storage().data_ptr() for tensor in state_of(owner) if tensor.numel()}
    for module in owner.modules():
        for name, value in vars(module).items():
            if type(value) is Tensor and value.untyped_storage().data_ptr() in memories:
                raise NotCompilableError(
                    f"the model's {name} is a view of one of its tensors; take the view in forward"
                )


def _flatten(outputs: dict[str, Any]) -> tuple[list[Tensor], Tree, list[str]]:
    """Return the results of the graph, the place of each output among them, and the scalars that the last holds."""
    scalars = {key: value for key, value in outputs.items() if isinstance(value, Tensor) and value.ndim == 0}
    arrays = {key: value for key, value in outputs.items() if key not in scalars}
    results = [leaf.detach().clone(memory_format=torch.contiguous_format) for leaf in tree_leaves(arrays)]
    places = iter(range(len(results)))
    if scalars:
        results.append(torch.stack([value.detach().float() for value in scalars.values()]))
    return results, tree_map(lambda _: next(places), arrays), list(scalars)


class RefuseHostReads(TorchFunctionMode):
    """A value that Python reads while tracing would stay a constant for ever."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", None) in _READS_ON_HOST:
            raise NotCompilableError(f"the model reads a tensor in Python, with {func.__name__}")
        if getattr(func, "__name__", None) in ("tensor", "as_tensor", "new_tensor") and _lists_tensors(args):
            raise NotCompilableError("the model reads tensors in Python, to list them in a new one; use torch.stack")
        return func(*args, **(kwargs or {}))


def _lists_tensors(values: Any) -> bool:
    lists = [value for value in values if isinstance(value, list | tuple)]
    return any(any(isinstance(item, Tensor) for item in each) or _lists_tensors(each) for each in lists)


def _attributes_of(scratch: nn.Module, owner: nn.Module) -> dict[str, Any]:
    """A closure in the copy still refers to the original, so either may change."""
    return host_state(scratch.named_modules()) | host_state(owner.named_modules(prefix="original"))


def _random_digest(with_torch: bool) -> bytes:
    state = global_random_state()
    of_torch = [each.numpy() for each in (state["torch"], *state["cuda"]) if with_torch]
    return pickle.dumps((state["python"], state["numpy"], of_torch))


def first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"

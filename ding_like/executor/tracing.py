"""Trace a method, with its backward pass and optimiser, into one graph whose inputs include all state."""

import copy
import hashlib
import pickle
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn
from torch.overrides import TorchFunctionMode

from ding_like.executor.eager import Call, leaves_of, stays_on_device
from ding_like.utils.streams import global_random_state, isolated_randomness
from ding_like.utils.tree import Tree, tree_leaves, tree_map

_READS_ON_HOST = frozenset({"item", "tolist", "numpy", "__array__", "__bool__", "__float__", "__int__", "__index__"})


class NotCompilableError(Exception):
    """The step must run eagerly. The message completes "because ..."."""


@dataclass
class Trace:
    graph: fx.GraphModule
    arguments: list[Tensor]
    """Examples of the graph's arguments: the state that it uses, then the leaves of the inputs."""
    state_indices: list[int]
    """Where that state stands in `state_of(owner)`."""
    outputs: Tree
    """For each output, its place among the graph's results."""
    scalars: list[str]
    """The scalar outputs, which the graph's last result holds as one vector."""
    on_device: bool
    """Whether the inputs were tensors, so that the outputs stay tensors."""

    def state_in(self, owner: nn.Module) -> list[Tensor]:
        state = state_of(owner)
        return [state[index] for index in self.state_indices]

    def new_inputs(self) -> list[Tensor]:
        return [tensor.clone() for tensor in self.arguments[len(self.state_indices) :]]

    def outputs_from(self, results: list[Any]) -> dict[str, Any]:
        """Return the method's outputs, given the graph's results as arrays or tensors."""
        output = tree_map(results.__getitem__, self.outputs)
        if self.scalars:
            output.update(zip(self.scalars, results[-1].tolist(), strict=True))
        return output

    def constants(self) -> dict[str, Tensor]:
        """The tensors that the step uses, but that are neither parameters nor buffers."""
        nodes = self.graph.graph.find_nodes(op="get_attr")
        return {node.target: getattr(self.graph, node.target).detach() for node in nodes}

    def digest(self) -> str:
        digest = hashlib.sha256(self.graph.code.encode())
        digest.update(repr([(tensor.shape, tensor.stride(), tensor.dtype) for tensor in self.arguments]).encode())
        for constant in self.constants().values():
            digest.update(repr((constant.shape, constant.dtype, constant.tolist())).encode())
        return digest.hexdigest()


def state_of(owner: nn.Module) -> list[Tensor]:
    return [*owner.parameters(), *owner.buffers()]


def copy_of(owner: nn.Module) -> nn.Module:
    try:
        return copy.deepcopy(owner)
    except Exception as error:
        raise NotCompilableError(f"the model cannot be copied ({first_line(error)})") from error


def trace(owner: Any, call: Call) -> Trace:
    """Tracing runs the step, so it works on a copy of `owner`."""
    from torch.fx.experimental.proxy_tensor import make_fx  # Slow to import, and eager runs never need it.

    def fresh(leaf: Any) -> Tensor:
        tensor = leaf.detach() if isinstance(leaf, Tensor) else torch.from_numpy(np.array(leaf))
        return tensor.to(owner.device).clone(memory_format=torch.contiguous_format)

    scratch, tensors = copy_of(owner).train(call.training), [tree_map(fresh, tree) for tree in call.inputs]
    state, leaves = state_of(scratch), leaves_of(tuple(tensors))
    layout: dict[str, Any] = {"on_device": stays_on_device(call.leaves)}

    def flat(*_arguments: Tensor) -> list[Tensor]:
        # The tracer knows tensors by identity, so the module's own use of them refers to the graph's arguments.
        with _RefuseHostReads():
            outputs = call.on(scratch, tensors)
        scalars = {key: value for key, value in outputs.items() if isinstance(value, Tensor) and value.ndim == 0}
        arrays = {key: value for key, value in outputs.items() if key not in scalars}
        places = iter(range(len(tree_leaves(arrays))))
        layout.update(outputs=tree_map(lambda _: next(places), arrays), scalars=list(scalars))
        results = [leaf.detach().clone(memory_format=torch.contiguous_format) for leaf in tree_leaves(arrays)]
        return results + ([torch.stack([value.detach().float() for value in scalars.values()])] if scalars else [])

    with isolated_randomness():
        attributes, random_state = _host_state(scratch), _random_digest()
        try:
            graph = make_fx(flat)(*state, *leaves)
        except NotCompilableError:
            raise
        except Exception as error:
            raise NotCompilableError(f"it cannot be traced ({first_line(error)})") from error
        if _random_digest() != random_state:
            raise NotCompilableError("the model draws random numbers, as dropout does")
    if changed := [name for name, value in _host_state(scratch).items() if attributes.get(name) != value]:
        raise NotCompilableError(
            f"the model changes its attribute {changed[0]}; update a registered buffer in place instead"
        )
    if reader := next((node for node in graph.graph.nodes if _has_varying_shape(node)), None):
        raise NotCompilableError(f"a shape in the model depends on the data, at {reader.target}")
    return _without_unused_state(graph, state, leaves, layout)


def _has_varying_shape(node: Any) -> bool:
    if node.target is torch.ops.aten.index.Tensor:  # Only a mask makes this one vary.
        return any(index is not None and index.meta["val"].dtype == torch.bool for index in node.args[1])
    return torch.Tag.dynamic_output_shape in getattr(node.target, "tags", ())


def _without_unused_state(
    graph: fx.GraphModule, state: list[Tensor], leaves: list[Tensor], layout: dict[str, Any]
) -> Trace:
    """Each argument costs time at every call, and `act` needs no optimiser or target."""
    placeholders = list(graph.graph.find_nodes(op="placeholder"))
    used = [index for index in range(len(state)) if placeholders[index].users]
    # A fresh graph drops the original signature along with the unused arguments.
    pruned, nodes = fx.Graph(), {}
    for number, index in enumerate([*used, *range(len(state), len(placeholders))]):
        nodes[placeholders[index]] = pruned.placeholder(f"argument_{number}")
    for node in graph.graph.nodes:
        if node.op != "placeholder":
            nodes[node] = pruned.node_copy(node, nodes.__getitem__)
            nodes[node].meta.clear()
    arguments = [*(state[index].detach() for index in used), *leaves]
    return Trace(fx.GraphModule(graph, pruned), arguments, used, **layout)


class _RefuseHostReads(TorchFunctionMode):
    """A value that Python reads while tracing would stay a constant for ever."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", None) in _READS_ON_HOST:
            raise NotCompilableError(f"the model reads a tensor in Python, with {func.__name__}")
        return func(*args, **(kwargs or {}))


def _host_state(owner: nn.Module) -> dict[str, Any]:
    """Summarise what the modules hold besides their registered tensors, which a compiled step would never update."""

    def summary(value: Any) -> Any:
        if isinstance(value, Tensor):
            return id(value), value._version
        if isinstance(value, np.ndarray):
            return value.tobytes()
        if isinstance(value, np.random.Generator | torch.Generator):
            return repr(
                value.bit_generator.state if isinstance(value, np.random.Generator) else value.get_state().tolist()
            )
        if isinstance(value, bool | int | float | str | np.generic):
            return repr(value)
        if isinstance(value, list | tuple | dict):
            items = value.values() if isinstance(value, dict) else value
            return [id(item) if isinstance(item, Tensor) else summary(item) for item in items]
        return id(value)

    return {
        f"{prefix}.{name}".lstrip("."): summary(value)
        for prefix, module in owner.named_modules()
        for name, value in vars(module).items()
    }


def _random_digest() -> bytes:
    state = global_random_state()
    return pickle.dumps((state["python"], state["numpy"], [each.numpy() for each in (state["torch"], *state["cuda"])]))


def first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"

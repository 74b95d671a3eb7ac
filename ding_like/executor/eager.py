"""The reference executor: it calls the method."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from ding_like.utils.torch_internals import set_grad_enabled
from ding_like.utils.tree import Tree, are_arrays, tree_map


class Owner(Protocol):
    """A module whose methods an executor runs, such as a policy."""

    training: bool

    @property
    def device(self) -> torch.device: ...
    @property
    def model(self) -> nn.Module: ...
    def train(self, mode: bool = True) -> object: ...
    def modules(self) -> Iterator[nn.Module]: ...
    def parameters(self) -> Iterator[Tensor]: ...
    def buffers(self) -> Iterator[Tensor]: ...


class Call(NamedTuple):
    """The arguments of `Executor.run`, apart from the owner."""

    method: str
    inputs: tuple[Tree, ...]
    constants: dict[str, Any]
    training: bool

    @property
    def leaves(self) -> list[Any]:
        return leaves_of(self.inputs)


class Rows(NamedTuple):
    """An input of `Executor.scan` that gives step `t` the rows `table[index[t]]`, without gathering them beforehand."""

    table: np.ndarray
    index: np.ndarray  # type: ignore[assignment]  # It hides the method of tuples.


class Phase(NamedTuple):
    """The steps of `Executor.scan_phases` that share their constants and shapes."""

    steps: list[int]
    """Their places in the whole loop, rising."""
    inputs: tuple[Tree, ...]
    """As for a scan of these steps alone."""
    constants: dict[str, Any]


Held = Callable[[tuple[Tree, ...], bool], dict[str, Any]]
"""Takes the inputs, and whether the outputs may be lent: then the next call may overwrite them."""
Schedules = Sequence[tuple[Tensor, Sequence[float]]]
"""Scalar tensors, each with the value that it is given before each step of a loop."""


def set_mode(owner: Owner, training: bool) -> None:
    if owner.training != training or owner.model.training != training:
        owner.train(training)


def _call(owner: Owner, method: str, tensors: list[Tree], constants: dict[str, Any], training: bool) -> dict[str, Any]:
    set_mode(owner, training)
    before = torch.is_grad_enabled()
    set_grad_enabled(training)
    try:
        return getattr(owner, method)(*tensors, **constants)
    finally:
        set_grad_enabled(before)


class Executor:
    """Runs a module's method on trees of arrays. The method returns a dict of tensors, which may be nested."""

    name = "eager"
    traces = False
    """Whether each new shape of the inputs costs a trace."""
    on_device = False
    """Whether data had better stay on the device, as tensors."""
    replaces_eager = False
    """Whether a run that has been eager so far goes on with this one."""

    def __init__(self) -> None:
        self.inexact: list[str] = []
        """Why a resumed run rounds differently from one left alone."""

    def run(
        self, owner: Owner, method: str, inputs: tuple[Tree, ...], constants: dict[str, Any], training: bool
    ) -> dict[str, Any]:
        """Return the method's outputs, which the caller owns: scalars as floats, and the others as arrays.

        If every input is a tensor, the data lives on the device, and the outputs stay there as tensors.
        `constants` are keyword arguments that select a phase; a traced step is made for each combination.
        """
        device, leaves = owner.device, leaves_of(inputs)
        if device.type == "cpu" and are_arrays(leaves):
            as_tensor, returned = torch.from_numpy, _on_host
        else:
            as_tensor = functools.partial(torch.as_tensor, device=device)
            returned = _on_device if stays_on_device(leaves) else _on_host
        tensors = [tree_map(as_tensor, tree) if isinstance(tree, dict) else as_tensor(tree) for tree in inputs]
        return tree_map(returned, _call(owner, method, tensors, constants, training))

    def hold(self, owner: Owner, method: str, constants: dict[str, Any], training: bool) -> Held:
        """Return `run` for many calls whose inputs keep their shapes and dtypes."""
        return lambda inputs, _lends: self.run(owner, method, inputs, constants, training)

    def scan(
        self,
        owner: Owner,
        method: str,
        inputs: tuple[Tree, ...],
        constants: dict[str, Any],
        training: bool,
        carry: Tree | None = None,
        limits: Mapping[str, float] | None = None,
    ) -> dict[str, Any]:
        """Run the method once for each step of the inputs, whose leaves are [T, ...] or `Rows`, as `run` would.

        Returns each output stacked, [T, ...]. If there is a `carry`, the method takes it first and returns the next
        as `carry`, of which only the last is returned. The loop ends after the first step at which a scalar output
        is NaN or above its entry in `limits`.
        """
        outputs = []
        for step in range(steps_in(inputs)):
            own = inputs_at(step, inputs)
            outputs.append(self.run(owner, method, own if carry is None else (carry, *own), constants, training))
            if carry is not None:
                carry = outputs[-1].pop("carry")
            if limits and exceeds(outputs[-1], limits):
                break
        stacked = tree_map(_stack, *outputs)
        return stacked if carry is None else stacked | {"carry": carry}

    def scan_phases(
        self, owner: Owner, method: str, phases: Sequence[Phase], schedules: Schedules, limits: Mapping[str, float]
    ) -> list[dict[str, Any]]:
        """Train through steps whose phases take turns, and return the outputs of each. `limits` are as in `scan`."""
        outputs = []
        for step, (which, turn) in enumerate(turns_of(phases)):
            for tensor, values in schedules:
                tensor.fill_(values[step])
            _, inputs, constants = phases[which]
            outputs.append(self.run(owner, method, inputs_at(turn, inputs), constants, True))
            if exceeds(outputs[-1], limits):
                break
        return outputs

    def another(self) -> "Executor":
        """Return a new executor of this kind, for steps that must not count as this one's or have another owner."""
        return type(self)()

    def forget(self) -> None:
        """Drop whatever was derived from the owner, whose structure has changed."""

    def state_dict(self) -> dict[str, Any]:
        return {"name": self.name}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


def leaves_of(inputs: Iterable[Tree], names: list[str] | None = None) -> list[Any]:
    """Return the leaves of some trees. Their keys are added to `names`."""
    leaves: list[Any] = []
    for tree in inputs:
        if not isinstance(tree, dict):
            leaves.append(tree)
            continue
        branches = tree.values()
        leaves += branches if are_arrays(branches) else leaves_of(branches, names)
        if names is not None:
            names += tree
    return leaves


def steps_in(inputs: tuple[Tree, ...]) -> int:
    steps = {len(leaf.index if isinstance(leaf, Rows) else leaf) for leaf in leaves_of(inputs)}
    if len(steps) != 1 or 0 in steps:
        raise ValueError(f"The inputs of a scan need one number of steps, above 0, but have {sorted(steps)}.")
    return steps.pop()


def at_step(step: int, leaf: np.ndarray | Tensor | Rows) -> np.ndarray | Tensor:
    return leaf.table[leaf.index[step]] if isinstance(leaf, Rows) else leaf[step, ...]


def inputs_at(step: int, inputs: tuple[Tree, ...]) -> tuple[Tree, ...]:
    return tuple(tree_map(functools.partial(at_step, step), tree) for tree in inputs)


def turns_of(phases: Sequence[Phase]) -> list[tuple[int, int]]:
    """Return for each step the number of its phase, and its place among that phase's steps."""
    turns = {step: (which, turn) for which, phase in enumerate(phases) for turn, step in enumerate(phase.steps)}
    return [turns[step] for step in range(len(turns))]


def exceeds(output: Mapping[str, Any], limits: Mapping[str, float]) -> bool:
    return not all(output[name] <= limit for name, limit in limits.items())


def _stack(*steps: Any) -> Any:
    return torch.stack(steps) if isinstance(steps[0], Tensor) else np.array(steps)


def stays_on_device(leaves: list[Any]) -> bool:
    return all(isinstance(leaf, Tensor) for leaf in leaves)


# The copies matter where a model returns its input, or a view of a parameter.
def _on_host(output: Tensor) -> Any:
    return float(output.item()) if output.ndim == 0 else output.numpy(force=True).copy()


def _on_device(output: Tensor) -> Any:
    return float(output.item()) if output.ndim == 0 else output.detach().clone()

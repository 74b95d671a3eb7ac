"""A policy as one traced graph, from named raw observations to the env's action."""

import builtins
import contextlib
import io
import logging
import warnings
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from ding_like.policy import Policy
from ding_like.recipes.trained.detached import DetachedWrappers
from ding_like.spaces import MASK, ActionSpec, ObservationLayout, array_spec, holds_mask, true_bounds, without_mask
from ding_like.tools.export.wrappers import in_torch
from ding_like.utils.errors import ConfigError
from ding_like.utils.tree import Tree, tree_leaves, tree_map

Arrays = dict[str, np.ndarray]


class Interface:
    """The names of a file's inputs and outputs, and how they map onto the policy's own."""

    def __init__(self, policy: Policy, wrappers: DetachedWrappers | None = None) -> None:
        policy.require_spaces()
        self.policy, self.wrappers = policy, wrappers
        self.actions = array_spec(true_bounds(policy.actions.space), "Export")
        self.action_space: Any = wrappers.raw_actions if wrappers else self.actions.space
        self.mask_is_apart = bool(wrappers and policy.masked and not holds_mask(wrappers.observation_space))
        """Whether the mask joins the observation only outside the wrappers."""
        self.observations = (
            ObservationLayout(self._with_mask(wrappers.raw_observations)) if wrappers else policy.observations
        )
        self.columns = [] if wrappers else list(policy.origin.get("obs") or ())
        fields = self.observations.fields
        self.names = tree_map(lambda field: field.name, fields)
        """The input that holds each leaf of the observation."""
        if policy.masked and holds_mask(self.observations.space):
            if without_mask(fields) is fields.get("observation"):  # The env itself may know nothing of this entry.
                inner = self.names["observation"]
                self.names["observation"] = tree_map(lambda name: "obs" + name.removeprefix("obs.observation"), inner)
            self.names[MASK] = MASK
        if len(set(names := tree_leaves(self.names))) < len(names):
            raise ConfigError(f"Two of the file's inputs would share a name: {names}. Take the dots out of the keys.")
        self.outputs = ["action", "next_state"] if policy.state_size else ["action"]

    def _with_mask(self, space: spaces.Space) -> spaces.Space:
        ours: Any = self.policy.observations.space
        return spaces.Dict([("observation", space), (MASK, ours[MASK])]) if self.mask_is_apart else space

    def past_the_mask(self, function: Callable[[Tree], Tree], obs: Tree) -> Tree:
        """Apply a function to the part of an observation that the wrappers see."""
        if self.mask_is_apart and isinstance(obs, dict):
            return obs | {"observation": function(obs["observation"])}
        return function(obs)

    def inputs(self, obs: Tree, state: np.ndarray) -> Arrays:
        named = dict(zip(tree_leaves(self.names), tree_leaves(obs), strict=True))
        return named | {"state": state} if self.policy.state_size else named

    def blank(self, rows: int) -> Arrays:
        obs = tree_map(np.zeros_like, self.observations.empty(rows))
        return self.inputs(obs, np.zeros((rows, self.policy.state_size), np.float32))

    def describe(self, batched: bool = True) -> dict[str, Any]:
        def port(like: np.ndarray | spaces.Space, shape: tuple[int, ...]) -> dict[str, Any]:
            return {"dtype": str(like.dtype), "shape": [*["batch"] * batched, *map(int, shape)]}

        inputs = {name: port(array, array.shape[1:]) for name, array in self.blank(1).items()}
        outputs = {"action": port(self.action_space, self.action_space.shape), "next_state": inputs.get("state")}
        columns = {"columns": self.columns} if self.columns else {}
        return {"inputs": inputs, "outputs": {name: outputs[name] for name in self.outputs}, **columns}


class Actor(nn.Module):
    """The policy is no submodule, so the file gets only the tensors that acting reads: no critic or optimiser."""

    def __init__(self, interface: Interface) -> None:
        super().__init__()
        self.interface, self.to_env = interface, _scaling(interface.actions)
        self.on_obs, self.on_action = in_torch(interface.wrappers)

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        interface, (first, *others) = self.interface, inputs.values()
        for other in others:  # Otherwise each input would have a batch size of its own.
            torch._check(other.shape[0] == first.shape[0])
        obs, state = tree_map(inputs.__getitem__, interface.names), [inputs["state"]] if "state" in inputs else []
        with _symbolic_len():
            output = interface.policy.greedy(interface.past_the_mask(self.on_obs, obs), *state)
        return {name: output[name] for name in interface.outputs} | {
            "action": self.on_action(self.to_env(output["action"]))
        }


def _scaling(actions: ActionSpec) -> Callable[[Tensor], Tensor]:
    """Return `actions.scale` in torch. It keeps to float32 where the space does, as many runtimes lack float64."""
    dtype = torch.from_numpy(np.empty(0, actions.dtype)).dtype
    if actions.counts:
        start = torch.from_numpy(actions.low.astype(np.int64).reshape(actions.shape))
        return lambda action: (action.reshape(-1, *actions.shape) + start).to(dtype)
    working = dtype if dtype == torch.float32 else torch.float64
    radius, centre, low, high = (
        torch.tensor(each, dtype=working) for each in (actions.radius, actions.centre, actions.low, actions.high)
    )

    def scale(action: Tensor) -> Tensor:
        scaled = (action.to(working) * radius + centre).maximum(low).minimum(high)
        return (scaled if dtype.is_floating_point else scaled.round()).to(dtype).reshape(-1, *actions.shape)

    return scale


def _symbolic_len() -> contextlib.AbstractContextManager[Any]:
    """Python's `len` must give an int, so a network's `len(obs)` would fix the batch size.

    torch.export replaces `min` and `max` in the same way.
    """
    plain = builtins.len
    return mock.patch.object(builtins, "len", lambda x: x.shape[0] if isinstance(x, Tensor) and x.ndim else plain(x))


def trace(interface: Interface) -> torch.export.ExportedProgram:
    """Return a program from a dict of inputs to a dict of outputs, for any batch size."""
    policy = interface.policy.eval().requires_grad_(False)
    # torch takes a size of 0 or 1 for a constant.
    example = {name: torch.from_numpy(array) for name, array in interface.blank(3).items()}
    batch = {name: {0: torch.export.Dim.DYNAMIC} for name in example}
    actor = Actor(interface)
    with refusing_to_trace(policy):
        program = torch.export.export(actor, (example,), dynamic_shapes=(batch,), strict=False)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It holds this machine's paths.
    return program


def refusing_to_trace(policy: Policy) -> contextlib.AbstractContextManager[None]:
    return refusing(
        f"{type(policy).__name__} with {type(policy.model).__name__} cannot be traced",
        "Acting must be plain torch for any batch size, without NumPy, .item() or a branch on a tensor. "
        "ding_like.load_policy runs any model.",
    )


@contextlib.contextmanager
def refusing(what: str, hint: str) -> Iterator[None]:
    """Turn the exporters' pages of warnings and errors into one sentence. `--traceback` still shows the cause."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        reason = str(cause).strip().partition("\n")[0][:300]
        raise ConfigError(f"{what} ({type(cause).__name__}: {reason}). {hint}") from error
    finally:
        logging.disable(before)

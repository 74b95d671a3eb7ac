"""Comparing an exported file with the policy that it came from."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from ding_like.envs.single.effects import OBSERVATIONS
from ding_like.policy.probing import random_observations, random_values
from ding_like.spaces import MASK, action_spec, holds_mask
from ding_like.tools.export.graph import Arrays, Interface, refusing
from ding_like.utils.errors import ConfigError
from ding_like.utils.tree import ArrayTree, Tree, tree_map

_BATCHES, _STEPS = (1, 2, 29), 8
_TOLERANCE = 1e-4
_TIES = 0.01
"""The share of rows that may differ. Where two actions tie, the last bit of a sum decides."""


def check(run: Callable[[Arrays], Arrays], interface: Interface) -> dict[str, int]:
    """Refuse a file that does not act as the policy on random observations, along episodes of a few steps."""
    policy, rng, differing = interface.policy, np.random.RandomState(0), 0
    # A Box's action is compared on the policy's scale, so that wide bounds do not magnify the rounding.
    actions = action_spec(interface.action_space)
    unit = 0.0 if actions.counts else actions.radius
    for rows in _BATCHES:
        state = np.zeros((rows, policy.state_size), np.float32)
        for _ in range(_STEPS):
            obs, seen = _observations(interface, rng, rows)
            live = policy.exploit(seen, **({"state": state} if policy.state_size else {}))
            with refusing(f"The exported policy fails on a batch of {rows}", "Let the model take any batch size."):
                output = run(interface.inputs(obs, state))
            same = _rows_agree(output["action"], _in_env(interface, live["action"]), unit)
            if policy.state_size:
                state = live["next_state"]
                same &= _rows_agree(output["next_state"], state, 1.0)
            differing += int((~same).sum())
    total = sum(_BATCHES) * _STEPS
    if differing > _TIES * total:
        raise ConfigError(
            f"The exported policy acts differently on {differing} of {total} observations, so nothing was written. "
            "In evaluation mode, a model must draw no random numbers and keep nothing between calls."
        )
    return {"checked_rows": total, "differing_rows": differing}


def random_inputs(interface: Interface) -> Arrays:
    """Return a file's inputs for the first step of one episode."""
    obs, _ = _observations(interface, np.random.RandomState(0), 1)
    blank, drawn = interface.blank(1), interface.inputs(obs, np.zeros((1, interface.policy.state_size)))
    return {name: drawn[name].astype(like.dtype) for name, like in blank.items()}


def _observations(interface: Interface, rng: np.random.RandomState, rows: int) -> tuple[Tree, Tree]:
    """Return what the file is given, and what the policy sees of that through the wrappers themselves."""
    policy, wrappers, layout = interface.policy, interface.wrappers, interface.observations
    seen: Any = random_observations(policy, rng, rows)
    if wrappers is None or not any(OBSERVATIONS in part.changes for part in wrappers.parts):
        return seen, seen
    obs = tree_map(lambda field: random_values(field, rng, rows), layout.fields)
    if policy.masked and holds_mask(layout.space):
        obs[MASK] = seen[MASK]
    singles: Any = (_row_of(layout.space, obs, row) for row in range(rows))
    return obs, policy.observations.stack([interface.past_the_mask(wrappers.observation, each) for each in singles])


def _row_of(space: spaces.Space, obs: ArrayTree, row: int) -> object:
    if not isinstance(obs, dict):
        return obs[row]
    if isinstance(space, spaces.Tuple):
        return tuple(_row_of(part, obs[str(index)], row) for index, part in enumerate(space))
    assert isinstance(space, spaces.Dict)
    return {key: _row_of(part, obs[key], row) for key, part in space.items()}


def _in_env(interface: Interface, actions: np.ndarray) -> np.ndarray:
    if (wrappers := interface.wrappers) is None:
        return interface.actions.scale(actions)
    space = interface.action_space
    return np.array([*map(wrappers.action, interface.actions.to_env(actions))], space.dtype).reshape(-1, *space.shape)


def _rows_agree(ours: np.ndarray, theirs: np.ndarray, unit: float | np.ndarray) -> np.ndarray:
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return np.zeros(len(theirs), bool)
    ours, theirs = (each.reshape(len(each), -1) for each in (ours, theirs))
    if theirs.dtype.kind != "f":
        return (ours == theirs).all(1)
    return (abs(ours - theirs) <= _TOLERANCE * (unit + abs(theirs))).all(1)

"""Comparing an exported file with the policy that it came from."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from ding_like.entry.export.graph import Arrays, Interface, refusing
from ding_like.policy import Policy
from ding_like.policy.masks import MASK, without_mask
from ding_like.utils.errors import ConfigError
from ding_like.utils.tree import Tree, tree_map

_BATCHES, _STEPS = (1, 2, 29), 8
_TOLERANCE = 1e-4
_TIES = 0.01
"""The share of rows that may differ. Where two actions tie, the last bit of a sum decides."""


def check(run: Callable[[Arrays], Arrays], interface: Interface) -> dict[str, int]:
    """Refuse a file that does not act as the policy on random observations, along episodes of a few steps."""
    policy, rng, differing = interface.policy, np.random.default_rng(0), 0
    # A Box's action is compared on the policy's scale, so that wide bounds do not magnify the rounding.
    unit = 0.0 if interface.actions.counts else interface.actions.radius
    for rows in _BATCHES:
        state = np.zeros((rows, policy.state_size), np.float32)
        for _ in range(_STEPS):
            obs = _random_observations(policy, rng, rows)
            live = policy.exploit(obs, **({"state": state} if policy.state_size else {}))
            with refusing(f"The exported policy fails on a batch of {rows}", "Let the model take any batch size."):
                output = run(interface.inputs(obs, state))
            same = _rows_agree(output["action"], interface.actions.scale(live["action"]), unit)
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


def _rows_agree(ours: np.ndarray, theirs: np.ndarray, unit: Any) -> np.ndarray:
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return np.zeros(len(theirs), bool)
    ours, theirs = (each.reshape(len(each), -1) for each in (ours, theirs))
    if theirs.dtype.kind != "f":
        return (ours == theirs).all(1)
    return (abs(ours - theirs) <= _TOLERANCE * (unit + abs(theirs))).all(1)


def _random_observations(policy: Policy, rng: np.random.Generator, rows: int) -> Tree:
    def draw(field: Any) -> np.ndarray:
        shape = (rows, *field.shape)
        if field.limits:
            return rng.integers(field.limits[0], field.limits[1], shape, endpoint=True).astype(field.dtype)
        low, high = (bound.astype(np.float64) for bound in (field.space.low, field.space.high))
        narrow = high / 2 - low / 2 < 1e6  # Envs write the largest float where they mean no bound.
        spread = rng.uniform(np.where(narrow, low, 0), np.where(narrow, high, 0), shape)
        values = np.where(narrow, spread, rng.normal(size=shape).clip(low, high))
        return (values if field.dtype.kind == "f" else values.round()).astype(field.dtype)

    def as_trained(leaf: Any, raw: np.ndarray) -> None:
        """Far from its statistics a normaliser clips every row to the same values, which would hide a fault."""
        if leaf.moments is not None and raw.dtype.kind == "f":
            mean, deviation = leaf.moments.mean.numpy(), leaf.moments.deviation().numpy()
            raw[...] = rng.normal(mean, deviation, (rows, *mean.shape)).reshape(raw.shape)

    obs = tree_map(draw, policy.observations.fields)
    tree_map(as_trained, policy.preprocess.tree, without_mask(obs) if policy.masked else obs)
    if policy.masked:
        obs[MASK][...] = rng.random(obs[MASK].shape) < 0.5
        for start, stop in itertools.pairwise(np.cumsum([0, *policy.actions.counts])):
            obs[MASK][np.arange(rows), rng.integers(start, stop, rows)] = 1
    return obs

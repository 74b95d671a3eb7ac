"""Letting a policy act on made-up observations, to see what it reads and whether a copy of it acts alike."""

import functools
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from ding_like.policy.interface import PolicyInterface
from ding_like.policy.parts import is_all_stock
from ding_like.policy.preprocessing import Leaf
from ding_like.spaces import MASK, Field, without_mask
from ding_like.utils.streams import isolated_randomness
from ding_like.utils.torch_internals import submodules
from ding_like.utils.tree import ArrayTree, tree_map

_ROWS = 16
_TOLERANCE, _TIES = 0.02, 0.25
"""Wide enough for another device's rounding, which also decides between actions that tie."""


class Probe(NamedTuple):
    reads: set[str]
    """The attributes of the policy that acting read."""
    outputs: dict[str, np.ndarray]
    """Empty if the policy could not act."""


def probe(policy: PolicyInterface, seed: int = 0) -> Probe:
    """Act deterministically, and leave the policy as it was. `seed` is for a policy that draws all the same."""
    reads: set[str] = set()
    kind: type = type(policy)
    watched: PolicyInterface = object.__new__(_watching(kind))
    object.__getattribute__(watched, "__dict__").update(
        vars(policy), act_noise=np.random.default_rng(seed), _attributes_read=reads
    )
    before = [(vars(part), dict(vars(part))) for part in policy.modules()]  # A network may note things as it runs.
    try:
        with isolated_randomness(seed):
            output = watched.exploit(random_observations(policy, np.random.RandomState(0), _ROWS))
    except Exception:  # It may know no spaces yet, or refuse such observations. That must not cost its checkpoint.
        return Probe(reads, {})
    finally:
        for held, earlier in before:
            held.update(earlier)
    arrays = {
        key: value for key, value in output.items() if isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    }
    rows = {key: value.reshape(_ROWS, -1) for key, value in arrays.items() if value.shape[:1] == (_ROWS,)}
    return Probe(reads, {key: value[:, :_ROWS] for key, value in rows.items()})


def read_in_acting(policy: PolicyInterface) -> set[str]:
    """Return nothing for a built-in policy, which acts with its model and normalisers alone."""
    if is_all_stock(policy):
        return set()
    reads, outputs = probe(policy)
    return reads if outputs else reads | set(submodules(policy))


@functools.cache
def _watching(kind: Any) -> type:
    def note(self: object, name: str) -> object:
        object.__getattribute__(self, "_attributes_read").add(name)
        return kind.__getattribute__(self, name)

    return type(kind)(f"Watched{kind.__name__}", (kind,), {"__getattribute__": note})


def sample_outputs(policy: PolicyInterface) -> dict[str, np.ndarray]:
    """Return what a faithful copy must give too: nothing, where the outputs are left to chance."""
    first, second = probe(policy, 0).outputs, probe(policy, 1).outputs
    repeated = {key: value for key, value in first.items() if np.array_equal(value, second.get(key, ()))}
    # A GPU's coarser rounding may turn a close choice in every row.
    return {key: value for key, value in repeated.items() if value.dtype.kind == "f" or policy.device.type == "cpu"}


def differing_outputs(policy: PolicyInterface, sample: Mapping[str, np.ndarray]) -> list[str]:
    """Return the names of the outputs on which the policy departs from `sample_outputs` of another."""
    ours = probe(policy).outputs

    def differs(now: np.ndarray | None, then: np.ndarray) -> bool:
        if now is None or now.shape != then.shape:
            return True
        then = then.astype(float)
        scale = np.abs(then[np.isfinite(then)]).max(initial=1e-3)
        return bool((~np.isclose(now, then, 0, _TOLERANCE * scale)).any(1).mean() > _TIES)

    return [key for key, then in sample.items() if differs(ours.get(key), then)]


def random_observations(policy: PolicyInterface, rng: np.random.RandomState, rows: int) -> ArrayTree:
    """The generator is of the kind whose numbers NumPy keeps from one release to the next."""

    def as_trained(leaf: Leaf, raw: np.ndarray) -> None:
        """Far from its statistics a normaliser clips every row to the same values, which would hide a fault."""
        if leaf.moments is not None and raw.dtype.kind == "f":
            mean, std = leaf.moments.mean.numpy(force=True), leaf.moments.std().numpy(force=True)
            raw[...] = rng.normal(mean, std, (rows, *mean.shape)).reshape(raw.shape)

    obs = tree_map(lambda field: random_values(field, rng, rows), policy.observations.fields)
    tree_map(as_trained, policy.preprocess.tree, without_mask(obs) if policy.masked else obs)
    if policy.masked:
        obs[MASK][...] = rng.random(obs[MASK].shape) < 0.5
        for start, stop in itertools.pairwise(np.cumsum([0, *policy.actions.counts])):
            obs[MASK][np.arange(rows), rng.randint(start, stop, rows)] = 1
    return obs


def random_values(field: Field, rng: np.random.RandomState, rows: int) -> np.ndarray:
    shape = (rows, *field.shape)
    if field.limits:
        return rng.randint(field.limits[0], np.add(field.limits[1], 1), shape, np.int64).astype(field.dtype)
    assert isinstance(field.space, spaces.Box)
    low, high = (bound.astype(np.float64) for bound in (field.space.low, field.space.high))
    narrow = high / 2 - low / 2 < 1e6  # Envs write the largest float where they mean no bound.
    spread = rng.uniform(np.where(narrow, low, 0), np.where(narrow, high, 0), shape)
    values = np.where(narrow, spread, rng.normal(size=shape).clip(low, high))
    return (values if field.dtype.kind == "f" else values.round()).astype(field.dtype)

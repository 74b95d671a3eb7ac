"""Reading an observation whose entries have names: a dict, a named tuple, or a row of pandas or NumPy."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from ding_like.policy.interface import PolicyInterface
from ding_like.spaces import MASK, ObservationError

_ENTRY = re.compile(r"(.*)\[(\d+)\]", re.DOTALL)


class ColumnOrder:
    """Puts named entries in the order of the columns that a policy learned from. Other entries are left out.

    A policy that learned in an env knows no names. Its first named observation then gives their order.
    """

    def __init__(self, space: spaces.Space, names: Sequence[str] = ()) -> None:
        self.space, self.names, self._first_seen = space, names, list[str]()

    @classmethod
    def of(cls, policy: PolicyInterface) -> Self:
        return cls(policy.observations.space, policy.origin.get("obs") or ())

    def ordered(self, obs: object) -> object:
        if isinstance(obs, np.ndarray) and obs.dtype.names is None:
            return obs
        return self._in_space(self.space, obs, self.names)

    def _in_space(self, space: spaces.Space, obs: object, names: Sequence[str]) -> object:
        if isinstance(space, spaces.Tuple) or (entries := _entries(obs)) is None:
            return obs
        if isinstance(space, spaces.Dict):
            if entries.keys() == space.keys() == {"observation", MASK}:
                return entries | {"observation": self._in_space(space["observation"], entries["observation"], names)}
            return entries
        if names:
            return np.reshape([_entry(entries, name, names) for name in names], space.shape or ())
        if isinstance(obs, Mapping):
            raise ObservationError(
                f"obs is a dict, but the policy learned from {space} without names. Give an array in the env's order"
            )
        if entries.keys() != set(self._first_seen):
            self._first_seen = list(entries)
        return np.array([entries[name] for name in self._first_seen])


def _entries(obs: Any) -> dict[str, Any] | None:
    """Return None for what has no names, such as a row whose labels only count, or a frame that is a window."""
    if isinstance(obs, np.ndarray | np.void) and obs.dtype.names:
        obs = {name: obs[name].squeeze(0) if obs.ndim else obs[name] for name in obs.dtype.names}
    elif hasattr(obs, "_asdict"):
        obs = obs._asdict()
    elif hasattr(obs, "iloc") and obs.ndim == 2:
        if len(obs) != 1:
            return None
        obs = obs.iloc[0]
    if not hasattr(obs, "items") or not any(isinstance(name, str) for name, _ in obs.items()):
        return None
    if len(entries := {str(name): value for name, value in obs.items()}) < len(obs):
        raise ObservationError(f"obs has a name twice among {[name for name, _ in obs.items()]}. Keep one of each")
    return entries


def _entry(entries: Mapping[str, Any], name: str, names: Sequence[str]) -> object:
    """A column whose cells are vectors was read as `name[0]`, `name[1]` and so on."""
    if name in entries:
        return entries[name]
    if (part := _ENTRY.fullmatch(name)) and part[1] in entries:
        values = np.ravel(entries[part[1]])
        if len(values) == sum(each.startswith(f"{part[1]}[") for each in names):
            return values[int(part[2])]
    raise ObservationError(f"obs lacks '{name}'. It has {list(entries)}, and the policy learned from {list(names)}")

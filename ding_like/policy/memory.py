"""The recurrent state of some envs. Whoever steps the envs owns one, so that a policy itself remembers nothing."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Protocol

import numpy as np
from torch import Tensor

from ding_like.utils.state import State
from ding_like.utils.tree import Columns, Tree

if TYPE_CHECKING:
    from ding_like.envs import VecEnv

Act = Callable[..., Columns]
"""A policy's `explore` or `exploit`, which takes `state=` and returns `next_state`."""


class _Remembers(Protocol):
    state_size: int


class Memory:
    """One row of state for each id. An id that it has not met begins an episode."""

    def __init__(self, state_size: int, ids: Iterable[Hashable] = ()) -> None:
        self._rows = {env_id: row for row, env_id in enumerate(ids)}
        self.state = np.zeros((len(self._rows), state_size), np.float32)
        self._handed: dict[int, object] = {}

    def step(self, act: Act, obs: Tree, ids: Iterable[Hashable] | None = None) -> Columns:
        """Act on the observations of these ids, or of all in their order, and keep their next states."""
        if not self.state.shape[1]:
            return act(obs)
        rows = slice(None) if ids is None else self._rows_of(ids)
        output = act(obs, state=self.state[rows].copy())
        self.state[rows] = output["next_state"]
        return output

    def clear(self, ids: Iterable[Hashable] | None = None) -> None:
        """Begin new episodes for these ids, or for all."""
        rows = slice(None) if ids is None else self._rows_of(ids)  # A new id replaces `state` by a longer one.
        self.state[rows] = 0

    def hand_out(self, outputs: Mapping[Hashable, Columns]) -> None:
        """Note which id gets which output, as whoever ends an episode later may name only that."""
        if self.state.shape[1]:
            self._handed.update(
                zip(self._rows_of(outputs), (each["next_state"] for each in outputs.values()), strict=True)
            )

    def clear_behind(self, output: Mapping[str, object]) -> None:
        """Begin a new episode for the id whose latest output this is, if any."""
        self.state[[row for row, state in self._handed.items() if state is output.get("next_state")]] = 0

    def following(self, env: "VecEnv", act: Act) -> Act:
        """Return `act` for all envs of a manager. A state is cleared however its env came to be reset."""

        def remembering(obs: Tree) -> Columns:
            self.state[env.episode_steps == 0] = 0
            return self.step(act, obs)

        return remembering if self.state.shape[1] else act

    def _rows_of(self, ids: Iterable[Hashable]) -> list[int]:
        # A tensor's elements hash by identity, so each would pass for a new env.
        plain = (env_id.item() if isinstance(env_id, Tensor | np.ndarray | np.generic) else env_id for env_id in ids)
        rows = [self._rows.setdefault(env_id, len(self._rows)) for env_id in plain]
        if new := len(self._rows) - len(self.state):
            self.state = np.pad(self.state, ((0, new), (0, 0)))
        return rows

    def state_dict(self) -> State:
        return {"ids": list(self._rows), "state": self.state}

    def load_state_dict(self, state: State) -> None:
        self._rows, self.state = {env_id: row for row, env_id in enumerate(state["ids"])}, np.array(state["state"])


def with_memory(policy: _Remembers, env: "VecEnv", act: Act) -> Act:
    """Return `act` for a manager's envs, with a memory of its own if the policy needs one."""
    return Memory(policy.state_size, range(env.env_num)).following(env, act)

"""The true returns of the envs inside a vector env."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from ding_like.envs.single.adapter import every_layer, simulator_of
from ding_like.envs.single.returns import (
    CONTINUES,
    RETURN,
    ReturnTracker,
    has_lives,
    record_raw_returns,
    running_return,
)
from ding_like.utils.streams import isolated_randomness


def members_of(base: VectorEnv) -> list[gymnasium.Env]:
    """Return the plain envs that a vector env holds in this process."""
    return base.envs if isinstance(base, SyncVectorEnv) else []


@contextmanager
def probe_env(base: SyncVectorEnv | AsyncVectorEnv) -> Iterator[gymnasium.Env]:
    """Build one more env from the first factory of a `SyncVectorEnv` or an `AsyncVectorEnv`."""
    with isolated_randomness(0):
        probe = base.env_fns[0]()
        try:
            yield probe
        finally:
            if all(simulator_of(probe) is not simulator_of(env) for env in members_of(base)):
                probe.close()


class VectorReturnTracker:
    """For a vector env. That may reset an env within a step, so a probe env shows whether they have lives."""

    def __init__(self, env: VectorEnv) -> None:
        base: Any = env.unwrapped
        self._base, members = base, members_of(base)
        for each in (*members, env):
            record_raw_returns(each)
        self.stack, self._trackers = every_layer(env), [ReturnTracker(each) for each in members]
        self._first, self._has_lives = self._trackers[0] if members else None, False
        if isinstance(base, AsyncVectorEnv) or (self._first and self._first.may_have_lives):
            with probe_env(base) as probe:
                if not members:  # Workers cannot be seen into.
                    self.stack, self._first = self.stack + every_layer(probe), ReturnTracker(probe)
                self._has_lives = bool(self._first and self._first.may_have_lives and has_lives(probe))

    def running_return(self, index: int) -> float | None:
        if self._trackers:
            return self._trackers[index].running_return()
        recorder = self._first and self._first.recorder
        if recorder and running_return(recorder) is not None and "episode_returns" in vars(recorder):
            return float(self._base.get_attr("episode_returns")[index])
        return None

    def finish(self, index: int, info: dict[str, Any], terminated: bool, is_reset: bool) -> dict[str, Any]:
        """Complete the last `info` of an env's episode."""
        if self._first is None or self._first.recorder is None:
            return info
        if self._first.has_record(info):
            return self._first.completed(info, None)
        if self._has_lives and terminated and RETURN not in info:
            return {CONTINUES: True, **info}
        return self._first.completed(info, None if is_reset else self.running_return(index))

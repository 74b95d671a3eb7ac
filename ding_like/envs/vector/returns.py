"""The true returns of the envs inside a vector env."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from ding_like.envs.single.adapter import every_layer, simulator_of
from ding_like.envs.single.returns import CONTINUES, RETURN, Tally, has_lives, record_raw_returns, running_return
from ding_like.utils.streams import isolated_randomness


@contextmanager
def spare_env(base: Any) -> Iterator[Any]:
    """Build one more env from the first factory of a `SyncVectorEnv` or an `AsyncVectorEnv`."""
    with isolated_randomness(0):
        spare = base.env_fns[0]()
        try:
            yield spare
        finally:
            if all(simulator_of(spare) is not simulator_of(env) for env in getattr(base, "envs", ())):
                spare.close()


class VectorTally:
    """`Tally` for a vector env. That may reset an env within a step, so a spare one shows whether they have lives."""

    def __init__(self, env: Any) -> None:
        self._base = base = env.unwrapped
        members = base.envs if isinstance(base, SyncVectorEnv) else []
        for each in (*members, env):
            record_raw_returns(each)
        self.stack, self._tallies = every_layer(env), [Tally(each) for each in members]
        self._first, self._has_lives = self._tallies[0] if members else None, False
        if isinstance(base, AsyncVectorEnv) or (self._first and self._first.may_have_lives):
            with spare_env(base) as spare:
                if not members:  # Workers cannot be seen into.
                    self.stack, self._first = self.stack + every_layer(spare), Tally(spare)
                self._has_lives = bool(self._first and self._first.may_have_lives and has_lives(spare))

    def running_return(self, index: int) -> float | None:
        if self._tallies:
            return self._tallies[index].running_return()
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

"""Keeping the steps that an env's fault has cost out of the data."""

from collections.abc import Callable

import numpy as np

from ding_like.envs import VecEnv
from ding_like.envs.core.step import EnvStep
from ding_like.utils.batch import Batch
from ding_like.utils.tree import ArrayTree


class LostSteps:
    """Advances a manager for a rollout, and notes which of its rows are no transitions."""

    def __init__(self, env: VecEnv, steps: int, forget: Callable[[list[int]], None] | None) -> None:
        self._env, self._forget, self._time = env, forget, 0
        env.faults.repeats = False  # After a `restart` too, training goes on to the next seed, as a resumed run does.
        self.mask = np.zeros((env.env_num, steps), bool)

    def advance(self, actions: ArrayTree) -> EnvStep:
        step = self._env.advance(actions)
        if step.abandoned:
            self.mask[list(step.lost), self._time] = True
            if self._forget is not None:
                self._forget(list(step.abandoned))
        self._time += 1
        return step

    def remove_from(self, batch: Batch) -> Batch:
        """Drop those rows, and truncate their episodes at the row before."""
        arrays, lost = batch.arrays, self.mask.ravel()
        ids = arrays["env_data_id"]
        arrays["truncated"][:-1] |= lost[1:] & (ids[1:] == ids[:-1])
        return batch[~lost]

    def made_by(self, attempts: int) -> int:
        """Return the transitions among the first steps of all envs, in the order in which they were tried."""
        return attempts - int(self.mask.T.ravel()[:attempts].sum())

    def last_rows(self) -> list[int]:
        """Return the last row of each env that has any left."""
        kept = (~self.mask).sum(1)
        return (kept.cumsum()[kept > 0] - 1).tolist()


def truncate_abandoned(rows: Batch, running: np.ndarray) -> None:
    """Mark the last row of each episode that has not ended and is not `running`. Each one's rows are in time order."""
    ids = rows.arrays["env_data_id"]
    episodes, from_end = np.unique(ids[::-1], return_index=True)
    last = (len(ids) - 1 - from_end)[~np.isin(episodes, running)]
    rows.arrays["truncated"][last] |= ~rows.arrays["terminated"][last]

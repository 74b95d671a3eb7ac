"""A manager's record of one env and of its current episode."""

import secrets
from collections.abc import Mapping
from typing import Any

from ding_like.envs.core.action_log import ActionLog
from ding_like.envs.core.seeds import episode_seed
from ding_like.envs.core.step import Episode
from ding_like.envs.single.host import Host
from ding_like.envs.single.returns import reported_return


class Slot:
    """The env's host, its counters and what a replay of its episode needs. A snapshot keeps `SAVED`."""

    SAVED = (
        *("seed", "options", "episodes", "finished", "past_steps"),
        *("episode_seed", "episode_options", "length", "return_"),
    )
    __slots__ = ("host", "index", "log", *SAVED)
    host: Host
    log: ActionLog

    def __init__(self, index: int) -> None:
        self.index = index
        self.seed = secrets.randbits(63)
        self.episodes = 0  # How many have begun since the last rewind.
        self.finished = 0  # How many count towards DI-engine's `episode_num`.
        self.past_steps = 0  # In all episodes before the current one.
        self.options: dict[str, Any] | None = None
        self.episode_seed = 0
        self.episode_options: dict[str, Any] | None = None
        self.length, self.return_ = 0, 0.0

    def begin_episode(self, dynamic_seed: bool) -> None:
        self.episode_seed = episode_seed(self.seed, self.episodes if dynamic_seed else 0)
        self.episode_options = self.options
        self.episodes += 1
        self.past_steps += self.length
        self.length, self.return_ = 0, 0.0
        self.log.clear()

    def ended(self, info: Mapping[str, Any] | None) -> Episode:
        """Return the record of the episode, whose last step gave `info`."""
        info = dict(info or {})
        return Episode(self.index, reported_return(info, self.return_), self.length, info)

    def where(self, phase: str) -> str:
        """The start of a sentence about a fault."""
        step = self.past_steps + self.length
        if phase == "step":
            return f"Env {self.index}, at step {step} (step {self.length} of its episode),"
        if phase == "constructor":
            return f"Env {self.index}, in its constructor,"
        return f"Env {self.index}, in {phase} {f'after step {step}' if step else 'before step 1'},"

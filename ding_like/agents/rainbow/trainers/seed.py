"""Envs in Ray actors that ask batched inference servers for their actions, as in SEED RL (Espeholt et al., 2020)."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING

import numpy as np

from ding_like.agents.arrays import new_seed
from ding_like.agents.rainbow.agent import Agent
from ding_like.agents.rainbow.config import SeedConfig as Config
from ding_like.agents.rainbow.trainers.episodes import Row
from ding_like.distributed.failure import MOST_DEATHS, ActorDied
from ding_like.distributed.session import session
from ding_like.utils.errors import ClusterError

if TYPE_CHECKING:  # It imports Ray.
    from ding_like.agents.rainbow.trainers.actor_pool import ActorPool

__all__ = ["Config", "Trainer"]

_IDLE_SECONDS = 0.05


class Trainer:
    """Trains an agent in this process, while envs step in Ray actors and ask inference servers for actions.

    The transitions, the logs and the rules for the env are those of the basic trainer. The agent learns at its own
    pace, so a seed does not reproduce a run. An env's error is raised with its traceback. If a process dies, all the
    processes restart and training continues.

    Args:
        environment: Builds an env. It is sent to the actors, as is the agent's network factory. The actors do not run
            your script, so this must register your own env itself, or build it from its class.
    """

    def __init__(self, agent: Agent, config: Config, environment: Callable[[], object]) -> None:
        self._agent, self._config, self._environment = agent, config, environment

    def start(self, duration: float) -> None:
        """Train for `duration` seconds, not counting the start of the processes."""
        agent, config = self._agent, self._config
        if not duration >= 0:
            raise ValueError(f"duration is in seconds, and cannot be {duration}.")
        agent._learner_and_replay()  # Refuses an agent that only acts.
        agent.discount_factor = agent.config.discount_factor**config.n_step
        self._left, self._deaths = duration, 0
        with session(config.address, config.actor_processes + config.inference_servers) as site:
            from ding_like.agents.rainbow.trainers.actor_pool import ActorPool

            while True:
                try:
                    with closing(ActorPool(site, agent, config, self._environment)) as pool:
                        pool.start(new_seed())
                        return self._learn(pool)
                except ActorDied as error:
                    self._deaths += 1
                    if self._deaths >= MOST_DEATHS:
                        raise ClusterError(f"The actors died {self._deaths} times in a row: {error}") from None
                    logging.getLogger("ding_like").warning("An actor or a server has died. Restarting them all.")

    def _learn(self, pool: "ActorPool") -> None:
        agent, config = self._agent, self._config
        gap = 1 / config.max_train_frequency if config.max_train_frequency > 0 else 0
        now = time.monotonic()
        end, broadcast_at, update_at = now + self._left, now + config.broadcast_period, now
        while (now := time.monotonic()) < end:
            self._left = end - now
            if now >= broadcast_at:
                pool.broadcast()
                broadcast_at = now + config.broadcast_period
            has_data = agent.buffer_size() > config.minimum_buffer_size
            if has_data and now >= update_at:
                agent.train_step()
                update_at = now + gap
            rest = max(0, update_at - time.monotonic()) if has_data else math.inf
            for rows, episodes in pool.poll(min(rest, _IDLE_SECONDS)):
                self._store(rows, episodes)

    def _store(self, rows: list[Row], episodes: list[dict[str, float]]) -> None:
        if rows:
            self._deaths = 0
            self._agent.observe(*map(np.array, zip(*rows, strict=True)), math.nan)  # type: ignore[call-arg]
        for metrics in episodes:
            self._agent._log(metrics)

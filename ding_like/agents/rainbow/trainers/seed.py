"""Envs in Ray actors that ask batched inference servers for their actions, as in SEED RL (Espeholt et al., 2020)."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import closing
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import BeforeValidator

from ding_like.agents.rainbow.agent import Agent
from ding_like.agents.rainbow.trainers.episodes import EpisodeConfig
from ding_like.config.schema import Count, NonNegative, Number, Positive, Whole
from ding_like.distributed.failure import MOST_DEATHS, ActorDied
from ding_like.distributed.session import session
from ding_like.utils.errors import ClusterError

__all__ = ["Config", "Trainer"]

_IDLE_SECONDS = 0.05


class Config(EpisodeConfig):
    actor_processes: Count = 1
    actor_threads: Count = 4
    """Envs in each process."""
    inference_servers: Count = 1
    broadcast_period: Positive = 2.5
    """Seconds between two refreshes of the servers' weights."""
    inference_batchsize: Count = 4
    inference_delay: NonNegative = 0.1
    """Seconds after which a server answers a batch that has not filled."""
    inference_device: Annotated[str, BeforeValidator(lambda device: str(torch.device(device)))] = "cpu"
    minimum_buffer_size: Whole = 1000
    max_train_frequency: Number = -1
    """Updates a second, at most; no cap if not positive."""
    address: str | None = None
    """The Ray cluster to join; a private one on this machine if left out."""
    start_timeout: Positive = 300.0
    """Seconds that the processes may wait for room on the cluster."""


class Trainer:
    """The agent learns in this process. `environment`, and the agent's network factory, are sent to the others."""

    def __init__(self, agent: Agent, config: Config, environment: Callable[[], Any]) -> None:
        self._agent, self._config, self._environment = agent, config, environment

    def start(self, duration: float) -> None:
        """Train for `duration` seconds, not counting the start of the processes."""
        agent, config = self._agent, self._config
        if not duration >= 0:
            raise ValueError(f"duration is in seconds, and cannot be {duration}.")
        agent._learning()  # Refuses an agent that only acts.
        agent.discount_factor = agent.config.discount_factor**config.n_step
        self._left, self._deaths = duration, 0
        with session(config.address, config.actor_processes + config.inference_servers) as site:
            from ding_like.agents.rainbow.trainers.actor_pool import ActorPool

            while True:
                try:
                    with closing(ActorPool(site, agent, config, self._environment)) as crew:
                        crew.start(int(torch.randint(2**62, ())))
                        return self._learn_beside(crew)
                except ActorDied as lost:
                    self._deaths += 1
                    if self._deaths >= MOST_DEATHS:
                        raise ClusterError(f"The actors died {self._deaths} times in a row. Ray says: {lost}") from None
                    logging.getLogger("ding_like").warning("An actor or a server has died, and all start again.")

    def _learn_beside(self, crew: Any) -> None:
        agent, config = self._agent, self._config
        gap = 1 / config.max_train_frequency if config.max_train_frequency > 0 else 0
        now = time.monotonic()
        end, broadcast_at, update_at = now + self._left, now + config.broadcast_period, now
        while (now := time.monotonic()) < end:
            self._left = end - now
            if now >= broadcast_at:
                crew.broadcast()
                broadcast_at = now + config.broadcast_period
            has_data = agent.buffer_size() > config.minimum_buffer_size
            if has_data and now >= update_at:
                agent.train_step()
                update_at = now + gap
            rest = max(0, update_at - time.monotonic()) if has_data else math.inf
            for rows, episodes in crew.harvest(min(rest, _IDLE_SECONDS)):
                self._store(rows, episodes)

    def _store(self, rows: list[Any], episodes: list[dict[str, float]]) -> None:
        if rows:
            self._deaths = 0
            self._agent.observe(*map(np.array, zip(*rows, strict=True)), math.nan)  # type: ignore[call-arg]
        if (client := self._agent.logging_client) is not None:
            for figures in episodes:
                for name, value in figures.items():
                    client.log(name, value)

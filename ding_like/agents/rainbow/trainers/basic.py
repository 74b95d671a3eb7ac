"""One env, in this process, with one update for each step."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ding_like.agents.rainbow.agent import Agent
from ding_like.agents.rainbow.trainers.episodes import EpisodeConfig, Row, opened, play
from ding_like.config.schema import Whole

__all__ = ["Config", "Trainer"]


class Config(EpisodeConfig):
    episodes: Whole = 100
    minimum_buffer_size: Whole = 100


class Trainer:
    """`environment` builds an env with Discrete actions, of any API, and with a mask in any form or none."""

    def __init__(self, agent: Agent, config: Config, environment: Callable[[], Any]) -> None:
        self._agent, self._config, self._environment = agent, config, environment

    def start(self) -> None:
        """Play `config.episodes` episodes. `torch.manual_seed` decides them."""
        agent, gamma, seed = self._agent, self._agent.config.discount_factor, int(torch.randint(2**62, ()))
        agent.discount_factor = gamma**self._config.n_step
        rng = np.random.default_rng(seed)
        with opened(self._environment, agent.config, seed) as env:
            for _ in range(self._config.episodes):
                figures = play(env, self._config, gamma, rng, self._values, self._learn)
                if (client := agent.logging_client) is not None:
                    for name, value in figures.items():
                        client.log(name, value)

    def _values(self, state: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return self._agent.q_values_single(state, mask).numpy()

    def _learn(self, rows: list[Row]) -> None:
        for row in rows:
            self._agent.observe_single(*row, math.nan)
        if self._agent.buffer_size() > self._config.minimum_buffer_size:
            self._agent.train_step()

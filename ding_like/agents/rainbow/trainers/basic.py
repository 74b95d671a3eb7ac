"""One env, in this process, with one update for each step."""

import math
from collections.abc import Callable

import numpy as np

from ding_like.agents.arrays import new_seed
from ding_like.agents.rainbow.agent import Agent
from ding_like.agents.rainbow.config import EpisodeConfig
from ding_like.agents.rainbow.trainers.episodes import Row, open_env, play_episode
from ding_like.config.schema import Whole

__all__ = ["Config", "Trainer"]


class Config(EpisodeConfig):
    episodes: Whole = 100
    minimum_buffer_size: Whole = 100


class Trainer:
    """`environment` builds an env with Discrete actions, of any API, and with a mask in any form or none."""

    def __init__(self, agent: Agent, config: Config, environment: Callable[[], object]) -> None:
        self._agent, self._config, self._environment = agent, config, environment

    def start(self) -> None:
        """Play `config.episodes` episodes. `torch.manual_seed` decides them."""
        agent, gamma, seed = self._agent, self._agent.config.discount_factor, new_seed()
        agent.discount_factor = gamma**self._config.n_step
        rng = np.random.default_rng(seed)
        with open_env(self._environment, agent.config, seed) as env:
            for _ in range(self._config.episodes):
                agent._log(play_episode(env, self._config, gamma, rng, self._values, self._learn))

    def _values(self, state: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return self._agent.q_values_single(state, mask).numpy()

    def _learn(self, rows: list[Row]) -> None:
        for row in rows:
            self._agent.observe_single(*row, math.nan)
        if self._agent.buffer_size() > self._config.minimum_buffer_size:
            self._agent.train_step()

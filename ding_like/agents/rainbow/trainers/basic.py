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
    """The settings of the basic trainer."""

    episodes: Whole = 100
    """The number of episodes that `start` plays."""
    minimum_buffer_size: Whole = 100
    """Updates begin once the buffer has more transitions than this."""


class Trainer:
    """Trains an agent on one env, with one update for each step.

    It explores epsilon-greedily among the legal actions, and stores n-step transitions. An episode's last transitions
    are shorter than n steps. They are stored if the episode terminates, and dropped at a time limit, where the earlier
    ones bootstrap.

    It logs `Environment/Reward`, `Environment/Discounted reward` and `Value/Start value`. The first is the episode's
    true return, before any wrapper changes the rewards.

    Args:
        environment: Builds an env with Discrete actions, with or without an action mask. It must not use
            `NormalizeObservation`, whose statistics would not be saved with the agent. Scale states by fixed numbers
            instead.
    """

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

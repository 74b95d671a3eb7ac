"""One env, in this process, with one update for each step."""

import math
from collections import deque
from collections.abc import Callable
from contextlib import closing
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field

from ding_like.agents.rainbow.agent import Agent
from ding_like.agents.rainbow.config import Settings
from ding_like.config.schema import Count, Fraction, Whole
from ding_like.envs.adapter import as_gymnasium_env
from ding_like.envs.manager import EnvManager
from ding_like.envs.masks import MASK, MaskInObservation, gives_mask_in_info
from ding_like.policy.masks import has_mask, without_mask

__all__ = ["Config", "Trainer"]


class Config(Settings):
    episodes: Whole = 100
    max_environment_steps: Annotated[int, Field(ge=-1)] = -1
    """Steps after which an episode is cut, as by a time limit; none if not positive."""
    n_step: Count = 3
    minimum_buffer_size: Whole = 100
    epsilon: Fraction = 0.1


class Trainer:
    """`environment` builds an env with Discrete actions, of any API, and with a mask in any form or none."""

    def __init__(self, agent: Agent, config: Config, environment: Callable[[], Any]) -> None:
        self._agent, self._config, self._environment = agent, config, environment

    def start(self) -> None:
        """Play `config.episodes` episodes. `torch.manual_seed` decides them."""
        agent, seed = self._agent, int(torch.randint(2**62, ()))
        agent.discount_factor = agent.config.discount_factor**self._config.n_step
        rng = np.random.default_rng(seed)
        with closing(EnvManager([self._build])) as env:
            env.seed(seed)
            env.launch()
            if not env.action_layout.discrete or env.action_layout.size != agent.config.action_space_size:
                raise ValueError(
                    f"The agent has {agent.config.action_space_size} actions, but the env {env.action_space}."
                )
            for _ in range(self._config.episodes):
                self._play(env, rng)

    def _build(self) -> Any:
        masked, env = gives_mask_in_info(self._environment), as_gymnasium_env(self._environment())
        return MaskInObservation(env) if masked else env

    def _play(self, env: EnvManager, rng: np.random.Generator) -> None:
        agent, config, gamma = self._agent, self._config, self._agent.config.discount_factor
        masked = has_mask(env.observation_layout, env.action_layout)

        def split(obs: Any) -> tuple[np.ndarray, np.ndarray]:
            if isinstance(states := without_mask(obs) if masked else obs, dict):
                raise ValueError("The agent's state is one array. Wrap the env in Gymnasium's FlattenObservation.")
            return states[0], obs[MASK][0] != 0 if masked else np.ones(env.action_layout.size, bool)

        window: deque[tuple[np.ndarray, int, float]] = deque()
        state, mask = split(env.observations)
        start_value, total, discounted, steps = float(agent.q_values_single(state, mask).max()), 0.0, 0.0, 0
        while True:
            explores = mask.any() and rng.random() < config.epsilon
            action = int(rng.choice(np.flatnonzero(mask))) if explores else agent.act_single(state, mask)
            step = env.advance(np.array([action]))
            reward, terminal = float(step.reward[0]), bool(step.terminated[0])
            window.append((state, action, reward))
            state, mask = split(step.next_obs)
            total, discounted, steps = total + reward, discounted + gamma**steps * reward, steps + 1
            # A window that a time limit leaves short is dropped: all rows share one discount.
            while window and (terminal or len(window) == config.n_step):
                gain = sum(gamma**age * each[2] for age, each in enumerate(window))
                agent.observe_single(*window.popleft()[:2], gain, terminal, state, mask, math.nan)
            if agent.buffer_size() > config.minimum_buffer_size:
                agent.train_step()
            if step.episodes or steps == config.max_environment_steps:
                break
        if not step.episodes:
            env.cut(0)
        if (client := agent.logging_client) is not None:
            client.log("Environment/Reward", total)
            client.log("Environment/Discounted reward", discounted)
            client.log("Value/Start value", start_value)

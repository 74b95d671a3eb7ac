"""What both trainers do with an env: explore it, and turn its steps into n-step rows."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from ding_like.agents.rainbow.config import AgentConfig, EpisodeConfig
from ding_like.envs import VecEnv
from ding_like.envs.core.admission import admit_to_new_run
from ding_like.envs.serial.manager import EnvManager
from ding_like.envs.single.adapter import as_gymnasium_env
from ding_like.envs.single.masks import MaskInObservation, gives_mask_in_info
from ding_like.spaces import MASK, DiscreteSpec, has_mask, without_mask
from ding_like.utils.tree import Tree

Row = tuple[np.ndarray, int, float, bool, np.ndarray, np.ndarray]
"""State, action, n-step reward, terminal, next state and next mask."""


@contextmanager
def open_env(environment: Callable[[], object], agent: AgentConfig, seed: int) -> Iterator[VecEnv]:
    def build() -> Any:
        masked, env = gives_mask_in_info(environment), as_gymnasium_env(environment())
        return MaskInObservation(env) if masked else env

    with closing(EnvManager([build])) as env:
        env.seed(seed)
        admit_to_new_run(env)
        env.launch()
        if not isinstance(env.action_layout, DiscreteSpec) or env.action_layout.size != agent.action_space_size:
            raise ValueError(f"The agent has {agent.action_space_size} actions, but the env has {env.action_space}.")
        yield env


def play_episode(
    env: VecEnv,
    config: EpisodeConfig,
    gamma: float,
    rng: np.random.Generator,
    values: Callable[[np.ndarray, np.ndarray], np.ndarray],
    after_step: Callable[[list[Row]], None],
) -> dict[str, float]:
    """Play an episode, and return its metrics by the names that they are logged under.

    `values(state, mask)` is asked at every step, and `after_step` gets the rows that the step has completed.
    """
    masked = has_mask(env.observation_layout, env.action_layout)

    def split(obs: Tree) -> tuple[np.ndarray, np.ndarray]:
        states, legal = obs, np.ones((1, env.action_layout.size), bool)
        if masked and isinstance(obs, dict):
            states, legal = without_mask(obs), obs[MASK] != 0
        if isinstance(states, dict):
            raise ValueError("The agent's state is one array. Wrap the env in Gymnasium's FlattenObservation.")
        return np.asarray(states)[0], legal[0]

    window: deque[tuple[np.ndarray, int, float]] = deque()
    state, mask = split(env.observations)
    start_value, discounted, steps = 0.0, 0.0, 0
    while True:
        if not mask.any():
            raise ValueError("The env's mask allows no action, but the episode has not ended. True means legal.")
        q = values(state, mask)
        start_value = start_value if steps else float(q.max())
        action = int(rng.choice(np.flatnonzero(mask)) if rng.random() < config.epsilon else q.argmax())
        step = env.advance(np.array([action]))
        reward, terminal = float(step.reward[0]), bool(step.terminated[0])
        window.append((state, action, reward))
        state, mask = split(step.next_obs)
        discounted, steps = discounted + gamma**steps * reward, steps + 1
        rows: list[Row] = []
        # A window that a time limit leaves short is dropped: all rows share one discount.
        while window and (terminal or len(window) == config.n_step):
            n_step_reward = sum(gamma**age * each[2] for age, each in enumerate(window))
            rows.append((*window.popleft()[:2], n_step_reward, terminal, state, mask))
        after_step(rows)
        ended = step.episodes
        if ended or steps == config.max_environment_steps:
            break
        if terminal or step.truncated[0]:  # Only a part has ended, such as a life, and the env has been reset.
            state, mask = split(env.observations)
            window.clear()
    total = (ended[0] if ended else env.cut(0)).return_
    return {"Environment/Reward": total, "Environment/Discounted reward": discounted, "Value/Start value": start_value}

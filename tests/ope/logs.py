"""Small datasets whose values can be derived by hand."""

import numpy as np
from gymnasium import spaces

from ding_like.data import Dataset

QUICK = {"updates": 400, "hidden_size_list": [16], "batch_size": 64, "learning_rate": 0.02}


def paid_by_action(reward=lambda action: action, bound=1.0, episodes=100, length=10):
    """Uniform actions, observations that mean nothing, and only time limits."""
    rng, rows = np.random.default_rng(0), episodes * length
    obs, action = rng.normal(size=(episodes, length + 1, 2)), rng.uniform(-bound, bound, (rows, 1))
    columns = {"obs": obs[:, :-1].reshape(rows, 2), "next_obs": obs[:, 1:].reshape(rows, 2), "action": action}
    columns |= {"truncated": np.arange(rows) % length == length - 1}
    columns |= {"reward": reward(action[:, 0])} if reward else {}
    return Dataset.from_columns(columns, spaces.Box(-np.inf, np.inf, (2,)), spaces.Box(-bound, bound, (1,)))


def corridor(encode=lambda place: np.float32(place)[:, None], space=None):
    """From place 0, action 6 moves on and action 5 stays. Each step pays 1, and reaching place 3 terminates."""
    rng, steps = np.random.default_rng(0), []
    for _ in range(80):
        place = 0
        while place < 3:
            move = int(rng.integers(2))
            steps.append((place, move))
            place += move
    place, move = np.array(steps).T
    columns = {"obs": encode(place), "next_obs": encode(place + move), "action": move + 5}
    columns |= {"reward": np.ones(len(place)), "terminated": place + move == 3}
    return Dataset.from_columns(columns, space or spaces.Box(0, 3, (1,)), spaces.Discrete(2, start=5))


def always(action):
    def policy(obs):
        rows = len(obs["action_mask"] if isinstance(obs, dict) else obs)
        return np.full(rows, action)

    return policy

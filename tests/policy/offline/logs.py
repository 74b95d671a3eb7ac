"""Datasets from the tests' envs."""

import contextlib
import functools
import json
from pathlib import Path

import numpy as np

from ding_like.config import load_config
from ding_like.data import Dataset, offline_data_save_type
from ding_like.envs import create_env_manager
from ding_like.rollout import roll_out
from ding_like.spaces import action_spec

# The best actions, on the policy's scale, for a batch of observations.
EXPERTS = {
    "Corridor": lambda obs: np.ones(len(obs), np.int64),
    "Aim": lambda obs: np.concatenate([0.4 * (obs - 1000), 0 * obs - 0.5], 1),
    "Doors": lambda obs: 1 + obs["observation"][:, 0].astype(np.int64),
}


def logged(env_section, at_random, steps=1024):
    """Steps of an env's expert, of which a share are uniformly random. For an env that has none, all are."""
    cfg = load_config({"policy": {"type": "ppo"}, "env": env_section})
    expert, rng = EXPERTS.get(cfg.env.env_id.rpartition(":")[2]), np.random.default_rng(0)
    with contextlib.closing(create_env_manager(cfg.env, "collector")) as env:
        actions = action_spec(env.action_space)

        def act(obs):
            action = actions.sample(rng, env.env_num)
            if isinstance(obs, dict):
                action = (rng.random(obs["action_mask"].shape) * obs["action_mask"]).argmax(1)
            if expert is not None:
                skilled = rng.random(env.env_num) >= at_random
                action[skilled] = (expert(obs) + (0 if actions.counts else rng.normal(0, 0.02, action.shape)))[skilled]
            return {"action": action}

        env.seed(0)
        env.launch()
        batch = roll_out(env, act, steps // env.env_num, ("action",)).batch
        batch.arrays["action"] = actions.scale(batch.arrays["action"])
        return Dataset.from_columns(batch, env.observation_space, env.action_space)


@functools.cache
def _logged_once(env_section, at_random, steps):
    return logged(json.loads(env_section), at_random, steps)


def log_of(env_section, at_random=1.0, steps=1024):
    """The same, as a file in the working directory."""
    offline_data_save_type(_logged_once(json.dumps(env_section), at_random, steps), "log.pkl", force=True)
    return str(Path("log_demos.hdf5").absolute())

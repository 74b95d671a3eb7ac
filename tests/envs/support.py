"""Playing and reloading managers."""

import numpy as np
import pytest

from ding_like.utils.storage import load_file, save_file


def play(manager, steps, seed=0):
    """Return (observations, ids, step) for each step, without copying anything."""
    rng, rows = np.random.default_rng(seed), []
    for _ in range(steps):
        before = manager.observations, manager.episode_ids
        rows.append((*before, manager.advance(manager.action_layout.sample(rng, manager.env_num))))
    return rows


def reloaded(build, manager, *env_fn, **options):
    save_file("envs", "test", 1, manager.state_dict())
    other = build(*env_fn, seed=999, launch=False, **options)
    other.load_state_dict(load_file("envs", "test", 1))
    return other


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]

"""Batched and vector envs whose right results are known."""

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

from ding_like.envs import BatchedEnv


class BatchedCounter(BatchedEnv):
    """Counts steps and pays the action. Env i terminates after `length` + i steps, and its noise is observed too."""

    observation_space = spaces.Dict(count=spaces.Discrete(100), noise=spaces.Box(0, 1, (2,)))
    reset_noise_size = step_noise_size = 1

    def __init__(self, backend="numpy", length=2, action_space=None):
        self.backend, self.length, self.xp = backend, length, torch if backend == "torch" else np
        self.action_space = spaces.Discrete(3, start=1) if action_space is None else action_space

    def initial_state(self, noise):
        return {"count": self.xp.zeros_like(noise[:, 0], dtype=self.xp.int64), "start": noise, "last": noise * 0}

    def observe(self, state):
        return {"count": state["count"], "noise": self.xp.concatenate([state["start"], state["last"]], 1)}

    def transition(self, state, action, noise):
        count = state["count"] + 1
        over = count >= self.length + self.xp.arange(len(count))
        return {**state, "count": count, "last": noise}, action.reshape(len(count), -1)[:, -1], over


class VectorCounter(VectorEnv):
    """Env i observes its step number, from a random fraction, and ends after `length` + `gap` * i steps."""

    single_observation_space = spaces.Box(0, np.inf, (1,))
    single_action_space = spaces.Discrete(2)

    def __init__(self, num_envs, mode="NextStep", masks=True, length=2, gap=1):
        self.num_envs, self.masks, self.mode = num_envs, masks, AutoresetMode(mode)
        self.metadata = {"autoreset_mode": self.mode}
        self.lengths = length + gap * np.arange(num_envs)
        self.counts, self.over = np.zeros((num_envs, 1)), np.zeros(num_envs, bool)

    def begin(self, mask):
        self.counts[mask, 0], self.over[mask] = self.np_random.random(mask.sum()) / 2, False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.begin(options["reset_mask"] if options and self.masks else np.ones(self.num_envs, bool))
        return self.counts, {}

    def step(self, actions):
        assert self.mode is AutoresetMode.NEXT_STEP or not self.over.any()
        dummy, info = self.over.copy(), {}
        self.counts += 1
        self.begin(dummy)
        self.over = self.counts[:, 0] >= self.lengths
        over = self.over.copy()
        if self.mode is AutoresetMode.SAME_STEP and over.any():
            info = {"final_obs": self.counts.copy()}
            self.begin(over)
        return self.counts, 1.0 - dummy, over, np.zeros_like(over), info

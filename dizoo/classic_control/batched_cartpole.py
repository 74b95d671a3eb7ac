"""The env type `batched_cartpole`."""

import math

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from ding_like.envs import BatchedEnv

GRAVITY, FORCE, DT = 9.8, 10.0, 0.02
POLE_MASS, TOTAL_MASS, HALF_LENGTH = 0.1, 1.1, 0.5
MAX_POSITION, MAX_ANGLE = 2.4, math.radians(12)


class BatchedCartPole(BatchedEnv):
    """CartPole-v1 in float32. A state is [N, 4]: the cart's position and speed, and the pole's angle and spin."""

    backend = "torch"
    max_episode_steps = 500
    reset_noise_size = 4

    def __init__(self) -> None:
        high = np.array([2 * MAX_POSITION, np.inf, 2 * MAX_ANGLE, np.inf], np.float32)
        self.observation_space, self.action_space = spaces.Box(-high, high), spaces.Discrete(2)

    def initial_state(self, noise: Tensor) -> Tensor:
        return (noise - 0.5) * 0.1

    def observe(self, state: Tensor) -> Tensor:
        return state

    def transition(self, state: Tensor, action: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        _, speed, angle, spin = state.unbind(1)
        cos, sin = angle.cos(), angle.sin()
        lever = POLE_MASS * HALF_LENGTH / TOTAL_MASS
        push = (action - 0.5) * (2 * FORCE / TOTAL_MASS) + lever * spin.square() * sin
        spin_rate = (GRAVITY * sin - cos * push) / (HALF_LENGTH * 4 / 3 - lever * cos.square())
        state = state + DT * torch.stack([speed, push - lever * spin_rate * cos, spin, spin_rate], 1)
        fallen = (state[:, 0].abs() > MAX_POSITION) | (state[:, 2].abs() > MAX_ANGLE)
        return state, torch.ones_like(speed), fallen

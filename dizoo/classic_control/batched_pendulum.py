"""The env type `batched_pendulum`."""

import math

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from ding_like.envs import BatchedEnv

MAX_SPIN, MAX_TORQUE, DT = 8.0, 2.0, 0.05


class BatchedPendulum(BatchedEnv):
    """Pendulum-v1 in float32, under the gravity `g`. A state is [N, 2]: the angle from upright, and the spin."""

    backend = "torch"
    max_episode_steps = 200
    reset_noise_size = 2

    def __init__(self, g: float = 10.0) -> None:
        self.g = g
        high = np.array([1, 1, MAX_SPIN], np.float32)
        self.observation_space, self.action_space = spaces.Box(-high, high), spaces.Box(-MAX_TORQUE, MAX_TORQUE, (1,))

    def initial_state(self, noise: Tensor) -> Tensor:
        angle, spin = (2 * noise - 1).unbind(1)
        return torch.stack([math.pi * angle, spin], 1)

    def observe(self, state: Tensor) -> Tensor:
        angle, spin = state.unbind(1)
        return torch.stack([angle.cos(), angle.sin(), spin], 1)

    def transition(self, state: Tensor, action: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (angle, spin), torque = state.unbind(1), action[:, 0]
        cost = angle.square() + 0.1 * spin.square() + 0.001 * torque.square()
        spin = (spin + DT * (1.5 * self.g * angle.sin() + 3 * torque)).clamp(-MAX_SPIN, MAX_SPIN)
        # Wrapping at each step keeps float32 precise however often the pendulum turns.
        angle = (angle + DT * spin + math.pi).remainder(2 * math.pi) - math.pi
        return torch.stack([angle, spin], 1), -cost, torch.zeros_like(cost, dtype=torch.bool)

"""The env type `batched_mountain_car`."""

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from ding_like.envs import BatchedEnv

WALL, GOAL, END = -1.2, 0.5, 0.6
MAX_SPEED, FORCE, GRAVITY = 0.07, 0.001, 0.0025


class BatchedMountainCar(BatchedEnv):
    """MountainCar-v0 in float32. A state is [N, 2]: the car's position and speed."""

    backend = "torch"
    max_episode_steps = 200
    reset_noise_size = 1

    def __init__(self, goal_velocity: float = 0.0) -> None:
        self.goal_velocity = goal_velocity
        self.observation_space = spaces.Box(np.array([WALL, -MAX_SPEED], "f"), np.array([END, MAX_SPEED], "f"))
        self.action_space = spaces.Discrete(3)

    def initial_state(self, noise: Tensor) -> Tensor:
        return torch.cat([0.2 * noise - 0.6, torch.zeros_like(noise)], 1)

    def observe(self, state: Tensor) -> Tensor:
        return state

    def transition(self, state: Tensor, action: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        position, speed = state.unbind(1)
        speed = (speed + (action - 1) * FORCE - GRAVITY * (3 * position).cos()).clamp(-MAX_SPEED, MAX_SPEED)
        position = (position + speed).clamp(WALL, END)
        speed = torch.where(position <= WALL, speed.clamp(min=0), speed)
        arrived = (position >= GOAL) & (speed >= self.goal_velocity)
        return torch.stack([position, speed], 1), torch.full_like(speed, -1), arrived

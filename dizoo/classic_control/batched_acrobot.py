"""The env type `batched_acrobot`."""

import math

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from ding_like.envs import BatchedEnv

GRAVITY, DT = 9.8, 0.2
MAX_SHOULDER_SPIN, MAX_ELBOW_SPIN = 4 * math.pi, 9 * math.pi


class BatchedAcrobot(BatchedEnv):
    """Acrobot-v1 in float32. A state is [N, 4]: the angles of the shoulder and of the elbow, then their spins."""

    backend = "torch"
    max_episode_steps = 500
    reset_noise_size = 4

    def __init__(self) -> None:
        high = np.array([1, 1, 1, 1, MAX_SHOULDER_SPIN, MAX_ELBOW_SPIN], np.float32)
        self.observation_space, self.action_space = spaces.Box(-high, high), spaces.Discrete(3)

    def initial_state(self, noise: Tensor) -> Tensor:
        return (noise - 0.5) * 0.2

    def observe(self, state: Tensor) -> Tensor:
        shoulder, elbow, *spins = state.unbind(1)
        return torch.stack([shoulder.cos(), shoulder.sin(), elbow.cos(), elbow.sin(), *spins], 1)

    def transition(self, state: Tensor, action: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        torque = action - 1.0
        first = _rates(state, torque)  # One step of the classic Runge-Kutta method.
        second = _rates(state + DT / 2 * first, torque)
        third = _rates(state + DT / 2 * second, torque)
        fourth = _rates(state + DT * third, torque)
        *angles, shoulder_spin, elbow_spin = (state + DT / 6 * (first + 2 * (second + third) + fourth)).unbind(1)
        shoulder, elbow = ((angle + math.pi).remainder(2 * math.pi) - math.pi for angle in angles)
        spins = (
            shoulder_spin.clamp(-MAX_SHOULDER_SPIN, MAX_SHOULDER_SPIN),
            elbow_spin.clamp(-MAX_ELBOW_SPIN, MAX_ELBOW_SPIN),
        )
        is_up = shoulder.cos() + (shoulder + elbow).cos() < -1
        return torch.stack([shoulder, elbow, *spins], 1), is_up.float() - 1, is_up


def _rates(state: Tensor, torque: Tensor) -> Tensor:
    """Solve inertia @ acceleration = force. Each link has mass, length and moment 1, and hangs down at angle 0."""
    shoulder, elbow, shoulder_spin, elbow_spin = state.unbind(1)
    cos, swing = elbow.cos(), 0.5 * elbow.sin()
    whole, shared, forearm = 3.5 + cos, 1.25 + 0.5 * cos, 1.25
    forearm_weight = 0.5 * GRAVITY * (shoulder + elbow).sin()
    on_shoulder = (
        swing * elbow_spin * (elbow_spin + 2 * shoulder_spin) - 1.5 * GRAVITY * shoulder.sin() - forearm_weight
    )
    on_elbow = torque - swing * shoulder_spin.square() - forearm_weight
    determinant = whole * forearm - shared.square()
    accelerations = forearm * on_shoulder - shared * on_elbow, whole * on_elbow - shared * on_shoulder
    return torch.stack([shoulder_spin, elbow_spin, *(each / determinant for each in accelerations)], 1)

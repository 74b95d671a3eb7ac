"""Gymnasium's classic control tasks under DI-engine's names."""

from dizoo.classic_control.cartpole_env import CartPoleEnv
from dizoo.classic_control.pendulum_env import PendulumEnv

__all__ = ["CartPoleEnv", "PendulumEnv"]

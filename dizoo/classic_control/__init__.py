"""Gymnasium's classic control tasks under DI-engine's names, and as batched envs in torch.

The batched envs are tested step for step against Gymnasium's, but the same seed gives different first states. Select
one with `env.type`, such as `batched_cartpole`. A Gymnasium id always means Gymnasium's own env.
"""

from typing import TYPE_CHECKING

from ding_like.lazy import lazy_exports

if TYPE_CHECKING:
    from dizoo.classic_control.batched_acrobot import BatchedAcrobot
    from dizoo.classic_control.batched_cartpole import BatchedCartPole
    from dizoo.classic_control.batched_mountain_car import BatchedMountainCar
    from dizoo.classic_control.batched_pendulum import BatchedPendulum
    from dizoo.classic_control.cartpole_env import CartPoleEnv
    from dizoo.classic_control.hidden_velocity_cartpole import HiddenVelocityCartPoleEnv
    from dizoo.classic_control.pendulum_env import PendulumEnv
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = [
    "BatchedAcrobot",
    "BatchedCartPole",
    "BatchedMountainCar",
    "BatchedPendulum",
    "CartPoleEnv",
    "HiddenVelocityCartPoleEnv",
    "PendulumEnv",
]

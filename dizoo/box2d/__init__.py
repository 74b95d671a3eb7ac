"""Gymnasium's Box2D tasks under DI-engine's names. They need the `box2d` extra."""

from dizoo.box2d.lunarlander_env import LunarLanderEnv

__all__ = ["LunarLanderEnv"]

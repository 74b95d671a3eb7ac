"""Loops that train an agent on an env."""

from ding_like.agents.rainbow.trainers import basic, seed

__all__ = ["basic", "seed"]

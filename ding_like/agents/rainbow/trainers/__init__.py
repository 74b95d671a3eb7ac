"""Loops that train an agent on an env."""

from ding_like.agents.rainbow.trainers import basic

__all__ = ["basic"]

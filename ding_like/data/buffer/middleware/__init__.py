"""Prioritised replay, the only thing that `DequeBuffer.use` accepts."""

from ding_like.data.buffer.middleware.priority import PriorityExperienceReplay

__all__ = ["PriorityExperienceReplay"]

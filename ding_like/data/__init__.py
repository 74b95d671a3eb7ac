"""Replay: one ring buffer of columns, and the samplers over it."""

from ding_like.data.buffer import BufferedData, DequeBuffer

__all__ = ["BufferedData", "DequeBuffer"]

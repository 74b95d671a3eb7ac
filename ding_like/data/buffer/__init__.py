"""The replay buffer: `ring` stores rows, `replay` draws batches from them, and `items` offers them one by one."""

from ding_like.data.buffer.items import BufferedData, DequeBuffer

__all__ = ["BufferedData", "DequeBuffer"]

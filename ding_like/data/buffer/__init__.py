"""The replay buffer: `ring` stores rows, `replay` draws batches from them, and `items` offers them one by one."""

from typing import TYPE_CHECKING

from ding_like.lazy import lazy_exports

if TYPE_CHECKING:
    from ding_like.data.buffer.items import BufferedData, DequeBuffer
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = ["BufferedData", "DequeBuffer"]

"""Replay: one ring buffer of columns, the samplers over it, and datasets of logged transitions."""

from typing import TYPE_CHECKING

from ding_like.lazy import lazy_exports

if TYPE_CHECKING:
    from ding_like.data.buffer import BufferedData, DequeBuffer
    from ding_like.data.datasets import (
        Dataset,
        as_dataset,
        create_dataset,
        load_dataset,
        offline_data_save_type,
        write_minari,
    )
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = [
    "BufferedData",
    "Dataset",
    "DequeBuffer",
    "as_dataset",
    "create_dataset",
    "load_dataset",
    "offline_data_save_type",
    "write_minari",
]

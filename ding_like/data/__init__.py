"""Replay: one ring buffer of columns, the samplers over it, and datasets of logged transitions."""

from ding_like.data.buffer import BufferedData, DequeBuffer
from ding_like.data.datasets import (
    Dataset,
    as_dataset,
    create_dataset,
    load_dataset,
    offline_data_save_type,
    write_minari,
)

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

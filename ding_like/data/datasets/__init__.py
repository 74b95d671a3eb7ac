"""Logged transitions: reading them from the field's formats, checking them, and writing them."""

from typing import TYPE_CHECKING

from ding_like.lazy import lazy_exports

if TYPE_CHECKING:
    from ding_like.data.datasets.dataset import Dataset, as_dataset
    from ding_like.data.datasets.loading import create_dataset, load_dataset
    from ding_like.data.datasets.writers import offline_data_save_type, write_minari
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = ["Dataset", "as_dataset", "create_dataset", "load_dataset", "offline_data_save_type", "write_minari"]

"""Logged transitions: reading them from the field's formats, checking them, and writing them."""

from ding_like.data.datasets.dataset import Dataset, as_dataset

__all__ = ["Dataset", "as_dataset"]

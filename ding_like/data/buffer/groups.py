"""Drawing the items that share a value, such as those of one episode."""

from collections.abc import Hashable

import numpy as np
from torch import Tensor

from ding_like.data.buffer.meta import MetaTable
from ding_like.data.buffer.ring import Ring


def find_groups(ring: Ring, meta: MetaTable, slots: np.ndarray, key: str) -> list[np.ndarray]:
    """Split `slots` by `meta[key]`, each group from oldest to newest. Rows without the key are in none.

    Collected rows need no meta to know their episode: if none has the key "env", it stands for `env_data_id`.
    """
    slots = slots[np.argsort(ring.ids_of(slots))]
    if spans := [span for span in meta.spans if key in span[2]]:
        ids, labels = ring.ids_of(slots), np.full(len(slots), -1)
        numbers: dict[Hashable, int] = {}
        for start, stop, entries in spans:
            # A tensor hashes by its identity, so equal ones would each be a group.
            label = entries[key]
            value = tuple(np.ravel(label.tolist())) if isinstance(label, np.ndarray | np.generic | Tensor) else (label,)
            labels[slice(*ids.searchsorted([start, stop]))] = numbers.setdefault(value, len(numbers))
        slots, labels = slots[labels >= 0], labels[labels >= 0]
    elif key == "env" and "env_data_id" in ring.columns:
        labels = np.ravel(ring.columns["env_data_id"][slots])
    else:
        return []
    order = np.argsort(labels, kind="stable")
    return np.split(slots[order], np.flatnonzero(np.diff(labels[order])) + 1) if len(slots) else []


def negative_ids(episodes: np.ndarray) -> np.ndarray:
    """Renumber a column of episode ids, in their order, to end at -1. A run counts its own from 0."""
    distinct, ranks = np.unique(episodes, return_inverse=True)
    return (
        (ranks - len(distinct)).reshape(episodes.shape).astype(episodes.dtype if episodes.dtype.kind == "f" else "i8")
    )


def cut_window(group: np.ndarray, length: int, sliced: bool, rng: np.random.Generator) -> np.ndarray:
    """Return `length` successive entries. If `sliced`, they begin at a multiple of it, or else end the group."""
    last = len(group) - length
    start = min(int(rng.integers(len(group))) // length * length, last) if sliced else int(rng.integers(last + 1))
    return group[start : start + length]

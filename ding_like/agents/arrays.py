"""What the agents take from users: arrays, tensors or lists, and seeds from torch's generator."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, DTypeLike
from torch import Tensor

Values = ArrayLike | Tensor
Device = torch.device | str | int | None


def as_array(value: Values, dtype: DTypeLike | None = None) -> np.ndarray:
    return np.asarray(value.numpy(force=True) if isinstance(value, Tensor) else value, dtype)


def floats(value: Values) -> np.ndarray:
    return as_array(value, np.float32)


def checked_rows(
    name: str, value: Values, *shape: int, count: int | None = None, dtype: DTypeLike = np.float32
) -> np.ndarray:
    """Return a copy of finite rows, [count, *shape]. One number a row may come as a column."""
    rows = as_array(value).astype(dtype)
    if not shape and rows.shape[1:] == (1,):
        rows = rows[:, 0]
    if rows.ndim == 0 or rows.shape[1:] != shape or count not in (None, len(rows)):
        expected = ", ".join(map(str, ("B" if count is None else count, *shape)))
        raise ValueError(f"{name} must have shape [{expected}], but has {list(rows.shape)}.")
    if not (finite := np.isfinite(rows)).all():
        raise ValueError(f"Row {np.argwhere(~finite)[0][0]} of {name} holds NaN or inf.")
    return rows


def like(given: Values, result: np.ndarray | Tensor) -> Any:
    """Return `result` as a tensor beside `given` if that is one, and else as an array."""
    if isinstance(given, Tensor):
        return torch.as_tensor(result, device=given.device)
    return result.numpy(force=True) if isinstance(result, Tensor) else result


def new_seed() -> int:
    """Draw from torch's generator, so that `torch.manual_seed` decides everything."""
    return int(torch.randint(2**62, ()))

"""Reading what users pass: sections with key or attribute access, sizes, spaces, and arrays or tensors."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from ding_like.spaces import as_gymnasium_space
from ding_like.utils.errors import ConfigError


class Spaces(NamedTuple):
    """Stands in for an env that only has to supply its spaces."""

    observation_space: Any
    action_space: Any

    @classmethod
    def of(cls, env: Any) -> "Spaces":
        """Return an env's or a dataset's spaces, unless a batch of vectors could not hold their values."""
        if any(getattr(env, name, None) is None for name in cls._fields):
            raise ConfigError(f"env needs an observation_space and an action_space, but is {env!r:.100}.")
        observations, actions = (as_gymnasium_space(getattr(env, name)) for name in cls._fields)
        if not _is_vector(observations) or not (_is_vector(actions) or isinstance(actions, spaces.Discrete)):
            raise ConfigError(
                "The offline agents take observations that are one vector, and actions that are one vector or one "
                f"choice, but the spaces are {observations} and {actions}. Flatten them, or use `ding-like train`."
            )
        return cls(observations, actions)

    @property
    def dims(self) -> tuple[int, int]:
        """The columns of a state and of an action. A choice takes one."""
        return self.observation_space.shape[0], (self.action_space.shape or (1,))[0]


def _is_vector(space: Any) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) == 1


def section(name: str, value: Any) -> dict[str, Any]:
    """Return the entries of a mapping, or the attributes of an object. None has none."""
    if value is None or isinstance(value, Mapping):
        return dict(value or {})
    if isinstance(value, str | list | int | float) or type(value) is tuple:
        raise ConfigError(f"{name} should be a mapping, or an object with attributes, but is {value!r:.100}.")
    entries = getattr(value, "__dict__", None) or {
        key: getattr(value, key) for key in dir(value) if not key.startswith("_") and not callable(getattr(value, key))
    }
    return {key: item for key, item in entries.items() if not key.startswith("_")}


def count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ConfigError(f"{name} should be a whole number of at least {least}, but is {value!r}.")
    return int(value)


def fraction(name: str, value: Any) -> float:
    if not isinstance(value, int | float | np.number) or not 0 <= float(value) <= 1:
        raise ConfigError(f"{name} should be a number from 0 to 1, but is {value!r}.")
    return float(value)


def sizes(name: str, value: Any, usual_count: int) -> tuple[list[int], int]:
    """Return the hidden widths and the number of networks of `[widths]` or `[widths, count]`."""
    if not (_is_list(value) and len(value) in (1, 2) and _is_list(value[0])):
        raise ConfigError(f"{name} should be [widths] or [widths, count], such as [[256, 256], 2], but is {value!r}.")
    widths = [count(f"Each width in {name}", width) for width in value[0]]
    return widths, count(f"The count in {name}", value[1]) if len(value) == 2 else usual_count


def _is_list(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str)


def as_device(device: Any) -> torch.device:
    chosen = torch.device("cpu" if device is None else device)
    if chosen.type == "cuda" and not torch.cuda.is_available():
        raise ConfigError(f"device is {device!r}, but torch finds no GPU. Leave it out to use the CPU.")
    return chosen


def unrounded(value: Any) -> np.ndarray:
    return np.asarray(value.numpy(force=True) if isinstance(value, Tensor) else value)


def floats(value: Any) -> np.ndarray:
    return np.asarray(value.numpy(force=True) if isinstance(value, Tensor) else value, np.float32)


def vectors(name: str, value: Any, width: int) -> np.ndarray:
    """Return a copy of finite rows [B, width]."""
    rows = np.array(floats(value))
    if rows.ndim != 2 or rows.shape[1] != width:
        raise ValueError(f"{name} must have shape [B, {width}], but has {list(rows.shape)}.")
    if not np.isfinite(rows).all():
        raise ValueError(f"Row {np.isfinite(rows).all(1).argmin()} of {name} holds NaN or inf.")
    return rows


def like(given: Any, result: Any) -> Any:
    """Return `result` as a tensor beside `given` if that is one, and else as an array."""
    if isinstance(given, Tensor):
        return torch.as_tensor(result, device=given.device)
    return result.numpy(force=True) if isinstance(result, Tensor) else result


def new_seed() -> int:
    """Draw from torch's generator, so that `torch.manual_seed` decides everything."""
    return int(torch.randint(2**62, ()))

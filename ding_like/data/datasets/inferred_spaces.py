"""The spaces of data that declares none: from the settings, or else from the values."""

import itertools
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from ding_like.config.schema.data import DataConfig
from ding_like.data.datasets.source import Source, spans
from ding_like.utils.errors import ConfigError, DataError
from ding_like.utils.tree import ArrayTree

MOST_GUESSED_CHOICES = 32
"""Whole numbers in a file that has no types for them are taken as amounts beyond this many."""
MOST_CHOICES = 1 << 16
_LARGEST = float(np.finfo(np.float32).max)


def value_range(*columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the lowest and the highest value of each entry of a row."""
    low = high = columns[0][0]
    for column in columns:
        for span in spans(len(column), column[0].nbytes):
            low, high = np.minimum(low, column[span].min(0)), np.maximum(high, column[span].max(0))
    return low, high


def observation_space_of(obs: ArrayTree, next_obs: Any) -> Space:
    """`next_obs` has the same form."""
    if isinstance(obs, dict):
        return spaces.Dict({key: observation_space_of(obs[key], next_obs[key]) for key in obs})
    if obs.dtype == np.uint8:
        return spaces.Box(0, 255, obs.shape[1:], np.uint8)
    if obs.ndim == 1:
        low, high = value_range(obs, next_obs)
        if low >= 0 and high < MOST_CHOICES:
            return spaces.Discrete(int(high) + 1)
    return spaces.Box(-np.inf, np.inf, obs.shape[1:], obs.dtype)


def action_space_of(action: np.ndarray, source: Source, settings: DataConfig) -> Space:
    """Return the space for staged actions, which are [N, A] unless the source declares a Discrete."""
    declared: Any = source.action_space
    has_bounds = settings.action_low is not None or settings.action_high is not None
    if declared is not None:
        kind = "continuous" if isinstance(declared, spaces.Box) else "discrete"
        if settings.action_type not in ("auto", kind) or (has_bounds and kind == "discrete"):
            raise ConfigError(
                f"The data declares the action space {declared}. "
                "Leave out data.action_type, data.action_low and data.action_high."
            )
        if kind == "discrete":
            return declared
    seen = value_range(action)
    if source.action_range is not None:
        if any(bound.shape != seen[0].shape or not np.isfinite(bound).all() for bound in source.action_range):
            raise DataError("The stored range of actions does not fit them. Write the file again.")
        seen = np.minimum(seen[0], source.action_range[0]), np.maximum(seen[1], source.action_range[1])
    if declared is None and _is_discrete(action, seen, source, settings):
        return _choices(action, seen, source, settings)
    box = declared if declared is not None and not has_bounds else _box(seen, source, settings)
    if (seen[0] < box.low.ravel().astype(np.float32)).any() or (seen[1] > box.high.ravel().astype(np.float32)).any():
        source.warnings.append(
            f"Actions reach from {_shown(seen[0])} to {_shown(seen[1])}, beyond their bounds of {_shown(box.low)} to "
            f"{_shown(box.high)}. If the env did not clip them, set data.action_low and data.action_high."
        )
    return box


def _first_fraction(action: np.ndarray) -> tuple[int, int] | None:
    for span in spans(len(action), action[0].nbytes):
        if len(found := np.argwhere(action[span] % 1 != 0)):
            return span.start + int(found[0, 0]), int(found[0, 1])
    return None


def _is_discrete(action: np.ndarray, seen: tuple[np.ndarray, np.ndarray], source: Source, settings: DataConfig) -> bool:
    kind = source.action_type if settings.action_type == "auto" else settings.action_type
    if kind == "discrete" and (fraction := _first_fraction(action)):
        raise DataError(
            f"The action at {source.cell('action', fraction[0], fraction[1:])} is {action[fraction]:g}, but discrete "
            "actions are whole numbers. Correct it, or set data.action_type=continuous."
        )
    if kind != "unknown":
        return kind == "discrete" or (kind == "as_stored" and action.dtype.kind == "i")
    if action.dtype.kind == "i" and action.shape[1] == 1:
        return True
    if _first_fraction(action):
        return False
    low, high = float(seen[0].min()), float(seen[1].max())
    discrete = action.shape[1] == 1 and low < high and max(high, 0) - min(low, 0) < MOST_GUESSED_CHOICES
    taken, other = ("discrete", "continuous") if discrete else ("continuous", "discrete")
    source.warnings.append(
        f"The actions are all whole numbers, and are taken as {taken}. If they are not, set data.action_type={other}."
    )
    return discrete


def given_bounds(settings: DataConfig, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the bounds of the settings, with `low` or `high` for one that is left out."""
    bounds = []
    for name, default in (("action_low", low), ("action_high", high)):
        given = getattr(settings, name)
        if given is not None and np.size(given) not in (1, default.size):
            raise ConfigError(
                f"data.{name} has {np.size(given)} entries, but an action has {default.size}. Give one, or as many."
            )
        bounds.append(np.broadcast_to(default.ravel() if given is None else given, default.size).astype(np.float64))
    return bounds[0], bounds[1]


def _choices(action: np.ndarray, seen: tuple[np.ndarray, np.ndarray], source: Source, settings: DataConfig) -> Space:
    low, high = given_bounds(settings, np.minimum(seen[0], 0), seen[1])
    if (low % 1).any() or (high % 1).any():
        raise ConfigError(
            "The actions are discrete, so data.action_low and data.action_high should be whole numbers. "
            "Round them, or set data.action_type=continuous."
        )
    for span in spans(len(action), action[0].nbytes):
        if len(found := np.argwhere((action[span] < low) | (action[span] > high))):
            row, entry = span.start + int(found[0, 0]), int(found[0, 1])
            raise DataError(
                f"The action at {source.cell('action', row, (entry,))} is {action[row, entry]:g}, outside "
                f"{_shown(low)} to {_shown(high)}. Correct it, or data.action_low and data.action_high."
            )
    if (high - low >= MOST_CHOICES).any() or (np.abs(low) > 2**31).any():
        raise DataError(
            f"Discrete actions from {_shown(low)} to {_shown(high)} are too many choices. "
            "Number them from 0, or set data.action_type=continuous."
        )
    if settings.action_high is None:
        _note_guess(source, f"to be {_shown(low)} to {_shown(high)}", "if there are others")
    start, count = low.astype(np.int64), (high - low + 1).astype(np.int64)
    if len(count) == 1:
        return spaces.Discrete(int(count[0]), start=int(start[0]))
    return spaces.MultiDiscrete(count, start=start)


def _box(seen: tuple[np.ndarray, np.ndarray], source: Source, settings: DataConfig) -> spaces.Box:
    declared: Any = source.action_space
    if declared is None:
        low, high = seen
        if source.action_range is None or settings.reader_version == 1:  # A stored guess is rounded already.
            low, high = np.array([_rounded_out(*ends, settings) for ends in zip(*seen, strict=True)]).T
        margin = np.where(low < high, 0, np.maximum(np.abs(low), 1))  # A constant entry needs some room too.
        low, high = given_bounds(settings, (low - margin).clip(-_LARGEST), (high + margin).clip(None, _LARGEST))
    else:
        low, high = given_bounds(settings, declared.low, declared.high)
    shape = low.shape if declared is None else declared.shape
    low, high = low.astype(np.float32).reshape(shape), high.astype(np.float32).reshape(shape)
    if (low >= high).any():
        raise ConfigError(
            f"The actions would be bounded by {_shown(low)} and {_shown(high)}, which is an empty range. "
            "Set both data.action_low and data.action_high."
        )
    if declared is None and (settings.action_low is None or settings.action_high is None):
        _note_guess(source, f"from its range: {_shown(low)} to {_shown(high)}", "to the true ones")
    return spaces.Box(low, high)


def _note_guess(source: Source, guess: str, advice: str) -> None:
    source.action_warning = (
        f"The data does not say which actions are possible, so they are taken {guess}. "
        f"Set data.action_low and data.action_high {advice}."
    )
    source.warnings.append(source.action_warning)


def _rounded_out(low: np.generic, high: np.generic, settings: DataConfig) -> tuple[float, float]:
    """Round a range outward to two significant digits, or to as many as keep it within twice its width."""
    ends = Decimal(str(low)), Decimal(str(high))  # Through text, the float32 nearest to 0.4 does not become 0.41.
    for digits in itertools.count(2):
        below, above = Context(digits, ROUND_FLOOR).plus(ends[0]), Context(digits, ROUND_CEILING).plus(ends[1])
        if low == high or above - below <= 2 * (ends[1] - ends[0]) or settings.reader_version == 1:
            break
    return float(below), float(above)


def _shown(values: np.ndarray) -> str:
    numbers = [f"{value:g}" for value in values.ravel()]
    return numbers[0] if len(set(numbers)) == 1 else f"[{', '.join(numbers[:8])}{', ...' if len(numbers) > 8 else ''}]"

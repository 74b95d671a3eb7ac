"""Reads entries of `info` at each step, for the batch's columns and the episodes' measures."""

import logging
import math
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from ding_like.config.schema.measures import Reduction
from ding_like.envs.core.checks import to_numpy
from ding_like.envs.core.measures import column_of, entry_of, keys_in
from ding_like.envs.core.tally import Tally
from ding_like.envs.faults import LARGEST_REWARD, Fault, NonFiniteError
from ding_like.envs.single.returns import Info
from ding_like.utils.errors import did_you_mean
from ding_like.utils.state import State

Shapes = Mapping[str, tuple[int, ...]]
"""By key of `info`, the shape of one env's entry."""
_NUMBERS = (float, int, np.floating, np.integer, np.bool_)


class Meter:
    """A manager writes the infos of a step, and then takes its columns.

    An entry that is missing, None or NaN was not given at that step. A measure skips it, and its column holds 0.
    The column of an entry that is not measured holds NaN there, so that the `info` can be put together again.

    Args:
        reductions: The entries that are measured over episodes.
        columns: The entries that become columns.
        is_under_way: For each row, whether its episode has steps that this meter has not seen.
        rows_per_env: A game has a row for each seat.
    """

    def __init__(
        self, reductions: Mapping[str, Reduction], columns: Shapes, is_under_way: np.ndarray, rows_per_env: int = 1
    ) -> None:
        self.shapes = {**columns, **dict.fromkeys(reductions, ())}
        self.columns = {key: column_of(key) for key in columns}
        self.outer_keys = tuple({*self.shapes, *(key.partition("/")[0] for key in self.shapes)})
        """The keys of `info` that it looks at."""
        self._rows, self._rows_per_env = len(is_under_way), rows_per_env
        self._values = {key: np.full((self._rows, *shape), np.nan) for key, shape in self.shapes.items()}
        self._tallies = {key: Tally(reduction, is_under_way) for key, reduction in reductions.items()}
        self._unseen = set(reductions)

    def write(self, row: int, info: Info | None) -> None:
        """Take one env's `info`."""
        for key, values in self._values.items():
            value = entry_of(info, key) if info else None
            if isinstance(value, _NUMBERS) and -LARGEST_REWARD <= float(value) <= LARGEST_REWARD:
                values[row] = value
            elif value is not None:
                values[row] = _checked(key, value, self.shapes[key], row // self._rows_per_env)

    def write_column(self, key: str, column: object, given: np.ndarray | bool = True) -> None:
        """Take an entry of all envs, [N, ...], in the rows that have `given` it."""
        values, array = self._values[key], to_numpy(column)
        if array.ndim == 0 or len(array) != self._rows:
            raise Fault(f"returned an invalid info['{key}']: it has shape {array.shape}. Give a row for each env.")
        if array.shape == values.shape and array.dtype.kind in "biuf" and not _is_too_large(array):
            values[given] = array[given]
            return
        for row in np.flatnonzero(np.broadcast_to(given, self._rows)).tolist():
            self.write(row, {key: array[row]})

    def write_columns(self, columns: Info) -> None:
        for key in self.shapes:
            if (column := entry_of(columns, key)) is not None:
                self.write_column(key, column)

    def take(self, active: np.ndarray | None, infos: Mapping[int, Info] | None = None) -> dict[str, np.ndarray]:
        """Count `infos` and what was written as a step of the `active` rows. Return its columns, float32 [N, ...]."""
        for row, info in infos.items() if infos else ():
            self.write(row, info)
        extras = {}
        for key, values in self._values.items():
            if active is not None:
                values[~active] = np.nan
            given = values == values
            is_complete = 0 not in given.tobytes()  # The usual case, which is quicker without masks.
            if tally := self._tallies.get(key):
                tally.add(values, given, is_complete)
            if key in self._unseen and given.any():
                self._unseen.remove(key)
            if key in self.columns:
                extras[self.columns[key]] = column = values.astype(np.float32)
                if tally and not is_complete:
                    column[~given] = 0
            values.fill(np.nan)
        return extras

    def take_many(
        self, infos: Info, time: np.ndarray, env: np.ndarray
    ) -> tuple[dict[str, np.ndarray], list[dict[str, float]]]:
        """Count T steps of entries [T, N]. Return their columns, and the measures of the episodes that ended."""
        extras, ended = {}, [dict[str, float]() for _ in env]
        for key in self._values:
            values = to_numpy(entry_of(infos, key))
            if values.ndim != 2 or _is_too_large(values):
                for step in values:  # Says what is wrong, if anything is.
                    self.write_column(key, step)
                self._values[key].fill(np.nan)
            values = values.reshape(len(values), self._rows).astype(np.float64)
            if key in self.columns:
                extras[self.columns[key]] = np.where(values == values, values, 0).astype(np.float32)
            if key in self._tallies:
                for measures, result in zip(ended, self._tallies[key].add_many(values, time, env), strict=True):
                    measures[key] = result
        self._unseen.clear()
        return extras, ended

    def finish(self, row: int, info: Info) -> dict[str, float]:
        """Return the measures of the episode that has ended with `info`, and begin the next."""
        while self._unseen:  # This is no error, as the entry may be of a rare event.
            self._unseen.remove(key := min(self._unseen))
            logging.getLogger("ding_like").warning(
                "env.info_keys has '%s', but a whole episode passed without that key in info.%s",
                *(key, did_you_mean(key, keys_in(info))),
            )
        return {key: tally.finish(row) for key, tally in self._tallies.items()}

    def clear(self, envs: list[int]) -> None:
        """Forget the episodes of these envs, and what a step that failed has written."""
        rows = [env * self._rows_per_env + seat for env in envs for seat in range(self._rows_per_env)]
        for tally in self._tallies.values():
            tally.clear(rows)
        for values in self._values.values():
            values[rows] = np.nan

    def state_dict(self) -> State:
        tallies = {key: tally.state_dict() for key, tally in self._tallies.items()}
        return {"tallies": tallies, "unseen": sorted(self._unseen)}

    def load_state_dict(self, state: State) -> None:
        """Go on with the measures that were counted in the same way."""
        for key, saved in state["tallies"].items():
            if key in self._tallies and saved["reduction"] == self._tallies[key].reduction:
                self._tallies[key].load_state_dict(saved)
                if key not in state["unseen"]:
                    self._unseen.discard(key)


def _is_too_large(array: np.ndarray) -> bool:
    return array.dtype.kind == "f" and bool((abs(array) > np.float32(LARGEST_REWARD)).any())


def _checked(key: str, value: object, shape: tuple[int, ...], env: int) -> np.ndarray:
    array = np.array(None)
    with suppress(ValueError):  # It is ragged.
        array = to_numpy(value)
    if array.dtype.kind not in "biuf" or array.size != math.prod(shape):
        wanted = f"an array of shape {shape}" if shape else "one number"
        inner = next(keys_in({key: value}), key)
        hint = f" Name an entry inside it, such as {inner}." if inner != key else ""
        raise Fault(f"returned an invalid info['{key}']: {value!r:.80} is not {wanted}.{hint}", env)
    if _is_too_large(array):
        problem = f"{value} is not a finite float32. Give NaN or None where there is no value."
        raise Fault(f"returned an invalid info['{key}']: {problem}", env, NonFiniteError)
    return array.reshape(shape)

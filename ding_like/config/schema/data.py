"""The config's `data` section: where a dataset is, and what its file cannot say for itself."""

import os
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ding_like.config.schema import BelowOne, Count, Number, Positive, Section

_LARGEST_BOUND = float(np.finfo(np.float32).max)


def _as_text(path: object) -> object:
    return os.fspath(path) if isinstance(path, os.PathLike) else path


def _as_names(value: object) -> object:
    """YAML reads a header such as 2024 as a number."""
    names = value if isinstance(value, list | tuple) else [value]
    return [str(name) if type(name) is int else name for name in names]


def _check_delimiter(delimiter: str) -> str:
    delimiter = "\t" if delimiter.lower() in ("tab", "\\t") else delimiter
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter.isalnum() or delimiter in '"\r\n\0':
        raise ValueError("Input should be one character of punctuation, a space, or the word tab")
    return delimiter


Names = Annotated[list[str], BeforeValidator(_as_names)]
Bound = Number | Annotated[list[Number], Field(min_length=1)]


class ColumnsConfig(Section):
    """The headers of a CSV or Parquet log, as names or glob patterns, in any letter case.

    A key that is left out takes the usual headers, such as obs_0 or reward. `[]` says that there is no such column.
    """

    obs: Names | None = None
    """The observation before the action, in the order in which the policy will be given it."""
    action: Names | None = None
    """The action, in the env's own units."""
    reward: Names | None = None
    """The reward for the row's action."""
    next_obs: Names | None = None
    """The observation after the action. Without it, that of the episode's next row."""
    episode: Names | None = None
    """A number or name that the rows of an episode share. Episodes may then be interleaved."""
    step: Names | None = None
    """A step count or time, which orders the rows of an episode and shows where some are missing."""
    terminated: Names | None = None
    """True where the task itself ended, so that nothing follows."""
    truncated: Names | None = None
    """True where a time limit or the like cut the episode short."""
    done: Names | None = None
    """True where the episode ended, for either reason."""


class DataConfig(Section):
    path: Annotated[str, BeforeValidator(_as_text)] | None = None
    """A file, a Minari dataset's folder, or its id."""
    columns: ColumnsConfig = ColumnsConfig()
    """Which columns of a CSV or Parquet log hold what."""
    episode_end: Literal["auto", "terminated", "truncated"] = "auto"
    """What an episode's end means where the file does not say, or pays on rows that would be left out. Only
    `truncated` ends bootstrap."""
    max_episode_steps: Count | None = None
    """The time limit, in steps, under which the data was logged. Unexplained ends at this length are truncated."""
    max_gap: Positive | None = None
    """The longest rise of `columns.step` that is still one step, in seconds for times. A longer one splits the
    episode. If left out, it follows from the usual rise and its jitter."""
    round_to_float32: bool = False
    """Accept readings so large that float32 erases their changes from row to row, such as a Unix time."""
    action_units: Literal["auto", "env", "unit"] = "auto"
    """Whether actions are in the env's units, or on the policy's scale, [-1, 1], where the file does not say."""
    action_type: Literal["auto", "discrete", "continuous"] = "auto"
    """Whether actions that are whole numbers are choices or amounts."""
    action_low: Bound | None = None
    """The lowest action that is allowed: one number, or one for each entry. From the data if left out."""
    action_high: Bound | None = None
    """The highest action that is allowed, in the same form."""
    delimiter: Annotated[str, AfterValidator(_check_delimiter)] | None = None
    """What separates the cells of a CSV. Comma, semicolon, tab and | are recognised."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of a CSV whose numbers do not show it."""
    time_format: str | None = None
    """How `columns.step` spells its times, in strptime's codes, if the dates do not show it: `%d/%m/%Y %H:%M`."""
    memory_map: bool | None = None
    """Keep the columns in temporary files. If left out, for data beyond an eighth of the machine's memory."""
    reader_version: Literal[1, 2] = 2
    """The rules that read the data. A resume sets 1 for a run that began under those, if 2 would read it otherwise."""
    holdout: BelowOne = 0.0
    """The share of whole episodes that is kept out of training."""

    @model_validator(mode="after")
    def _has_sound_bounds(self) -> Self:
        bounds = [np.ravel(bound) for bound in (self.action_low, self.action_high) if bound is not None]
        if any((np.abs(bound) > _LARGEST_BOUND).any() for bound in bounds):
            raise ValueError("action_low and action_high should fit float32. Bring them nearer to zero")
        if len(bounds) == 2:
            low, high = bounds
            if len(low) != len(high) and min(len(low), len(high)) > 1:
                raise ValueError(f"action_low has {len(low)} entries, but action_high {len(high)}. Give as many")
            if (low >= high).any():
                raise ValueError("action_low is not below action_high. Lower it")
        return self

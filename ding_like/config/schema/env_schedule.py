"""`env.schedule`: settings of the training envs that change as a run goes on."""

import itertools
import math
from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, PlainSerializer, StrictInt, model_validator

from ding_like.config.schema.fields import Count, Number, Section, Whole

MOST_CHANGES = 1000
"""How often a curve moves over its `decay`. Each change is sent to every env, logged, and kept for a replay."""


def share_left(kind: str, elapsed: float) -> float:
    """Return what is left of the way from `start` to `end`, after `elapsed` times the schedule's `decay`."""
    left = math.exp(-elapsed) if kind == "exp" else max(0.0, 1 - elapsed)
    return 0.5 - 0.5 * math.cos(math.pi * left) if kind == "cosine" else left


def _as_pairs(stages: object) -> object:
    return list(stages.items()) if isinstance(stages, Mapping) else stages


def _plain(stages: list[tuple[int, JsonValue]]) -> list[list[JsonValue]]:
    return [list(stage) for stage in stages]  # A saved config would tag each tuple.


_Stages = Annotated[
    list[tuple[Whole, JsonValue]],
    BeforeValidator(_as_pairs),
    Field(min_length=1),
    AfterValidator(_plain),
    PlainSerializer(_plain),
]


class EnvSchedule(Section):
    """A curve from `start` to `end`, or else `stages`."""

    type: Literal["linear", "cosine", "exp"] = "linear"
    """`linear` and `cosine` reach `end` at `decay`; `exp` has `decay` as its time constant."""
    start: StrictInt | Number | None = None
    """The first value."""
    end: StrictInt | Number | None = None
    """The last value."""
    decay: Count | None = None
    """In env steps. The run's budget if left out."""
    whole: bool | None = None
    """Round to whole numbers."""
    stages: _Stages | None = None
    """Pairs of an env step and the value from then on, in place of a curve. Before the first, the env keeps its own."""

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if self.stages is None:
            if self.start is None or self.end is None:
                raise ValueError("it needs `start` and `end`, or `stages` such as [[0, easy], [50000, hard]]")
        elif (self.type, self.start, self.end, self.decay, self.whole) != ("linear", None, None, None, None):
            raise ValueError("it has both `stages` and the keys of a curve. Keep one kind")
        elif any(first[0] >= second[0] for first, second in itertools.pairwise(self.stages)):
            raise ValueError("the env steps of its stages do not rise. Put them in order")
        return self

    def has_begun(self, env_step: int) -> bool:
        return self.stages is None or env_step >= self.stages[0][0]

    def at(self, env_step: int, max_env_step: int | None = None) -> object:
        """Return the value, once the schedule `has_begun`."""
        if self.stages is not None:
            return next(value for step, value in reversed(self.stages) if step <= env_step)
        span = self.decay or max_env_step
        assert span is not None and self.start is not None and self.end is not None
        if env_step < span or self.type == "exp":
            env_step -= env_step % max(1, span // MOST_CHANGES)
        left = share_left(self.type, env_step / span)
        value = self.start * left + self.end * (1 - left)
        return math.floor(value + 0.5) if self.whole else float(value)


def _by_dotted_name(entries: object) -> object:
    """An override such as `battery.capacity.end=4` arrives nested. An entry of null is one that was taken out."""
    if not isinstance(entries, Mapping):
        return entries
    found: dict[object, object] = {}
    for name, entry in entries.items():
        is_nested = isinstance(entry, Mapping) and entry and entry.keys().isdisjoint(EnvSchedule.model_fields)
        if is_nested and all(isinstance(each, Mapping | None) for each in entry.values()):
            rest = {key: each for key, each in entries.items() if key != name}
            for part, each in entry.items():
                key = f"{name}.{part}"
                rest[key] = {**rest[key], **each} if each and isinstance(rest.get(key), Mapping) else each
            return _by_dotted_name(rest)
        if entry is not None:
            found[name] = entry
    return found


EnvSchedules = Annotated[dict[str, EnvSchedule], BeforeValidator(_by_dotted_name)]

"""The settings that a sweep varies: a file of config keys, each with a list of choices or a range."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from pydantic import ValidationError, model_validator

from ding_like.config.files.readers import NoKeysError, read_file
from ding_like.config.files.saving import override_text
from ding_like.config.problems import Problems, show
from ding_like.config.schema import Number, Positive, Section
from ding_like.config.tree import Key, dotted
from ding_like.tools.experiments.records import Settings
from ding_like.utils.errors import ConfigError

if TYPE_CHECKING:
    from optuna import Trial

_FORMS = "Give a list of choices, as in [32, 64], or a range, as in {low: 1e-4, high: 1e-2, log: true}."
_FIXED = ("seed", "exp_name", "version", "runtime.resume")
_FOREIGN = {"min", "max", "values", "choices", "distribution"}


class _RangeForm(Section):
    low: Number
    high: Number
    log: bool = False
    step: Positive | None = None

    @model_validator(mode="after")
    def _can_be_sampled(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low is not below high")
        if self.log and self.low <= 0:
            raise ValueError("with log, low must be above 0")
        if self.log and self.step:
            raise ValueError("log and step do not combine")
        steps = (self.high - self.low) / (self.step or 1)
        if not math.isfinite(steps) or (self.step and not math.isclose(steps, round(steps))):
            raise ValueError("high is not a whole number of steps above low")
        return self


class Range(NamedTuple):
    low: float
    high: float
    log: bool
    step: float | None
    whole: bool


Space = dict[str, Range | list[str]]
"""By dotted key. A choice is the text of an override's value, as Optuna stores no lists or sections."""


def read_space(path: Path) -> Space:
    if path.suffix.lower() == ".py":
        raise ConfigError(f"A search space is a .yaml, .json or .toml file, not {path}.")
    try:
        tree = read_file(path)[0]
    except NoKeysError:  # Its words describe a config.
        raise ConfigError(f"{path} should hold config keys, such as policy.learn.batch_size. {_FORMS}") from None
    space: Space = {}
    problems = Problems()
    for key, given in _entries(tree, ()):
        with problems.gather(f"{path}: "):
            if "=" in key or not all(key.split(".")):
                raise ConfigError(f"{show(key)} is not a config key, such as policy.learn.batch_size.")
            if key in _FIXED:
                raise ConfigError(f"{key} cannot be searched. Remove it, or set it on the command line.")
            if key in space:
                raise ConfigError(f"{key} is given twice. Keep one.")
            space[key] = _range(key, given) if isinstance(given, dict) and given else _choices(key, given)
    problems.raise_any()
    return space


def _entries(tree: Mapping[Any, Any], where: Key) -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if isinstance(value, dict) and value and not _is_range(value):
            yield from _entries(value, (*where, name))
        else:
            yield dotted((*where, name)), value


def _is_range(value: Mapping[Any, Any]) -> bool:
    """A section may have a key called `low` too, but then its value is a list or a range."""
    has_end = any(not isinstance(value.get(end, []), list | dict) for end in ("low", "high"))
    return has_end or value.keys() <= _FOREIGN


def _choices(key: str, given: object) -> list[str]:
    if not isinstance(given, list) or not given:
        raise ConfigError(f"{key} is {show(given)}. {_FORMS} A fixed value goes on the command line.")
    try:
        choices = [override_text(choice, allow_nan=False) for choice in given]
    except ValueError:
        raise ConfigError(f"{key} has a choice that is not finite. Use a large number, or null.") from None
    if len(set(choices)) < len(choices):
        raise ConfigError(f"{key} has a choice twice, in {show(given)}. Keep one; decimals take a point, as in 0.5.")
    return choices


def _range(key: str, given: dict[Any, Any]) -> Range:
    if unknown := [name for name in given if name not in _RangeForm.model_fields]:
        raise ConfigError(f"{key} has {show(unknown[0])}, but a range takes only low, high, log and step. {_FORMS}")
    try:
        form = _RangeForm.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        problem = first["msg"].removeprefix("Value error, ")
        raise ConfigError(f"{dotted((key, *first['loc'][:1]))}: {problem}. {_FORMS}") from None
    whole = all(type(given[name]) is int for name in ("low", "high", "step") if given.get(name) is not None)
    return Range(form.low, form.high, form.log, form.step, whole)


def overrides_of(point: Mapping[str, Any]) -> list[str]:
    return [f"{key}={value}" for key, value in point.items()]


def fit_space(space: Space, settings_with: Callable[[Sequence[str]], Settings], origin: Path) -> Space:
    """Try every choice, and both ends of every range, on the config. Its types decide which ranges are whole."""
    tried = {key: _ends(each) if isinstance(each, Range) else each for key, each in space.items()}
    first = {key: values[0] for key, values in tried.items()}
    problems, fitted = Problems(), dict(space)
    with problems.gather(f"{origin}: "):
        at_first = settings_with(overrides_of(first))
    problems.raise_any()
    for key, values in tried.items():
        for value in values[1:]:
            with problems.gather(f"{origin}, with {key}={value}: "):
                if settings_with(overrides_of(first | {key: value})) == at_first:
                    raise ConfigError(f"the run is the same as with {values[0]}. Remove one, or the key.")
        if isinstance(each := space[key], Range):
            # The schema turns 0 into 0.0 for a weight, and 1e3 into 1000 for a count. Elsewhere the spelling decides.
            with problems.gather(f"{origin}: "):
                whole = type(at_first[key]) is int if key in at_first else each.whole
                if whole and not float(each.step or 1).is_integer():
                    raise ConfigError(f"{key} takes whole numbers, so its step must be one.")
                fitted[key] = each._replace(whole=whole)
    problems.raise_any()
    return fitted


def _ends(span: Range) -> list[Any]:
    return [int(end) if span.whole else end for end in (span.low, span.high)]


def grid_of(space: Space, most: int) -> list[list[Any]] | None:
    """Return every value of each key, if there are at most so many combinations."""
    grid: list[list[Any]] = []
    for each in space.values():
        if isinstance(each, Range):
            step = each.step or (1 if each.whole else 0)
            if not step or (count := round((each.high - each.low) / step)) >= most:
                return None
            values = [each.low + number * step for number in range(count)] + [each.high]
            grid.append([round(value) if each.whole else float(f"{value:.12g}") for value in values])
        else:
            grid.append(list(each))
    return grid if math.prod(map(len, grid)) <= most else None


def suggest(space: Space, trial: "Trial") -> dict[str, Any]:
    """Return an Optuna trial's values. A trial that already has one keeps it."""
    point: dict[str, Any] = {}
    for key, each in space.items():
        if not isinstance(each, Range):
            point[key] = trial.suggest_categorical(key, each)
        elif each.whole:
            point[key] = trial.suggest_int(key, int(each.low), int(each.high), step=int(each.step or 1), log=each.log)
        else:
            point[key] = float(f"{trial.suggest_float(key, each.low, each.high, step=each.step, log=each.log):.12g}")
    return point

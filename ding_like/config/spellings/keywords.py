"""From keywords, such as `gamma=0.9`, to the settings that they stand for."""

from collections.abc import Iterable, Mapping
from typing import Any

from ding_like.config.files.overrides import Overrides, PythonOverride, listed, override_key, parse_overrides
from ding_like.config.keys import SchemaKeys
from ding_like.config.problems import Problems, show
from ding_like.config.spellings.table import ROWS, UNSUPPORTED, Keyword
from ding_like.config.spellings.translation import Translation
from ding_like.config.tree import key_of
from ding_like.utils.errors import ConfigError, did_you_mean

GROUP = "policy_kwargs"
"""Stable-Baselines3 keeps the network's keywords in this one."""
_NAMES = {GROUP, *(row.name for row in ROWS), *UNSUPPORTED}
_TOP_LEVEL = {"policy", *(row.name for row in ROWS if row.name == row.home)}


def overrides_from_keywords(
    algorithm: str, keywords: Mapping[str, object], overrides: Overrides | None = None
) -> dict[str, Any]:
    """Return a constructor's keywords and overrides as one dict of overrides, or refuse a name that is no keyword.

    Loading a config translates the keywords among its overrides, as their meaning depends on its other settings.
    """
    merged = dict(overrides) if isinstance(overrides, Mapping) else parse_overrides(overrides or (), SchemaKeys().text)
    problems = Problems()
    for name, value in keywords.items():
        with problems.gather():
            if name not in _NAMES or name == "policy":
                _refuse(name, value, algorithm, {row.name for row in ROWS})
            elif name in merged:
                raise ConfigError(f"{name} is given both as a keyword and in overrides. Keep one.")
            elif value is not None or name not in _TOP_LEVEL:
                merged[name] = value
    problems.raise_any()
    return merged


def split_keywords(overrides: Overrides) -> tuple[list[str], list[str]]:
    """Return the overrides that are keywords, and those that name a setting by its own key."""
    keywords, plain = list[str](), list[str]()
    for each in listed(overrides):
        name = key_of(override_key(each))[0].strip() if isinstance(each, str) else None
        (keywords if name in _NAMES and name not in _TOP_LEVEL else plain).append(each)
    return keywords, plain


def translate_keywords(
    keywords: Iterable[str], algorithm: str, table: Mapping[str, Keyword], to: Translation
) -> list[PythonOverride]:
    """Return the overrides that `keywords` stand for. `table` has those that the algorithm takes."""
    given, problems = _ungrouped(parse_overrides(keywords, ())), Problems()
    to.keywords = given
    for name in (name for name in given if name not in table):
        with problems.gather():
            _refuse(name, given[name], algorithm, table)
    for name, row in table.items():
        if name not in given or (given[name] is None and not row.takes_none) or _is_empty(given[name], row):
            continue
        to.keyword = name
        with problems.gather():
            if row.convert is None:
                to.set(row.home, given[name])
            else:
                row.convert(to, given[name])
    problems.raise_any()
    return [PythonOverride(key, value) for key, value in to.made.items()]


def _is_empty(value: object, row: Keyword) -> bool:
    """As an override, `{}` would empty the section."""
    return isinstance(value, dict) and not value and row.name.endswith("kwargs")


def _ungrouped(given: dict[str, Any]) -> dict[str, Any]:
    group = given.pop(GROUP, None) or {}
    if not isinstance(group, dict):
        raise ConfigError(f"{GROUP} should be a dict, such as dict(net_arch=[64, 64]), but is {show(group)}.")
    if twice := sorted(group.keys() & given.keys()):
        raise ConfigError(f"{twice[0]} is given both by itself and in {GROUP}. Keep one.")
    return given | group


def _refuse(name: str, value: object, algorithm: str, known: Iterable[str]) -> None:
    """Raise, unless the value of a keyword that the algorithm lacks asks for what it does anyway."""
    if name in UNSUPPORTED:
        advice, harmless = UNSUPPORTED[name]
        if value is not None and not (isinstance(value, int | float | str) and value in harmless):
            raise ConfigError(f"{algorithm} does not take {name}={show(value)}. {advice}")
    elif name in _NAMES:
        if value is not None:
            raise ConfigError(f"{name} does not apply to {algorithm} with this model. Leave it out.")
    else:
        hint = did_you_mean(name, known) or " Give any other setting in overrides, by its key in the config."
        raise ConfigError(f"{algorithm} has no keyword {show(name)}.{hint}")

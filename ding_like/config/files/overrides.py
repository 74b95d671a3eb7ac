"""Settings given as `a.b.c=value`, as on the command line."""

from collections.abc import Container, Iterable
from typing import Any

from ding_like.config.files.yaml_text import TUPLE_TAG, parse_scalar, parse_yaml
from ding_like.config.limits import MAX_BYTES, MAX_DEPTH, TOO_DEEP, TOO_LARGE
from ding_like.config.problems import Problems, show
from ding_like.config.tree import Key, dotted, lookup, put
from ding_like.utils.errors import ConfigError


def parse_overrides(overrides: Iterable[str], text_keys: Container[Key]) -> dict[str, Any]:
    """Return overrides as one tree. Values are read as YAML, but a setting among `text_keys` stays as it was typed."""
    tree: dict[str, Any] = {}
    problems = Problems()
    for override in overrides:
        with problems.gather():
            key, value = _parse(override, text_keys)
            for part in reversed(key):
                value = {part: value}
            _add(tree, value, ())
    problems.raise_any()
    return tree


def override_key(override: str) -> str:
    return override.partition("=")[0].strip()


def open_schedules(base: dict[str, Any], layer: dict[str, Any], defaults: dict[str, Any], keys: Iterable[Key]) -> None:
    """Let `rate.end=0` reach into a constant rate: that is a schedule which starts and ends at the same value."""
    for key in keys:
        constant = lookup(base, key, lookup(defaults, key))
        if isinstance(lookup(layer, key), dict) and isinstance(constant, int | float):
            put(base, key, {"start": constant, "end": constant})


def _parse(override: str, text_keys: Container[Key]) -> tuple[Key, Any]:
    origin = f"The override {show(override)}"
    name, equals, text = override.partition("=") if isinstance(override, str) else ("", "", "")
    key, text = tuple(part.strip() for part in name.split(".")), text.strip()
    if not equals or not all(key):
        raise ConfigError(f"{origin} should be key=value with no spaces, such as policy.learn.batch_size=64.")
    if len(override) > MAX_BYTES or len(key) > MAX_DEPTH:
        raise ConfigError(f"{origin} {TOO_DEEP if len(key) > MAX_DEPTH else TOO_LARGE}.")
    if not text:
        raise ConfigError(f"{origin} has no value. Put one right after the =, or null for none.")
    place = tuple(part for part in key if not part.isdecimal())
    is_quoted = text[0] in "'\"" and text[-1] == text[0]
    if place in text_keys and not is_quoted:
        return key, None if text in ("null", "None") else text
    if text[0] in "[{'\"" or text.startswith(TUPLE_TAG):
        return key, "" if text in ("''", '""') else parse_yaml(text, origin, text_keys, place)
    return key, parse_scalar(text)


def _add(tree: dict[Any, Any], more: dict[Any, Any], where: Key) -> None:
    for name, value in more.items():
        if name not in tree:
            tree[name] = value
        elif all(isinstance(side, dict) and side for side in (tree[name], value)):
            _add(tree[name], value, (*where, name))
        else:
            raise ConfigError(f"The overrides give '{dotted((*where, name))}' twice. Keep one.")

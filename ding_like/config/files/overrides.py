"""Settings given as `a.b.c=value`, as on the command line, or as a dict."""

from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any, Self

from ding_like.config.files.yaml_text import TUPLE_TAG, parse_scalar, parse_yaml
from ding_like.config.limits import MAX_BYTES, MAX_DEPTH, TOO_DEEP, TOO_LARGE
from ding_like.config.problems import Problems, show
from ding_like.config.tree import Key, copy_tree, dotted, entries, lookup, put
from ding_like.utils.errors import ConfigError

Overrides = Iterable[str] | Mapping[str, Any]
"""Texts such as "policy.learn.batch_size=32", or a dict with dotted or nested keys."""


class PythonOverride(str):
    """An override whose value is not parsed from its text, which only shows it."""

    key: Key
    value: object

    def __new__(cls, key: Key, value: object) -> Self:
        override = super().__new__(cls, f"{dotted(key)}={show(value)}")
        override.key, override.value = key, value
        return override

    def __getnewargs__(self) -> tuple[Key, object]:  # type: ignore[override]
        return self.key, self.value


def listed(overrides: Overrides) -> list[str]:
    """Return one override for each setting. A dict's values are copied, as those of a config are."""
    if not isinstance(overrides, Mapping):
        return [overrides] if isinstance(overrides, str) else list(overrides)
    found: list[str] = []
    for name, value in entries(overrides):
        if not isinstance(name, str) or not all(key := tuple(name.split("."))) or "=" in name:
            raise ConfigError(f"The override {show(name)} should be a key such as 'policy.learn.batch_size'.")
        found += [PythonOverride(*each) for each in settings_in(copy_tree(value, copy_objects=True, where=key), key)]
    return found


def settings_in(tree: object, where: Key = ()) -> Iterator[tuple[Key, object]]:
    """Yield each key with its value. A list or an empty section is one setting."""
    if isinstance(tree, dict) and (tree or not where):
        for name, item in tree.items():
            yield from settings_in(item, (*where, name))
    else:
        yield where, tree


def parse_overrides(overrides: Overrides, text_keys: Container[Key]) -> dict[str, Any]:
    """Return overrides as one tree. Values are read as YAML, but a setting among `text_keys` stays as it was typed."""
    tree: dict[str, Any] = {}
    problems = Problems()
    for override in listed(overrides):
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
    if isinstance(override, PythonOverride):
        return override.key, copy_tree(override.value)  # Translating a layer changes it in place.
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

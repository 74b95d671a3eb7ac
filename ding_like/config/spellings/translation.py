"""What a keyword is translated against: the config's other settings, and those that earlier keywords have made."""

from collections.abc import Container, Mapping
from types import MappingProxyType
from typing import Any

from ding_like.config.files.overrides import settings_in
from ding_like.config.problems import show
from ding_like.config.tree import ABSENT, Key, copy_tree, dotted, key_of, lookup, put
from ding_like.utils.errors import ConfigError


class Translation:
    """Gathers the settings that keywords stand for. Keys are dotted."""

    keywords: Mapping[str, object] = MappingProxyType({})
    keyword = ""
    """The one among them that is being translated."""

    def __init__(self, keys: Container[Key], settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> None:
        """`settings` is the config without the keywords, defaults included; `overrides` the part that is explicit."""
        self.made: dict[Key, object] = {}
        self._keys, self._settings = keys, copy_tree(settings)
        self._explicit = {key: (value, "an override") for key, value in settings_in(overrides)}

    @property
    def budget(self) -> str:
        """The key over which schedules run."""
        return "max_train_iter" if "data" in self._settings else "max_env_step"

    def has(self, key: str) -> bool:
        return key_of(key) in self._keys

    def get(self, key: str) -> Any:
        return lookup(self._settings, key_of(key), None)

    def is_explicit(self, key: str) -> bool:
        return any(each[: len(key_of(key))] == key_of(key) for each in self._explicit)

    def set(self, key: str, value: object) -> None:
        """Set a key, unless an override or another keyword contradicts that."""
        for place, item in settings_in(value, key_of(key)):
            earlier, origin = self._explicit.get(place, (ABSENT, ""))
            if earlier is ABSENT:
                self._explicit[place], self.made[place] = (item, self.keyword), item
                self._note(place, item)
            elif not (earlier is item or (isinstance(item, int | float | str | list) and earlier == item)):
                raise ConfigError(
                    f"{self.keyword} sets {dotted(place)} to {show(item)}, but {origin} sets it to {show(earlier)}. "
                    "Keep one."
                )

    def suggest(self, key: str, value: object) -> None:
        """Set a key that the keyword only implies, so that a setting which names it wins."""
        if self.has(key) and not self.is_explicit(key):
            self.set(key, value)

    def count(self, key: str) -> int:
        """Return a setting that a conversion divides or multiplies by. It may not have been validated yet."""
        return whole(self.get(key), key)

    def _note(self, place: Key, value: object) -> None:
        for depth in range(1, len(place)):
            if not isinstance(lookup(self._settings, place[:depth]), dict):  # A constant turns into a schedule.
                put(self._settings, place[:depth], {})
        put(self._settings, place, value)


def whole(value: object, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int | float) or not (value >= 1 and value % 1 == 0):
        raise ConfigError(f"{name} should be a whole number of 1 or more, but is {show(value)}.")
    return int(value)


def number(value: object, name: str, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high:
        raise ConfigError(f"{name} should be a number from {low:g} to {high:g}, but is {show(value)}.")
    return value

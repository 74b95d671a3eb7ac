"""What both writers store beside a dataset's arrays, so that it comes back as it was."""

from collections.abc import Mapping
from typing import Any

from ding_like.data.datasets.source import Source
from ding_like.utils.errors import DataError

FILE_VERSION = 2
_MARKS = {
    "has_terminal_obs": True,
    "from_collector": False,
    "unit_actions": False,
    "drops_rewards": False,
    "is_one_log": False,
}
"""Fields of both a Dataset and a Source, with what holds for a file that lacks them."""


def facts_of(dataset: object) -> dict[str, Any]:
    return {name: getattr(dataset, name) for name in (*_MARKS, "headers")}


def take_facts(source: Source, facts: Mapping[str, Any]) -> None:
    for name, default in _MARKS.items():
        setattr(source, name, bool(facts.get(name, default)))
    source.headers = {str(role): list(map(str, names)) for role, names in facts.get("headers", {}).items()}


def check_version(version: int) -> None:
    if version > FILE_VERSION:
        raise DataError(
            f"The file has dataset format {version}; this release reads up to {FILE_VERSION}. Upgrade ding_like."
        )

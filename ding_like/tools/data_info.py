"""A dataset as the command line names it and shows it."""

from collections.abc import Mapping, Sequence
from typing import Any

from ding_like.config.checks.section import validate_section
from ding_like.config.files.overrides import parse_overrides
from ding_like.config.keys import SchemaKeys
from ding_like.config.kinds.base import anchored
from ding_like.config.problems import Problems
from ding_like.config.run_folder.stored_data import saved_reading
from ding_like.config.schema.data import DataConfig
from ding_like.config.tree import merge
from ding_like.data import datasets
from ding_like.utils.errors import ConfigError

_MOST_ENTRIES = 40


def open_dataset(path: str, overrides: Sequence[str], run: Mapping[str, Any] | None = None) -> datasets.Dataset:
    """Read `path` with the `data.` settings of `overrides`, which are laid over those in a `run`'s saved config."""
    keys, problems, run = SchemaKeys(), Problems(), dict(run or {})
    saved = {name: value for name, value in (run.get("data") or {}).items() if name != "reader_version"}
    given = parse_overrides(overrides, keys.text)
    for name in given.keys() - {"data"}:
        raise ConfigError(f"'{name}' does not say how to read a dataset. Give settings such as data.columns.action=u.")
    section = merge({"data": saved}, merge(given, {"data": {"path": path}}))["data"]
    settings = validate_section(DataConfig, section, ("data",), keys, problems)
    problems.raise_any()
    assert settings is not None
    data = settings.model_dump()
    is_own = anchored(path) == anchored(saved.get("path")) and "reader_version" not in given.get("data", {})
    return datasets.load_dataset(**data | (saved_reading(run, data) if is_own else {}))


def describe(facts: Mapping[str, Any]) -> str:
    """Return `Dataset.info()` as text."""
    returns = "no rewards"
    if facts["has_rewards"]:
        returns = "{return_mean:.6g} +/- {return_std:.4g}, from {return_min:.6g} to {return_max:.6g}".format_map(facts)
    rows = {
        "format": facts["format"] + (f", from {facts['env_id']}" if facts["env_id"] else ""),
        "episodes": "{episodes:,}: {terminated:,} terminated, {truncated:,} truncated".format_map(facts),
        "transitions": "{transitions:,}, {length_min:,} to {length_max:,} in an episode".format_map(facts),
        "return_mean": returns,
        "action space": facts["action_space"],
    }
    lines = [f"{name:<14}{value}" for name, value in rows.items()]
    for name, column in facts["columns"].items():
        lines += ["", f"{name}: {column['dtype']} {tuple(column['shape'])}"]
        headers, ranges = facts["headers"].get(name, ()), list(zip(column["min"], column["max"], strict=True))
        labels = headers if len(headers) == len(ranges) else range(len(ranges)) if len(ranges) > 1 else ["all"]
        width = max(len(str(label)) for label in labels)
        entries = [
            f"  {label!s:<{width}}  {low:g} to {high:g}" for label, (low, high) in zip(labels, ranges, strict=True)
        ]
        lines += entries[:_MOST_ENTRIES]
        if len(entries) > _MOST_ENTRIES:
            lines.append(f"  and {len(entries) - _MOST_ENTRIES} more, which --json lists")
    return "\n".join([*lines, *(f"\nWarning: {warning}" for warning in facts["warnings"])])

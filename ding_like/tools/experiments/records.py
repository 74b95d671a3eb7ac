"""Finding run folders, reading their settings, and grouping those that differ only in the seed."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ding_like.config.files.readers import read_file
from ding_like.config.files.saving import to_plain
from ding_like.config.outlines import stock_model_defaults
from ding_like.config.tree import Key, dotted
from ding_like.utils.errors import DataError, did_you_mean

Settings = dict[str, Any]
"""A config's values by their dotted keys."""

_INCIDENTAL = {"exp_name", "seed", "version"} | {
    f"runtime.{name}" for name in ("threads", "profile", "resume", "snapshot_seconds", "progress")
}
LATER_KEYS: Settings = {
    "env.manager.max_faults": 0,
    "policy.learn.optimizer": "adam",
    "policy.learn.weight_decay": 0.0,
    "runtime.start_timeout": 300.0,
}
"""What a run from before these keys ran with."""
_MOST_LEVELS = 3


class Run(NamedTuple):
    folder: Path
    seed: int | None
    settings: Settings
    stop_reason: str | None
    """None for a run that is under way, was interrupted or crashed."""


class Group(NamedTuple):
    name: str
    runs: list[Run]

    @property
    def settings(self) -> Settings:
        return self.runs[0].settings


def settings_of(cfg: Mapping[str, Any]) -> Settings:
    """Return what tells one experiment from another. Null counts as absent, as in a config from before that key."""
    settings = {key: value for key, value in _flat(to_plain(cfg), ()) if key not in _INCIDENTAL}
    implied = _implied(settings)  # Leaving one of these out means something else than null.
    return {key: value for key, value in settings.items() if value is not None or implied.get(key) is not None}


def _implied(settings: Settings) -> Settings:
    """Return what a run has for the keys that its config may lack."""
    model = {} if settings.get("policy.model.type") else stock_model_defaults(settings.get("policy.type"))
    return LATER_KEYS | {
        f"policy.model.{name}": list(value) if isinstance(value, tuple) else value for name, value in model.items()
    }


def as_texts(settings: Settings) -> tuple[dict[str, str], dict[str, str]]:
    """Return the settings as a sweep stores them, and likewise what it means if a stored sweep lacks a key."""
    nulls = {key for key, value in settings.items() if value is None}
    given, implied = (
        {key: repr(value) for key, value in each.items() if key not in nulls and value is not None}
        for each in (settings, _implied(settings))
    )
    return given, implied


def _flat(value: object, where: Key) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _flat(item, (*where, name))
    else:
        yield dotted(where), value


def differing_keys(configs: Sequence[Settings]) -> list[str]:
    keys = dict.fromkeys(key for settings in configs for key in settings)
    configs = [_implied(settings) | settings for settings in configs]
    # Only its repr shows that NaN is the same as NaN.
    return [
        key
        for key in keys
        if any(each.get(key) != configs[0].get(key) for each in configs)
        and len({repr(each.get(key)) for each in configs}) > 1
    ]


def result_of(folder: Path) -> dict[str, Any] | None:
    """Return the `result.json` of a run that has finished."""
    try:
        result = json.loads((folder / "result.json").read_bytes())
        return None if result["stop_reason"] == "interrupted" else result
    except FileNotFoundError:
        return None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DataError(f"Cannot read {folder / 'result.json'} ({error!r}). Delete it, and resume the run.") from error


def read_run(folder: Path) -> Run:
    """No module that the config names is imported, so anyone's run is safe to read."""
    cfg, result = read_file(folder / "config.yaml")[0], result_of(folder)
    return Run(folder, cfg.get("seed"), settings_of(cfg), None if result is None else result["stop_reason"])


def _folders(path: Path, levels: int = _MOST_LEVELS) -> list[Path]:
    if (path / "config.yaml").is_file() and any((path / name).exists() for name in ("metrics.jsonl", "snapshot")):
        return [path]
    inside = sorted(filter(Path.is_dir, path.glob("*")), key=_in_natural_order) if levels else []
    return [run for folder in inside for run in _folders(folder, levels - 1)]


def _in_natural_order(path: Path) -> str:
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), path.name)


def find_groups(arguments: Sequence[str]) -> list[Group]:
    """Each argument is a run or a folder of runs, with an optional `NAME=` that also keeps its runs from others'."""
    found: list[Group] = []
    seen: set[Path] = set()
    for argument in arguments:
        name, place = _name_and_folder(argument)
        if not (folders := _folders(place)):
            raise DataError(f"{place} holds no run. Name a run's folder, which has config.yaml, or a folder of runs.")
        for folder in folders:
            if folder.resolve() not in seen:
                seen.add(folder.resolve())
                _add(found, name, read_run(folder))
    groups: list[Group] = []
    short = [_folder_name(group, found) for group in found]
    for group, name in zip(found, short, strict=True):
        if short.count(name) > 1:
            above = group.runs[0].folder.resolve().parent
            name = f"{above.parent.name if above.name == name else above.name}/{name}"
        is_named = group.name and [each.name for each in found].count(group.name) == 1
        name = group.name if is_named else f"{group.name} {name}".strip()
        if name in (each.name for each in groups):
            name += f" #{len(groups) + 1}"
        groups.append(group._replace(name=name))
    return groups


def _name_and_folder(argument: str) -> tuple[str, Path]:
    # Both may hold an equals sign, so take the longest ending that exists.
    for start in (0, *(sign.end() for sign in re.finditer("=", argument))):
        # os.path answers false for a name that is too long, where pathlib raises.
        if os.path.exists(place := os.path.expanduser(argument[start:])):  # noqa: PTH110, PTH111
            return argument[: max(start - 1, 0)], Path(place)
    hint = did_you_mean(place, (str(each) for each in Path(place).parent.glob("*") if each.is_dir()))
    raise DataError(f"There is no folder {place}.{hint}")


def _add(groups: list[Group], name: str, run: Run) -> None:
    """A repeat of a seed goes to another group: counted as independent, it would narrow the interval."""
    for group in groups:
        if group.name != name or differing_keys([group.settings, run.settings]):
            continue
        repeat = next((place for place, each in enumerate(group.runs) if each.seed == run.seed), None)
        if repeat is None:
            group.runs.append(run)
            return
        if group.runs[repeat].stop_reason is None and run.stop_reason is not None:  # The earlier try was given up.
            group.runs[repeat], run = run, group.runs[repeat]
    groups.append(Group(name, [run]))


def _folder_name(group: Group, groups: Sequence[Group]) -> str:
    """Return the folder that holds just these runs, or else what their own names share."""
    folders = [run.folder.resolve() for run in group.runs]
    others = [run.folder.resolve() for each in groups if each is not group for run in each.runs]
    names = [folder.parent.name if re.fullmatch("seed[0-9]+", folder.name) else folder.name for folder in folders]
    if len(set(names)) > 1:
        shared = re.sub("[-_ .]*(seed[0-9]*)?$", "", os.path.commonprefix(names))  # noqa: RUF071 (not paths)
        is_alone = {folder.parent for folder in folders} - {other.parent for other in others} == {folders[0].parent}
        return shared or (folders[0].parent.name if is_alone else f"{names[0]} and {len(names) - 1} more")
    return names[0]

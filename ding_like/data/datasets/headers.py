"""Which of a table's headers hold what: from the config's mapping, or else by their usual names."""

import re
from collections import Counter
from fnmatch import fnmatchcase

from ding_like.config.schema.data import ColumnsConfig
from ding_like.data.datasets.source import counted, listed, quoted
from ding_like.utils.errors import DataError, nearest

VECTORS = ("obs", "next_obs", "action")
_OBS = ("obs", "observations", "observation", "states", "state", "s")
# In order of preference, as `_plain` spells them.
_USUAL = {
    "next_obs": tuple(form.format(name) for name in _OBS for form in ("next_{}", "{}_next", "next{}")),
    "obs": _OBS,
    "action": ("actions", "action", "acts", "act", "a"),
    "reward": ("reward", "rewards", "rew", "rews", "r"),
    "terminated": ("terminated", "terminal", "terminals", "termination", "terminations", "is_terminal"),
    "truncated": ("truncated", "timeout", "timeouts", "truncation", "truncations", "timelimit_truncated"),
    "done": ("done", "dones", "is_done", "is_last", "episode_end"),
    "episode": (
        *("episode", "episode_id", "episode_index", "episode_number", "eps_id", "ep", "env_data_id"),
        *("trajectory", "trajectory_id", "traj", "traj_id"),
    ),
    "step": ("step", "episode_step", "timestep", "time_step", "step_id", "step_index", "frame_index"),
}
_BEGINNINGS = tuple(name for names in _USUAL.values() for name in names)
_OBS_STEM = re.compile(rf"^({'|'.join(sorted((*_USUAL['next_obs'], *_OBS), key=len, reverse=True))})(_|(?=[0-9])|$)")

Roles = dict[str, list[int]]
"""From a role to the positions of its columns."""


class MissingColumn(DataError):
    """The row may not be the header at all."""


def map_headers(headers: list[str], given: ColumnsConfig) -> Roles:
    mapping = {role: _named(headers, role, names) for role, names in given if names is not None}
    usual = {index: name for index, name in enumerate(map(_plain, headers)) if name.startswith(_BEGINNINGS)}
    for role in _USUAL:
        if role not in mapping:
            taken = {index for indices in mapping.values() for index in indices}
            free = {index: name for index, name in usual.items() if index not in taken}
            if role == "obs":
                free = {index: name for index, name in free.items() if "next" not in name.split("_")}
            if given.obs is not None:  # Among a plant's own names, "r" may be anything.
                free = {index: name for index, name in free.items() if len(name) > 1}
            mapping[role] = _usual_vector(free, role) if role in VECTORS else _usual_scalar(free, role)
    for role in ("obs", "action"):
        if not mapping[role]:
            raise MissingColumn(
                f"No column is recognised as {role} among the headers {listed(filter(None, headers))}. "
                f"Name one or more in data.columns.{role}, as names or as a pattern such as 'sensor_*'."
            )
    if given.next_obs is None:
        mapping["next_obs"] = _paired(headers, mapping["obs"], mapping["next_obs"], mapping)
    _check(headers, mapping, given)
    return {role: indices for role in ColumnsConfig.model_fields if (indices := mapping[role])}


def unused_warning(headers: list[str], mapping: Roles) -> list[str]:
    used = {index for indices in mapping.values() for index in indices}
    unused = [header for index, header in enumerate(headers) if header and index not in used]
    if not unused:
        return []
    hint = "" if "step" in mapping else " A timestamp goes in data.columns.step, so that gaps split episodes."
    return [f"Not reading the columns {listed(unused, 12)}. Name those that matter in data.columns.{hint}"]


def _plain(header: str) -> str:
    return re.sub(r"[\W_]+", "_", header.casefold()).strip("_")


def _number(name: str) -> int | None:
    return int(found[1]) if (found := re.search(r"(?<!\d)([0-9]{1,9})\W*$", name)) else None


def _stem(name: str) -> str:
    return _plain(name).rstrip("0123456789").rstrip("_")


def _in_order(names: dict[int, str]) -> list[int]:
    """Numbered columns of one stem go by number, so that x_10 follows x_9; others keep the file's order."""
    numbers = {index: _number(name) for index, name in names.items()}
    if None in numbers.values() or len(set(map(_stem, names.values()))) > 1:
        return list(names)
    return sorted(names, key=lambda index: numbers[index] or 0)


def _named(headers: list[str], role: str, names: list[str]) -> list[int]:
    indices: dict[int, None] = {}
    for name in names:
        numbered = [(index, header) for index, header in enumerate(headers) if header]
        found = (
            {index: header for index, header in numbered if header == name}
            or {index: header for index, header in numbered if header.casefold() == name.strip().casefold()}
            or {index: header for index, header in numbered if fnmatchcase(header.casefold(), name.casefold())}
        )
        if not found:
            hint = f"Did you mean '{near}'?" if (near := nearest(name, headers)) else "Name one of those."
            raise MissingColumn(
                f"data.columns.{role} names {quoted(name)}, but the headers are {listed(filter(None, headers))}. {hint}"
            )
        indices |= dict.fromkeys(_in_order(found))
    return list(indices)


def _usual_scalar(free: dict[int, str], role: str) -> list[int]:
    for usual in _USUAL[role]:
        if found := [index for index, name in free.items() if name == usual]:
            return found
    return []


def _usual_vector(free: dict[int, str], role: str) -> list[int]:
    for stem in _USUAL[role]:
        near, pattern = [each for each in free.items() if each[1].startswith(stem)], re.compile(rf"{stem}(_?[0-9]+)?")
        numbered = {index: name for index, name in near if pattern.fullmatch(name)}
        worded = {index: name for index, name in near if name.startswith(f"{stem}_") and len(stem) > 2}
        # Beside a plain action, a column such as action_prob is no part of it.
        if found := (numbered or worded) if role == "action" else dict(sorted((numbered | worded).items())):
            return _in_order(found)
    return []


def _paired(headers: list[str], obs: list[int], usual: list[int], mapping: Roles) -> list[int]:
    """Return the columns named like those of `obs` with the word "next", in that order; failing that, `usual` in it."""
    taken = {index for role, indices in mapping.items() if role != "next_obs" for index in indices}
    words = {index: _plain(header).split("_") for index, header in enumerate(headers) if index not in taken}
    marked = {"_".join(word for word in each if word != "next"): at for at, each in words.items() if "next" in each}
    paired = [marked[name] for index in obs if (name := _plain(headers[index])) in marked]
    return paired if len(paired) == len(obs) else _by_ending(headers, obs, usual)


def _by_ending(headers: list[str], obs: list[int], usual: list[int]) -> list[int]:
    """Order `usual` like `obs` by what follows the stems, so that next_state_1 goes with obs_1."""
    if len(usual) != len(obs) or len(obs) == 1:  # `_check` refuses another number of columns.
        return usual
    wanted, found = ([_OBS_STEM.sub("", _plain(headers[index])) for index in side] for side in (obs, usual))
    if set(wanted) != set(found) or len(set(found)) < len(found):
        raise DataError(
            f"The names do not say which of {listed(headers[index] for index in usual)} follows which of "
            f"{listed(headers[index] for index in obs)}. List them in the order of the obs in data.columns.next_obs, "
            "or give [] to do without."
        )
    columns = dict(zip(found, usual, strict=True))
    return [columns[ending] for ending in wanted]


def _check(headers: list[str], mapping: Roles, given: ColumnsConfig) -> None:
    counts = Counter(headers)
    roles: dict[int, str] = {}
    for role, indices in mapping.items():
        names = [headers[index] for index in indices]
        for index, name in zip(indices, names, strict=True):
            if counts[name] > 1:
                raise DataError(f"The header {quoted(name)} appears {counts[name]} times. Rename all but one.")
            if {roles.setdefault(index, role), role} in ({"obs", "action"}, {"obs", "next_obs"}):
                raise DataError(
                    f"Column {quoted(name)} is in both data.columns.{roles[index]} and data.columns.{role}. "
                    "Leave it out of one."
                )
        if role not in VECTORS and len(names) > 1:
            raise DataError(f"The {role} could be any of {listed(names)}. Name one in data.columns.{role}.")
        usual = [name for name in names if _stem(name) in _USUAL[role]]
        numbers = {number for name in usual if (number := _number(name)) is not None}
        if role in VECTORS and getattr(given, role) is None and len(numbers) == len(names) > 0:
            expected = range(min(*numbers, 1), max(numbers))
            if (absent := next((number for number in expected if number not in numbers), None)) is not None:
                raise DataError(
                    f"The {role} columns {listed(names)} lack number {absent}. "
                    f"Add that column, or name the ones to read in data.columns.{role}."
                )
    if mapping["next_obs"] and len(mapping["next_obs"]) != len(mapping["obs"]):
        obs, next_obs = ([headers[index] for index in mapping[role]] for role in ("obs", "next_obs"))
        raise DataError(
            f"The obs has {counted(len(obs), 'column')} ({listed(obs)}), but next_obs has {len(next_obs)} "
            f"({listed(next_obs)}). Name as many in data.columns.next_obs, or [] to do without."
        )

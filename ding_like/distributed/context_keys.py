"""Which context keys are sent between the learner process and the worker processes."""

import logging
import pickle
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch

from ding_like.framework.context import Context
from ding_like.framework.state.initial import PLAIN
from ding_like.utils.batch import Batch
from ding_like.utils.errors import CheckpointError
from ding_like.utils.storage import pack

COUNTERS = ("env_step", "env_episode")
KEPT = "_to_keep"
_LOCAL = frozenset({"total_step", "obs", "action", "inference_output", "train_data", "train_output"})
_RESULTS = frozenset(
    {"trajectories", "episodes", "trajectory_end_idx", "finished_episodes", "info_for_logging", "warming_up"}
    | {"eval_value", "eval_value_min", "eval_value_max", "eval_value_std", "eval_output", "evaluated", "stop_reason"}
    | {"faults"}
)
_warned: set[str] = set()


def _public(ctx: Context) -> dict[str, Any]:
    return {key: value for key, value in vars(ctx).items() if key[0] != "_" and key not in _LOCAL}


def _is_data(value: object) -> bool:
    """Only what a snapshot can hold may be sent, since one may be taken while it is on its way."""
    try:
        pack(value)
    except CheckpointError:
        return False
    return True


def _data_in(info: Mapping[str, Any]) -> dict[str, Any]:
    """An env's `info` may hold a handle of the simulator."""
    return {key: value for key, value in info.items() if _is_data({key: value})}


def for_workers(ctx: Context) -> dict[str, Any]:
    """Return the learner's keys, apart from those that workers report to it."""
    values = _public(ctx).items()
    return {key: value for key, value in values if key not in _RESULTS and (type(value) in PLAIN or _is_data(value))}


def to_keep(ctx: Context, keys: Iterable[str]) -> dict[str, Any]:
    """Return those of a worker's kept keys that the learner is to keep too, with values in case it has none."""
    values = _public(ctx)
    kept = ctx.kept_keys.intersection(keys, values).difference(_RESULTS, COUNTERS)
    return {key: values[key] for key in sorted(kept) if _is_data(values[key])}


class Changes:
    """Finds what the middleware of one iteration have written, also in place."""

    def __init__(self, ctx: Context) -> None:
        self._before = {key: (value, _pickled(value)) for key, value in _public(ctx).items()}

    def of(self, ctx: Context) -> dict[str, Any]:
        changed = {key: value for key, value in _public(ctx).items() if self._differs(key, value)}
        if isinstance(info := changed.get("info_for_logging"), Mapping):  # The logger would write such a value as text.
            changed["info_for_logging"] = {key: each if _is_data(each) else str(each) for key, each in info.items()}
        for episode in changed.get("finished_episodes", ()):
            if episode.get("info"):
                episode["info"] = _data_in(episode["info"])
        if isinstance(output := changed.get("eval_output"), Mapping) and (infos := output.get("episode_info")):
            infos[:] = map(_data_in, infos)
        for key in changed.keys() - _RESULTS:
            if type(changed[key]) not in PLAIN and not _is_data(changed[key]):
                _warn_once(key, changed.pop(key))
        changed.pop("collect_kwargs", None)
        return changed

    def _differs(self, key: str, value: object) -> bool:
        if key not in self._before:
            return True
        old, pickled = self._before[key]
        if type(value) in PLAIN:
            return type(old) is not type(value) or old != value
        return old is not value or pickled != _pickled(value)


def _pickled(value: object) -> bytes | None:
    return pickle.dumps(value) if type(value) not in PLAIN and _is_data(value) else None


def _warn_once(key: str, value: object) -> None:
    if key not in _warned:
        _warned.add(key)
        logging.getLogger("ding_like").warning(
            "ctx.%s is a %s, so the learner does not get it. Only numbers, text, arrays and their containers are sent.",
            *(key, type(value).__name__),
        )


def joined(reports: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the keys of several collectors as if one had collected it all, in their order."""
    result: dict[str, Any] = {}
    for key in dict.fromkeys(key for report in reports for key in report):
        having = [report for report in reports if key in report]
        values = [report[key] for report in having]
        if key in COUNTERS:
            result[key] = sum(values)
        elif key == "info_for_logging":
            names = dict.fromkeys(name for value in values for name in value)
            result[key] = {name: _mean([value[name] for value in values if name in value]) for name in names}
        elif key == KEPT:
            result[key] = {name: each for value in reversed(values) for name, each in value.items()}
        elif len(values) == 1:
            result[key] = values[0]
        elif key == "trajectory_end_idx":
            starts = np.cumsum([0, *map(_rows, having)]).tolist()
            result[key] = [start + index for start, value in zip(starts, values, strict=False) for index in value]
        else:
            result[key] = _concatenated(values, list(map(_rows, having)))
    return result


def _rows(report: Mapping[str, Any]) -> int:
    return len(report.get("trajectories") or ())


def _is_number(value: object) -> bool:
    return isinstance(value, Real) or (isinstance(value, np.generic | np.ndarray | torch.Tensor) and not value.shape)


def _mean(values: list[Any]) -> Any:
    are_numbers = all(map(_is_number, values))
    return sum(map(float, values)) / len(values) if are_numbers and len(values) > 1 else values[0]


def _concatenated(values: list[Any], rows: list[int]) -> Any:
    """Join batches, lists, and arrays with an entry for each row. Of anything else, the first collector's stands."""
    first = values[0]
    if any(type(value) is not type(first) for value in values):
        return first
    if isinstance(first, Batch):
        return Batch.concatenate(values)
    if isinstance(first, list):
        return [item for value in values for item in value]
    if isinstance(first, np.ndarray | torch.Tensor) and [value.shape[:1] for value in values] == [(n,) for n in rows]:
        return np.concatenate(values) if isinstance(first, np.ndarray) else torch.cat(values)
    return first


def apply(ctx: Context, keys: Mapping[str, Any]) -> None:
    """Put a worker's keys into the learner's context. Its counters are increases."""
    for key, value in keys.items():
        if key in COUNTERS:
            setattr(ctx, key, getattr(ctx, key) + value)
        elif key == "info_for_logging":
            ctx.info_for_logging.update(value)
        elif key == KEPT:
            ctx.keep(*value)
            for name in value.keys() - vars(ctx).keys():
                setattr(ctx, name, value[name])
        elif key == "stop_reason":
            ctx.stop_reason = ctx.stop_reason or value
        else:
            setattr(ctx, key, value)

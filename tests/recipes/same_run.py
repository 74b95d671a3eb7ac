"""Comparing two runs, or two states, bit by bit."""

from pathlib import Path

import torch

from ding_like.policy.checkpoint import read_checkpoint
from ding_like.utils.storage import pack
from tests.entry.support import entries_named, result_of, rows_of, snapshot_of


def bits(value, where=""):
    """Flatten packed state into names and exact values."""
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {name: leaf for key, item in items for name, leaf in bits(item, f"{where}/{key}").items()}
    if isinstance(value, torch.Tensor):
        return {where: (value.dtype, value.shape, value.numpy().tobytes())}
    return {where: repr(value)}


def differences(first, second):
    first, second = bits(pack(first)), bits(pack(second))
    return sorted(name for name in first.keys() | second.keys() if first.get(name) != second.get(name))


def assert_stopped_mid_episode(run, at):
    snapshot = snapshot_of(run)
    assert snapshot["context"]["ctx.env_step"] == at and snapshot["context"]["ctx.train_iter"] > 0
    assert max(entries_named("length", snapshot["state"]["StepCollector.env"])) > 0


def assert_same_run(alone, resumed, budget_was=None):
    expected, found, rows = snapshot_of(alone), snapshot_of(resumed), rows_of(resumed)
    # A run that reaches its budget evaluates once more, and that evaluation may be its best.
    extra = [row for row in rows_of(resumed, "eval") if row["env_step"] == budget_was and row not in rows_of(alone)]
    for row in extra:
        rows.remove(row)
        expected["state"]["CkptSaver.best"] = max(expected["state"]["CkptSaver.best"], row["episode_return_mean"])
    del expected["logs"], found["logs"]  # Times and the names of event files.
    assert differences(expected, found) == []
    assert len(extra) <= 1 and rows == rows_of(alone)
    assert result_of(resumed) == result_of(alone)
    for name in ("final",) if extra else ("final", "eval"):
        assert differences(*(read_checkpoint(Path(run, f"ckpt/{name}.pth.tar")) for run in (alone, resumed))) == []

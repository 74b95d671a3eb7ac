"""Running the command line, in this process or in a new one, and reading what it leaves."""

import contextlib
import functools
import json
import shutil
import tempfile
from pathlib import Path

import pytest
from click.testing import CliRunner

from ding_like.entry.cli import main
from ding_like.framework.snapshot import read_snapshot
from tests.processes import python

TINY = {
    "version": 1,
    "exp_name": "run",
    "max_env_step": 64,
    "env": {"env_id": "CartPole-v1", "collector_env_num": 2, "n_evaluator_episode": 2},
    "policy": {
        "type": "dqn",
        "model": {"encoder_hidden_size_list": [8]},
        "collect": {"n_sample": 16},
        "learn": {"batch_size": 8, "update_per_collect": 1},
    },
}
TINY_PPO = TINY | {"policy": TINY["policy"] | {"type": "ppo", "learn": {"batch_size": 16, "epoch_per_collect": 1}}}


def slow(*cases):
    """Mark the long tail of a parameter list. A case with several values is a tuple."""
    return [pytest.param(*(case if isinstance(case, tuple) else [case]), marks=pytest.mark.slow) for case in cases]


def write_config(config=TINY, **top_level):
    Path("tiny.json").write_text(json.dumps(config | top_level))
    return "tiny.json"


def invoke(*arguments):
    """Run a command here. An error that would show as a traceback is raised."""
    return CliRunner().invoke(main, [str(each) for each in arguments], prog_name="ding-like", catch_exceptions=False)


def succeed(*arguments):
    result = invoke(*arguments)
    assert result.exit_code == 0, result.output
    return result.stdout


@functools.cache
def _trained_once(overrides):
    folder = tempfile.TemporaryDirectory()  # The cache keeps it until the process ends.
    with contextlib.chdir(folder.name):
        succeed("train", write_config(), *overrides)
    return folder


def copy_tiny_run(*overrides):
    """Leave what `train` of `TINY` would, but train it only once in a process."""
    shutil.copytree(_trained_once(overrides).name, ".", dirs_exist_ok=True)
    return "run"


def refused(*arguments):
    result = invoke(*arguments)
    assert result.exit_code in (1, 2), result.output
    assert "Traceback" not in result.output
    return result.stderr


def command(*arguments, **options):
    """As the installed `ding-like` does, leave the working directory off the path."""
    return python("-P", "-m", "ding_like", *arguments, **options)


def result_of(run):
    return json.loads(Path(run, "result.json").read_text())


def rows_of(run, kind=None):
    """Return the rows of `metrics.jsonl`, without their wall-clock time."""
    rows = map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines())
    return [{key: row[key] for key in row if key != "time"} for row in rows if kind in (None, row["kind"])]


def snapshot_of(run):
    return read_snapshot(Path(run))[1]


def entries_named(key, tree):
    """Yield what a snapshot holds under `key`, at whatever depth."""
    if isinstance(tree, dict) and key in tree:
        yield tree[key]
    elif isinstance(tree, dict | list | tuple):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from entries_named(key, branch)


def executor_of(run):
    """The policy's, in the latest snapshot. An evaluator has its own."""
    (extra,) = entries_named("_extra_state", snapshot_of(run)["state"])
    return extra["executor"]


def files_of(run):
    return {path: path.read_bytes() for path in Path(run).rglob("*") if path.is_file()}

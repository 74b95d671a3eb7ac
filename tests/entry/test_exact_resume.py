"""A run that is stopped mid-episode and resumed in a new process ends with the same bits as one left alone."""

import signal
from pathlib import Path

import numpy as np
import pytest
import torch

from ding_like.executor.c.toolchain import find_compiler
from ding_like.policy.checkpoint import read_checkpoint
from ding_like.utils.storage import pack
from tests.compiled_configs import CONFIGS
from tests.entry.support import (
    command,
    entries_named,
    executor_of,
    python,
    result_of,
    rows_of,
    snapshot_of,
    succeed,
    write_config,
)

STOP_AT = 224
STATUS = {"SIGINT": 130, "SIGTERM": 143, "SIGKILL": -signal.SIGKILL}
WAYS = (*STATUS, "budget")
USUAL = {
    ("dqn", "eager"): ("SIGKILL", "budget"),
    ("ppo", "eager"): ("SIGINT",),
    ("sac", "eager"): ("SIGTERM",),
    ("dqn", "compiled"): ("SIGTERM",),
    ("ppo", "compiled"): ("SIGKILL",),
    ("sac", "compiled"): ("budget",),
}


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


def stop_and_resume(algorithm, way, *overrides):
    config = write_config(CONFIGS[algorithm], middleware=[{"use": "my_middleware:interrupt", "after": "collector"}])
    succeed("train", config, "exp_name=alone", *overrides)
    start = ("train", config, "exp_name=stopped", *overrides)
    if way == "budget":
        succeed(*start, f"max_env_step={STOP_AT}")
    elif way == "SIGKILL":
        command(*start, "runtime.snapshot_seconds=0", status=STATUS[way], STOP_WITH=way, STOP_AT=str(STOP_AT + 1))
        assert rows_of("stopped")[-1]["env_step"] > STOP_AT and not Path("stopped/result.json").exists()
    else:
        done = command(*start, status=STATUS[way], STOP_WITH=way, STOP_AT=str(STOP_AT))
        assert "ding-like resume stopped" in done.stderr and "Traceback" not in done.stderr
        assert result_of("stopped")["stop_reason"] == "interrupted"
    assert_stopped_mid_episode("stopped", STOP_AT)
    done = command("resume", "stopped", f"max_env_step={CONFIGS[algorithm]['max_env_step']}")
    assert done.stderr == ""
    assert_same_run("alone", "stopped", STOP_AT if way == "budget" else None)


@pytest.mark.parametrize(
    ("algorithm", "executor", "way"),
    [
        pytest.param(*case, way, marks=() if way in usual else pytest.mark.slow)
        for case, usual in USUAL.items()
        for way in WAYS
    ],
)
def test_a_resumed_run_has_the_same_bits(algorithm, executor, way):
    if executor == "compiled" and find_compiler() is None:
        pytest.skip("There is no C compiler.")
    stop_and_resume(algorithm, way, f"runtime.executor={executor}")
    state = executor_of("stopped")
    assert state["name"] == executor
    if executor == "compiled":
        assert all(state["steps"].values()) and {"act", "update"} <= {step.split()[0] for step in state["steps"]}


@pytest.mark.slow
def test_with_compiled_dropout():
    stop_and_resume("dqn", "SIGKILL", "runtime.executor=compiled", "policy.model.dropout=0.2")
    state = executor_of("stopped")
    assert state["steps"] and all(state["steps"].values())


@pytest.mark.slow
def test_with_envs_in_worker_processes():
    stop_and_resume("dqn", "SIGINT", "runtime.executor=eager", "env.manager.type=subprocess")


def test_a_script_with_a_stateful_middleware():
    script = ("-m", "dizoo.examples.custom_middleware", "runtime.executor=eager", "env.n_evaluator_episode=2")
    script += ("policy.learn.learning_rate.decay=2000", "policy.learn.clip_ratio.decay=2000")
    script += ("env.collector_env_num=4", "policy.collect.n_sample=256")
    python(*script, "exp_name=alone", "max_env_step=1024")
    python(*script, "exp_name=stopped", "max_env_step=512")
    assert_stopped_mid_episode("stopped", 512)
    python(*script, "exp_name=stopped", "max_env_step=1024", "runtime.resume=true")
    assert_same_run("alone", "stopped", budget_was=512)
    assert sum(snapshot_of("stopped")["state"]["NoveltyBonus.visits"]["values"]) == 1024


def test_the_comparison_sees_one_bit_in_an_array_or_a_generator():
    nudged, rng = np.nextafter(np.float32([1, 2]), np.float32([1, 3])), np.random.default_rng(0)
    rng.random()
    first, second = {"x": np.float32([1, 2]), "rng": np.random.default_rng(0)}, {"x": nudged, "rng": rng}
    assert differences(first, second) == ["/rng/data/state/state", "/x/data"]

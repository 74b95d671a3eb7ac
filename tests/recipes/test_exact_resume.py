"""A run that is stopped mid-episode and resumed in a new process ends with the same bits as one left alone."""

import runpy
import signal
from pathlib import Path

import numpy as np
import pytest

from ding_like.executor.c.toolchain import find_compiler
from tests.compiled_configs import CONFIGS
from tests.entry.support import (
    command,
    executor_of,
    python,
    result_of,
    rows_of,
    snapshot_of,
    succeed,
    write_config,
)
from tests.recipes.same_run import assert_same_run, assert_stopped_mid_episode, differences

STOP_AT = 224
STATUS = {"SIGINT": 130, "SIGTERM": 143, "SIGKILL": -signal.SIGKILL}
WAYS = (*STATUS, "budget")
USUAL = {
    ("dqn", "eager"): ("SIGKILL",),
    ("ppo", "eager"): ("SIGINT",),
    ("sac", "eager"): ("budget",),
    ("dqn", "compiled"): ("SIGTERM",),
    ("ppo", "compiled"): (),
    ("sac", "compiled"): (),
}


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
    variables = {"PYTHONHASHSEED": "1"} if way == "SIGKILL" else {}  # Forked processes share the order of their sets.
    done = command("resume", "stopped", f"max_env_step={CONFIGS[algorithm]['max_env_step']}", **variables)
    assert done.stderr == ""
    assert_same_run("alone", "stopped", STOP_AT if way == "budget" else None)


@pytest.mark.quick_cases("dqn-compiled-SIGTERM", "ppo-eager-SIGINT")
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


def test_a_script_with_a_stateful_middleware(monkeypatch):
    module, script = "dizoo.examples.custom_middleware", ("runtime.executor=eager", "env.n_evaluator_episode=2")
    script += ("policy.learn.learning_rate.decay=2000", "policy.learn.clip_ratio.decay=2000")
    script += ("env.collector_env_num=4", "policy.collect.n_sample=256", "policy.learn.epoch_per_collect=1")
    for name, steps in (("alone", 1024), ("stopped", 512)):
        monkeypatch.setattr("sys.argv", [module, *script, f"exp_name={name}", f"max_env_step={steps}"])
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    assert_stopped_mid_episode("stopped", 512)
    python("-m", module, *script, "exp_name=stopped", "max_env_step=1024", "runtime.resume=true")
    assert_same_run("alone", "stopped", budget_was=512)
    assert sum(snapshot_of("stopped")["state"]["NoveltyBonus.visits"]["values"]) == 1024


def test_the_comparison_sees_one_bit_in_an_array_or_a_generator():
    nudged, rng = np.nextafter(np.float32([1, 2]), np.float32([1, 3])), np.random.default_rng(0)
    rng.random()
    first, second = {"x": np.float32([1, 2]), "rng": np.random.default_rng(0)}, {"x": nudged, "rng": rng}
    assert differences(first, second) == ["/rng/data/state/state", "/x/data"]

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from ding_like.config import load_config
from ding_like.entry.pipeline import train
from ding_like.executor import Executor, building, cache, choose_executor, restore_executor
from ding_like.executor.compiled import CompiledExecutor
from ding_like.executor.inductor_job import rational_tanh
from ding_like.executor.recorder import NotCompilableError
from ding_like.framework.middleware import trainer
from ding_like.utils import POLICY_REGISTRY
from tests.compiled_configs import CONFIGS
from tests.executor.stand_ins import Regressor

X = np.ones((4, 2), np.float32)


def first_update():
    executor, owner = CompiledExecutor(), Regressor(nn.Linear(2, 3))
    executor.run(owner, "update", (X,), {}, True)
    assert owner.optimizer.step_count == 1
    return all(executor.is_compiled.values())


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DING_LIKE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize(
    ("overrides", "device", "name", "eager_calls"),
    [
        (["max_env_step=1000"], "cpu", "eager", None),
        (["max_env_step=1e6"], "cpu", "compiled", 0),
        (["max_env_step=1e6", "max_train_iter=10"], "cpu", "eager", None),
        (["max_env_step=null"], "cpu", "compiled", 20_000),
        (["max_env_step=1000", "runtime.executor=compiled"], "cpu", "compiled", 0),
        (["max_env_step=1e6", "runtime.executor=eager"], "cpu", "eager", None),
        (["max_env_step=1000"], "cuda", "cuda_graph", 0),
        (["runtime.executor=compiled"], "cuda", "cuda_graph", 0),
        (["runtime.executor=cuda_graph"], "cpu", "eager", None),
    ],
)
def test_the_choice_follows_config_and_device(overrides, device, name, eager_calls):
    executor = choose_executor(load_config("dqn", ["env.env_id=CartPole-v1", *overrides]), torch.device(device))
    assert (executor.name, getattr(executor, "eager_calls", None)) == (name, eager_calls)


@pytest.mark.parametrize(
    ("config", "overrides", "name"),
    [
        ("cartpole_r2d2", [], "compiled"),
        ("cartpole_r2d2", ["policy.learn_unroll_len=40"], "eager"),
        ("cartpole_recurrent_ppo", ["policy.unroll_len=40", "max_env_step=1e7"], "eager"),
        ("cartpole_impala", ["policy.unroll_len=40", "max_env_step=1e7"], "compiled"),  # It has no loop over steps.
    ],
)
def test_long_recurrent_updates_stay_eager(config, overrides, name):
    cfg = load_config(config, overrides)
    policy = POLICY_REGISTRY.get(cfg.policy.type)(cfg.policy)
    trainer(cfg, policy.learn_mode)
    assert policy.executor.name == name


def test_a_resumed_run_keeps_its_executor(caplog):
    assert restore_executor(Executor().state_dict(), CompiledExecutor()).name == "eager"
    assert restore_executor(CompiledExecutor().state_dict(), Executor()).name == "compiled"
    assert "keeps the compiled executor" in caplog.text


def test_without_a_compiler_the_run_goes_on_and_says_so(monkeypatch, caplog):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert not first_update()
    assert caplog.messages == [
        "Running eagerly, because no C++ compiler was found; install g++, or name yours in CXX, for a faster run."
    ]


def test_a_failing_compiler_leaves_its_output_and_no_entry(empty_cache, monkeypatch, caplog):
    monkeypatch.setenv("CXX", shutil.which("false"))
    monkeypatch.setattr(sys, "executable", shutil.which("false"))
    assert not first_update()
    assert Path(caplog.messages[0].partition("its output is in ")[2].rstrip(".")).is_file()
    assert {path.suffix for path in empty_cache.iterdir()} <= {".log", ".lock"}


def test_a_cache_that_others_can_write_is_not_used(empty_cache, caplog):
    empty_cache.mkdir()
    empty_cache.chmod(0o777)
    assert not first_update()
    assert "other users can write" in caplog.text


@pytest.mark.slow
def test_concurrent_runs_compile_once_and_damaged_entries_are_rebuilt(empty_cache, monkeypatch, tmp_path):
    log, compiler = tmp_path / "calls", tmp_path / "logging-g++"
    compiler.write_text(f'#!/bin/sh\necho "$@" >> {log}\nexec g++ "$@"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    script = "from tests.executor.test_cache import first_update; assert first_update()"
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}

    def run_at_once(count):
        runs = [subprocess.Popen([sys.executable, "-c", script], env=variables) for _ in range(count)]
        assert [run.wait() for run in runs] == [0] * count
        return sum("kernel.cpp" in line for line in log.read_text().splitlines())

    assert run_at_once(2) == 1
    assert run_at_once(1) == 1
    for entry in [*empty_cache.glob("*.pt2"), *empty_cache.glob("*.zip")]:
        data = bytearray(entry.read_bytes())
        data[len(data) // 2] ^= 1
        entry.write_bytes(data)
        assert not cache.is_whole(entry)
    assert run_at_once(1) == 2
    assert not [path for path in empty_cache.iterdir() if path.is_dir()]


@pytest.mark.parametrize("algorithm", ["dqn", "ppo", "sac"])
def test_act_and_update_are_compiled_side_by_side(algorithm, empty_cache, monkeypatch):
    builds = []

    def note(traces):
        builds.append({name: traced.digest() for name, traced in traces.items()})
        raise NotCompilableError("this test builds nothing")

    monkeypatch.setattr(building, "build", note)
    train(load_config(CONFIGS[algorithm], ["runtime.executor=compiled", "max_env_step=64"]))
    # The second build is asked for by the real call, so equal digests show that the first guessed it right.
    assert len(builds) == 2 and builds[0] == builds[1] and builds[0].keys() == {"act", "update"}


def test_rational_tanh_is_as_accurate_as_it_says():
    x = torch.cat(
        [torch.linspace(-12, 12, 200_001), torch.logspace(-30, 30, 2001), torch.tensor([torch.inf, -torch.inf])]
    )
    torch.testing.assert_close(rational_tanh(x).double(), x.double().tanh(), rtol=4e-7, atol=0)
    assert rational_tanh(x).abs().max() <= 1
    assert rational_tanh(torch.tensor(torch.nan)).isnan()

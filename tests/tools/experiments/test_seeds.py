import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import filelock
import psutil
import pytest

from ding_like.config import load_config
from ding_like.config.files.overrides import override_key
from ding_like.tools.experiments import jobs
from ding_like.tools.experiments.seed_list import seed_range
from tests.entry.support import TINY, invoke, refused, result_of, rows_of, succeed, write_config
from tests.paths import ROOT
from tests.tools.experiments.support import calls, use_stand_in


@pytest.fixture
def config(monkeypatch):
    use_stand_in(monkeypatch)
    return write_config()


def test_seed_lists():
    assert seed_range("0-2") == [0, 1, 2] and seed_range("7, 3-4,0") == [7, 3, 4, 0]


@pytest.mark.parametrize(
    ("text", "words"), [("4-0", "Write 0-4"), ("0-2,2", "twice"), ("0..4", "such as 0-4"), ("0-1000", "more than")]
)
def test_bad_seed_lists(text, words):
    assert words in refused("train", "ppo", "--seeds", text)


@pytest.mark.parametrize(
    ("overrides", "runs", "expected"),
    [
        ([], 20, (8, ["runtime.threads=1"])),
        ([], 1, (1, [])),
        (["runtime.threads=3"], 20, (2, [])),
        (["env.manager.type=subprocess"], 20, (4, ["runtime.threads=1"])),  # Each has two env workers.
        (["runtime.collectors=3"], 20, (2, ["runtime.threads=1"])),
        (["policy.cuda=true"], 20, (1, [])),
    ],
)
def test_runs_share_the_cores(overrides, runs, expected, monkeypatch):
    monkeypatch.setattr(jobs, "usable_cores", lambda: 8)
    assert jobs.share_cores(load_config(TINY, overrides), runs, None) == expected


def test_a_failing_seed_spares_the_others_and_alone_is_tried_again(config):
    Path("orders.json").write_text('{"seed1": "fail"}')
    result = invoke("train", config, "--seeds", "0-2", "--jobs", 2)
    assert result.exit_code == 1 and "1 of 3 seeds failed:\n- seed 1: the env is on fire." in result.stderr
    assert "seed 2 | at work" in result.stdout and Path("run/seed2/output.log").read_text() == "at work\n"
    Path("orders.json").unlink()
    succeed("resume", "run")
    assert [(call["command"], call["seed"]) for call in calls()[3:]] == [("train", "1")]


def test_after_an_interruption_waiting_seeds_start_with_the_config_as_it_was(config):
    Path("orders.json").write_text('{"seed1": "interrupt"}')
    result = invoke("train", config, "--seeds", "0-2", "--jobs", 1, "max_env_step=80")
    assert result.exit_code == 143 and "Continue with: ding-like resume run\n" in result.stderr
    assert result_of("run/seed1")["stop_reason"] == "interrupted" and len(calls()) == 2
    Path(config).unlink()
    Path("orders.json").unlink()
    succeed("resume", "run", "--jobs", 1)
    assert [(call["command"], call["folder"]) for call in calls()[2:]] == [("resume", "seed1"), ("train", "seed2")]
    assert load_config(calls()[-1]["source"]).max_env_step == 80


def test_overrides_of_a_resume_outlive_an_interruption_but_not_a_refusal(config):
    succeed("train", config, "--seeds", "0-1")
    Path("orders.json").write_text('{"seed0": "fail", "seed1": "fail"}')
    refused("resume", "run", "policy.discount_factor=0.5")
    Path("orders.json").write_text('{"seed0": "interrupt"}')
    assert invoke("resume", "run", "max_env_step=99", "--jobs", 1).exit_code == 143
    Path("orders.json").unlink()
    succeed("resume", "run", "--jobs", 1)
    assert calls()[-1] == {"max_env_step": "99", "command": "resume", "source": "run/seed1", "folder": "seed1"}


def test_seeds_join_a_folder_only_if_they_are_new_and_of_its_config(config):
    succeed("train", config, "--seeds", "0")
    assert "already holds seed 0" in refused("train", config, "--seeds", "0-1")
    assert "another max_env_step" in refused("train", config, "--seeds", "1", "max_env_step=5")
    assert "another max_env_step" in refused("train", config, "--seeds", "0", "max_env_step=5")
    assert "already holds a run" in refused("train", config, "--seeds", "1", "exp_name=run/seed0")
    assert "holds seeds" in refused("train", config)
    assert "Keep one" in refused("train", config, "--seeds", "1", "seed=3")
    with filelock.FileLock("run/.lock"):
        assert "Another process" in refused("resume", "run")
    succeed("train", config, "--seeds", "1")
    assert json.loads(Path("run/seeds.json").read_text())["seeds"] == [0, 1] and len(calls()) == 2


def test_overrides_that_every_seed_has_are_not_given_again(config):
    succeed("train", config, "--seeds", "0")
    succeed("resume", "run", "max_env_step=99")
    assert "Every seed has finished" in succeed("resume", "run") and len(calls()) == 2
    assert "another max_env_step" in refused("train", config, "--seeds", "1")
    succeed("train", config, "--seeds", "1", "max_env_step=99")


def test_waiting_seeds_are_neither_forgotten_nor_given_what_the_others_would_refuse(config):
    Path("orders.json").write_text('{"seed0": "interrupt"}')
    assert invoke("train", config, "--seeds", "0-1", "--jobs", 1).exit_code == 143
    Path("orders.json").unlink()
    for change in ("policy.model.encoder_hidden_size_list=[4]", "env.env_id=CartPole-v0", "runtime.collectors=2"):
        assert f"cannot resume with another {override_key(change)}" in refused("resume", "run", change)
    assert len(calls()) == 1 and json.loads(Path("run/seeds.json").read_text())["overrides"] == []
    assert "still unfinished: 0, 1. Continue with" in succeed("train", config, "--seeds", "2")


def test_a_command_for_one_run_names_a_seed(config):
    succeed("train", config, "--seeds", "3-4")
    more = {"export": ["--out", "a.pt2"], "collect": ["--steps", 1, "--out", "data"], "battle": ["random"]}
    for name in ("eval", "ope", "show", "check", *more):
        assert "Name one of its runs: the first is run/seed3" in refused(name, "run", *more.get(name, ()))


def test_the_default_folder_has_the_configs_name(config):
    assert "cartpole_ppo" in refused("train", "cartpole_pop", "--seeds", "3") and not Path("runs").exists()
    succeed("train", "cartpole_ppo", "--seeds", "3")
    assert Path("runs/cartpole_ppo/seed3/result.json").exists()


@pytest.mark.slow
def test_a_seed_is_the_run_that_it_would_be_alone():
    config = write_config(runtime={"executor": "eager"})
    assert "seed 3 | Stopped by max_env_step at 64" in succeed("train", config, "--seeds", "3", "exp_name=it's 1: a")
    succeed("train", config, "seed=3")
    assert rows_of("it's 1: a/seed3") == rows_of("run")


def started(*arguments, until):
    """Return the command, in a process group of its own, and its descendants once the files `until` exist."""
    process = subprocess.Popen(
        [sys.executable, "-m", "ding_like", *arguments],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not all(Path(each).exists() for each in until):
        assert process.poll() is None
        time.sleep(0.05)
    return process, psutil.Process(process.pid).children(recursive=True)


def wait_until_gone(processes):
    deadline = time.monotonic() + 60
    for process in processes:
        try:
            while process.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline
                time.sleep(0.05)
        except psutil.NoSuchProcess:
            pass


@pytest.mark.slow
@pytest.mark.parametrize(("send", "number", "status"), [(os.killpg, signal.SIGINT, 130), (os.kill, signal.SIGKILL, -9)])
def test_ctrl_c_or_a_killed_parent_saves_every_seed_and_leaves_no_process(send, number, status):
    # An iteration outlasts the request to stop, which must not count as a second signal.
    Path("slowly.py").write_text("import time\n\ndef nap(ctx):\n    time.sleep(0.8)\n")
    config = write_config(max_env_step=10**6, runtime={"executor": "eager"}, middleware=[{"use": "slowly:nap"}])
    logs = ["run/seed0/metrics.jsonl", "run/seed1/metrics.jsonl"]
    process, children = started("train", config, "--seeds", "0-2", "--jobs", "2", until=logs)
    send(process.pid, number)
    assert process.wait() == status and len(children) == 2
    wait_until_gone(children)
    assert [result_of(f"run/seed{seed}")["stop_reason"] for seed in (0, 1)] == ["interrupted"] * 2
    if number == signal.SIGINT:
        budget = max(result_of(f"run/seed{seed}")["env_step"] for seed in (0, 1)) + 16
        succeed("resume", "run", f"max_env_step={budget}")
        assert [result_of(f"run/seed{seed}")["env_step"] for seed in range(3)] == [budget] * 3
        succeed("train", write_config(max_env_step=budget, runtime={"executor": "eager"}, exp_name="alone", seed=1))
        assert rows_of("run/seed1") == rows_of("alone")


@pytest.mark.slow
def test_a_second_ctrl_c_ends_a_hung_seed_and_its_env_workers_and_a_python_config_resumes():
    Path("hung.py").write_text(
        "import pathlib, time\n\n"
        "def hang(ctx):\n"
        "    if not pathlib.Path('hangs').exists():\n"
        "        pathlib.Path('hangs').touch()\n"
        "        time.sleep(500)\n"
    )
    Path("mine.py").write_text(f"main_config = {TINY | {'middleware': [{'use': 'hung:hang'}]}}")
    settings = "env.manager.type=subprocess", "runtime.executor=eager"
    process, children = started("train", "mine.py", "--seeds", "4", *settings, until=["hangs"])
    os.killpg(process.pid, signal.SIGINT)
    time.sleep(1)
    assert process.poll() is None and len(children) > 1
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(60) == 130
    wait_until_gone(children)
    succeed("resume", "run")
    assert result_of("run/seed4")["env_step"] == 64 and load_config("run/seed4/config.yaml").seed == 4

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
import torch
from gymnasium.spaces import Discrete
from gymnasium.wrappers import TransformObservation

from ding_like.envs import SubprocessEnvManagerV2, create_env_manager
from ding_like.envs.faults import InvalidObservationError, NonFiniteError
from ding_like.utils import ConfigError, EnvError
from tests.envs.support import play
from tests.envs.toy_envs import CounterEnv, FaultyEnv, WalkEnv
from tests.paths import ROOT

WORKERS = SubprocessEnvManagerV2


def failure(build, fault, at, **options):
    """Run a sound env beside a faulty one, and return the error."""
    children, start = set(multiprocessing.active_children()), time.monotonic()
    with pytest.raises(EnvError) as caught:
        play(build(CounterEnv, partial(FaultyEnv, fault, at), **options), 10)
    assert time.monotonic() - start < 10
    assert set(multiprocessing.active_children()) <= children
    return caught.value


@pytest.mark.parametrize(
    ("at", "place"),
    [
        ("constructor", "in its constructor"),
        ("reset", "in reset before step 1"),
        (7, "at step 7 (step 2 of its episode)"),
    ],
)
def test_an_env_that_raises_is_named_with_its_line(build, kind, at, place):
    error = failure(build, "raise", at, kind=kind)
    assert str(error).startswith(f"Env 1, {place}, raised ZeroDivisionError: the toy broke (at ")
    file, line = str(error).rpartition("(at ")[2].partition(").")[0].split(":")
    assert "the toy broke" in Path(file).read_text().splitlines()[int(line) - 1]
    assert "Traceback" not in str(error)
    assert isinstance(error.__cause__, ZeroDivisionError) or "in misbehave" in str(error.__cause__)


@pytest.mark.parametrize(
    ("fault", "at", "words"),
    [
        ("nan_obs", 7, "obs holds NaN"),
        ("nan_obs", 5, "obs holds NaN"),  # A final observation.
        ("nan_obs", "reset", "obs holds NaN"),
        ("inf_obs", 7, "obs holds inf"),
        ("shape", 7, "obs has shape (2,)"),
        ("nan_reward", 7, "reward: NaN"),
        ("huge_reward", 7, "reward: 1e+300"),
        ("no_reward", 7, "reward: None"),
    ],
)
def test_an_invalid_value_is_named_by_env_step_and_field(build, kind, fault, at, words):
    error = failure(build, fault, at, kind=kind)
    place = "in reset" if at == "reset" else f"at step {at} (step {2 if at == 7 else 5} of its episode)"
    assert str(error).startswith(f"Env 1, {place}") and words in str(error)
    assert type(error) is {"shape": InvalidObservationError, "no_reward": EnvError}.get(fault, NonFiniteError)


def test_a_discrete_observation_out_of_range_is_a_fault_and_no_snapshot_follows(build):
    manager = build(lambda: TransformObservation(CounterEnv(9), lambda obs: int(obs[0]), Discrete(3)))
    with pytest.raises(EnvError, match=r"Env 0, at step 3 .* obs holds 3, which is outside Discrete\(3\)"):
        play(manager, 3)
    with pytest.raises(EnvError, match="closed after a fault"):
        manager.state_dict()


@pytest.mark.quick_cases(3)
@pytest.mark.parametrize(("fault", "at"), [("hang", 3), ("spin", 3), ("hang", "reset"), ("hang", "constructor")])
def test_an_env_that_hangs_times_out(build, kind, fault, at):
    key = "step_timeout" if at == 3 else "reset_timeout"
    message = str(failure(build, fault, at, kind=kind, **{key: 0.6}))
    assert message.startswith("Env 1, at step 3" if at == 3 else "Env 1, in ")
    assert "timeout of 0.6 s" in message and key in message


def test_a_hang_is_interrupted_off_the_main_thread_too(build):
    with ThreadPoolExecutor(1) as pool:
        assert "hung" in str(pool.submit(failure, build, "spin", 3, step_timeout=0.2).result(20))


def test_time_between_steps_and_many_slow_steps_are_no_hang(build):
    manager = build(
        lambda: TransformObservation(CounterEnv(), lambda obs: time.sleep(0.03) or obs, None), step_timeout=0.3
    )
    play(manager, 12)
    time.sleep(0.5)
    assert len(play(manager, 1)) == 1


def test_ctrl_c_is_not_an_env_failure(build):
    with pytest.raises(KeyboardInterrupt):
        play(build(partial(FaultyEnv, "interrupt")), 3)


def test_a_worker_that_dies_gives_its_exit_code(build):
    assert "Env 1, at step 3 (step 3 of its episode), died: its worker ended with exit code 7" in str(
        failure(build, "exit", 3, kind=WORKERS)
    )
    manager = build(CounterEnv, kind=WORKERS)
    manager._workers[0].process.kill()
    with pytest.raises(EnvError, match=r"exit code -9 \(SIGKILL\)"):
        play(manager, 2)


def test_close_returns_though_an_env_hangs_in_it(build, kind, monkeypatch):
    for module in ("core.watchdog", "workers.manager"):
        monkeypatch.setattr(f"ding_like.envs.{module}.CLOSE_SECONDS", 0.3)
    children = set(multiprocessing.active_children())
    manager = build(partial(FaultyEnv, "hang", "close"), kind=kind)
    start = time.monotonic()
    manager.close()
    manager.close()
    assert time.monotonic() - start < 5 and set(multiprocessing.active_children()) <= children


def test_workers_outlive_stop_signals_and_the_thread_that_launched_them(build):
    with ThreadPoolExecutor(1) as pool:
        manager = pool.submit(build, CounterEnv, kind=WORKERS).result()
    for number in (signal.SIGINT, signal.SIGTERM):
        os.kill(manager._workers[0].process.pid, number)
    time.sleep(0.1)
    assert play(manager, 3)[-1][2].episodes[0].return_ == 3


def test_forked_workers_do_not_share_the_global_streams(build):
    rows = play(build(*[partial(WalkEnv, "global")] * 2, kind=WORKERS), 2)
    np.testing.assert_equal(rows, play(build(*[partial(WalkEnv, "global")] * 2, kind=WORKERS), 2))
    assert rows[0][0][0] != rows[0][0][1]


def test_a_worker_has_one_thread_and_drops_info_that_cannot_be_sent(build):
    class Reporting(CounterEnv):
        def step(self, action):
            return *super().step(action)[:4], {"threads": torch.get_num_threads(), "lock": threading.Lock()}

    torch.set_num_threads(2)
    try:
        manager = build(partial(Reporting, 1), kind=WORKERS)
    finally:
        torch.set_num_threads(1)
    assert play(manager, 1)[0][2].episodes[0].info == {"threads": 1}


@pytest.mark.slow
def test_spawned_workers_take_a_config_registered_only_here_and_explain_a_lambda_that_needs_it(build, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("OnlyHere-v0", lambda: CounterEnv(1))
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    configured = create_env_manager({"env_id": spec.id}, "collector")._env_fn[0]
    with pytest.raises(EnvError, match=r"Env 1, in its constructor.*OnlyHere.*inside the env's factory"):
        build(configured, lambda: gymnasium.make("OnlyHere-v0"), kind=WORKERS, context="spawn")


def test_a_factory_that_cannot_reach_a_spawned_worker_is_refused(build):
    with pytest.raises(ConfigError, match="cannot be sent"):
        build(partial(CounterEnv, threading.Lock()), kind=WORKERS, context="spawn")


def run_script(text):
    Path("script.py").write_text(f"from ding_like.envs import *\nfrom tests.envs.toy_envs import *\n{text}")
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    return subprocess.Popen([sys.executable, "script.py"], env=environment, stderr=subprocess.PIPE, text=True)


@pytest.mark.slow
def test_a_script_without_a_main_guard_is_told_so():
    script = run_script("SubprocessEnvManagerV2([CounterEnv], {'context': 'spawn'}).launch()")
    assert 'if __name__ == "__main__"' in script.communicate(timeout=120)[1].splitlines()[-1]


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["SIGKILL", "SIGINT", "raise"])
def test_workers_go_with_their_parent(ending):
    script = run_script(
        "import signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "import ding_like.envs.workers.manager as module\nmodule.CLOSE_SECONDS = 0.3\n"
        "manager = SubprocessEnvManagerV2([CounterEnv, lambda: FaultyEnv('hang', 1)], {'workers': 2})\n"
        "manager.launch()\n"
        + ("Path('hanging').touch()\ntime.sleep(1)\n1 / 0" if ending == "raise" else "manager.step([0, 0])")
    )
    try:
        while not Path("hanging").exists():
            assert script.poll() is None, script.stderr.read()
            time.sleep(0.02)
        workers = psutil.Process(script.pid).children()
        assert len(workers) == 2
        if ending != "raise":
            script.send_signal(getattr(signal, ending))
        # The workers hold the same pipe, so it ends only when they have all gone.
        assert "EnvError" not in script.communicate(timeout=15)[1]
    finally:
        script.kill()

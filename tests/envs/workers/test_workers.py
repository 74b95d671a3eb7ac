"""Several envs to a worker, and the memory that they share with the manager."""

import gc
import os
import random
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from gymnasium.wrappers import TimeLimit, TransformObservation

from ding_like.envs import SubprocessEnvManagerV2
from ding_like.envs.workers.global_streams import GlobalStreams
from ding_like.utils import EnvError
from tests.envs.support import play, reloaded, slow
from tests.envs.toy_envs import CounterEnv, FaultyEnv, SavingWalkEnv, WalkEnv

WORKERS = SubprocessEnvManagerV2


class Drawing:
    """Draws from all the global generators, but not at every step."""

    def draw(self):
        if self.np_random.random() < 0.5:
            return 0.0
        return random.gauss(0, 1) + random.random() + np.random.normal() + torch.rand(()).item()


@pytest.mark.parametrize("base", [WalkEnv, SavingWalkEnv])
def test_the_worker_count_changes_no_transition_even_across_a_resume(build, base):
    env = type("Env", (Drawing, base), {})
    env_fn = [lambda limit=limit: TimeLimit(env(), limit) for limit in (5, 8, 13)]
    alone, shared = (build(*env_fn, kind=WORKERS, workers=count) for count in (3, 1))
    np.testing.assert_equal(play(shared, 19), play(alone, 19))
    other = reloaded(build, shared, *env_fn, kind=WORKERS, workers=2)
    np.testing.assert_equal(play(other, 20), play(alone, 20))
    assert other.inexact == []


def test_switching_streams_skips_and_repeats_no_draw(monkeypatch):
    monkeypatch.setattr(GlobalStreams, "_current", None)
    original, streams, drawn = np.random.get_bit_generator(), [GlobalStreams(), GlobalStreams()], [[], []]
    try:
        for time_ in range(400):  # Long enough for the generator to refill its 624 words.
            for index, own in enumerate(streams):
                own.use()
                if time_ == 0:
                    random.seed(index)
                    own.settle()
                elif time_ % 7 > 2:
                    drawn[index].append(random.gauss(0, 1) + random.random())
    finally:
        np.random.set_bit_generator(original)
    for index, values in enumerate(drawn):
        reference = random.Random(index)
        assert values == [reference.gauss(0, 1) + reference.random() for _ in values]


def test_workers_default_to_the_usable_cores_and_never_outnumber_the_envs(build, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 2, 5}, raising=False)
    assert [link.indices for link in build(*[CounterEnv] * 5, kind=WORKERS)._workers] == [[0, 1], [2, 3], [4]]
    assert len(build(CounterEnv, kind=WORKERS, workers=8)._workers) == 1


@pytest.mark.quick_cases(3)
@pytest.mark.parametrize(("fault", "words"), [("raise", "raised Zero"), ("hang", "hung"), ("exit", "died")])
@pytest.mark.parametrize(("at", "place"), [(3, "at step 3"), ("reset", "in reset"), ("constructor", "in its con")])
def test_the_env_at_fault_is_named_among_its_neighbours(build, fault, words, at, place):
    env_fn = [CounterEnv] * 4 + [partial(FaultyEnv, fault, at), CounterEnv]
    timeout = {"step_timeout" if at == 3 else "reset_timeout": 0.6} if fault == "hang" else {}
    with pytest.raises(EnvError, match=f"^Env 4, {place}.*, {words}"):
        play(build(*env_fn, kind=WORKERS, workers=2, **timeout), 3)


@pytest.mark.slow
def test_timeouts_count_for_each_env_and_not_for_its_worker(build, monkeypatch):
    class SlowToClose(TransformObservation):
        def close(self):
            time.sleep(0.2)
            Path(f"closed_{id(self)}").touch()

    monkeypatch.setattr("ding_like.envs.workers.manager.CLOSE_SECONDS", 0.6)
    env_fn = [lambda: SlowToClose(CounterEnv(), lambda obs: time.sleep(0.2 * obs.item()) or obs, None)] * 5
    manager = build(*env_fn, kind=WORKERS, workers=1, step_timeout=0.5)
    play(manager, 1)
    manager.close()
    assert len(list(Path().glob("closed_*"))) == 5


def test_one_object_cannot_be_two_envs_of_a_worker(build):
    shared = CounterEnv()
    with pytest.raises(EnvError, match=r"Env 1.*same object as env 0"):
        build(lambda: shared, lambda: shared, kind=WORKERS, workers=1)


@pytest.mark.parametrize("context", ["fork", *slow("forkserver")])
def test_observations_are_never_pickled(build, context):
    class Unpicklable(np.ndarray):
        def __reduce_ex__(self, protocol):
            raise AssertionError("pickled")

    env_fn = [lambda: TransformObservation(CounterEnv(), lambda obs: obs.view(Unpicklable), None)] * 2
    rows = play(build(*env_fn, kind=WORKERS, workers=1, context=context), 4)
    assert [step.next_obs[1, 0] for *_, step in rows] == [1, 2, 3, 1]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_shared_memory_has_no_name_and_goes_with_close(build):
    def held():
        return Path("/proc/self/maps").read_text().count("memfd:ding_like_envs (deleted)"), psutil.Process().num_fds()

    gc.collect()  # The errors of earlier tests may hold managers.
    before = held()
    manager = build(CounterEnv, CounterEnv, kind=WORKERS)
    assert held()[0] > before[0]
    manager.close()
    assert all(now <= then for now, then in zip(held(), before, strict=True))

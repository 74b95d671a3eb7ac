"""Under `max_faults`, an env that fails is rebuilt, and nothing that it did not do reaches the data or a score."""

from contextlib import closing
from functools import partial
from itertools import product
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from ding_like.envs import BaseEnvManager, BaseEnvManagerV2, SubprocessEnvManagerV2, create_env_manager
from ding_like.envs.core import recovery
from ding_like.envs.faults import NonFiniteError
from ding_like.envs.vector.manager import VectorEnvManager
from ding_like.rollout import evaluate, roll_out
from ding_like.utils.errors import ConfigError, EnvError
from tests.entry.support import slow
from tests.envs.flaky_envs import Flaky, check_rows, fail, first_time, vector
from tests.envs.support import reloaded

LOCAL, WORKERS = BaseEnvManagerV2, SubprocessEnvManagerV2


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(recovery, "FIRST_WAIT", 0.0)


def zeros(obs):
    return {"action": np.zeros(len(obs), np.int64)}


def rows_of(manager, steps, **options):
    arrays = roll_out(manager, zeros, steps, ("action",), **options).batch.arrays
    check_rows(arrays)
    return arrays


def manager_of(kind, count, cfg, **arguments):
    if kind == "vector":
        manager = VectorEnvManager(partial(vector, **arguments), count, cfg)
    else:
        manager = {"base": LOCAL, "subprocess": WORKERS}[kind]([partial(Flaky, **arguments)] * count, cfg)
    manager.seed(0)
    return closing(manager)


@pytest.mark.parametrize(
    ("kind", "how"),
    [
        *((LOCAL, how) for how in ("raise", "hang", "nan", "inf", "none")),
        (WORKERS, "die"),
        (WORKERS, "nan"),
        *slow(*((WORKERS, how) for how in ("raise", "hang", "inf", "none"))),
    ],
)
def test_a_faulty_step_costs_one_row_and_leaves_the_other_envs_alone(build, kind, how, caplog):
    timeout = {"step_timeout": 0.3 if kind is LOCAL else 2.0} if how == "hang" else {}
    manager = build(Flaky, partial(Flaky, how, at=[3], once=True), Flaky, kind=kind, max_faults=1, **timeout)
    forgotten = []
    rollout = roll_out(manager, zeros, 8, ("action",), forgotten.extend)
    arrays, sound = rollout.batch.arrays, rows_of(build(Flaky, Flaky, Flaky), 8)
    check_rows(arrays)
    assert arrays["episode_step"][8:15].tolist() == [0, 1, 0, 1, 2, 3, 4]
    assert np.flatnonzero(arrays["truncated"]).tolist() == [9]
    assert rollout.last_rows == [7, 14, 22]
    np.testing.assert_array_equal(arrays["obs"][np.r_[:8, 15:23]], sound["obs"][np.r_[:8, 16:24]])
    # Of the 13th, 15th and 23rd steps that were tried, one had been lost by then.
    assert [(made, each.env, each.length) for made, each in rollout.endings] == [(12, 0, 5), (14, 2, 5), (22, 1, 5)]
    assert forgotten == [1, 0, 2, 1]
    (report,) = manager.faults.take_reports()
    assert report.startswith("Env 1, at step 3 (step 3 of its episode),")
    assert f"{report} Rebuilding it: fault 1 of at most 1." in caplog.messages


@pytest.mark.parametrize(("kind", "seed"), [*product(["base", "vector"], range(3)), *slow(("subprocess", 2))])
def test_random_faults_never_invent_a_transition(kind, seed):
    rng = np.random.default_rng(seed)
    count, how = int(rng.integers(1, 5)), ["raise", "nan", "inf"][seed]
    cfg = {"max_faults": 1000, "workers": 2}
    with manager_of(kind, count, cfg, how=how, chance=0.1, resets=[1, 2, 3]) as manager:
        manager.measure({"cost": "sum"})
        manager.launch()
        rollout = roll_out(manager, zeros, 40, ("action",))
        arrays = rollout.batch.arrays
        check_rows(arrays)
        assert manager.faults.count > 3
        assert (arrays["cost"] == 1).all()
        # An episode's rows run from its first step to a last one that is marked, unless it is still under way.
        for episode in np.unique(arrays["env_data_id"]):
            own = arrays["env_data_id"] == episode
            assert arrays["episode_step"][own].tolist() == list(range(own.sum()))
            ends = (arrays["terminated"] | arrays["truncated"])[own].tolist()
            assert ends == [False] * (own.sum() - 1) + [episode not in manager.episode_ids]
        assert len(rollout.endings) == arrays["terminated"].sum()
        assert all(each.length == each.measures["cost"] == 5 for _, each in rollout.endings)


@pytest.mark.parametrize(
    ("kind", "how"), [("base", "raise"), ("base", "nan"), ("vector", "raise"), *slow(("subprocess", "die"))]
)
def test_a_faulty_reset_is_repeated_with_its_seed_and_costs_nothing(kind, how):
    with manager_of(kind, 2, {"max_faults": 2}, how=how, resets=[1, 2]) as flaky, manager_of(kind, 2, {}) as sound:
        flaky.launch()
        sound.launch()
        np.testing.assert_equal(rows_of(flaky, 17), rows_of(sound, 17))
        assert flaky.faults.count == 2


def test_envs_that_share_a_worker_are_truncated_with_it(build):
    manager = build(Flaky, partial(Flaky, "die", [2], True), Flaky, kind=WORKERS, workers=2, max_faults=1)
    manager.advance(np.zeros(3, np.int64))
    step = manager.advance(np.zeros(3, np.int64))
    assert (step.lost, step.abandoned, step.episodes) == ([0, 1], [0, 1], [])
    assert step.truncated.tolist() == [True, True, False]
    assert manager.episode_steps.tolist() == [0, 0, 2]


@pytest.mark.parametrize("kind", [LOCAL, *slow(WORKERS)])
def test_a_constructor_is_tried_again_but_not_for_ever(build, kind):
    def licensed():
        if first_time("licence"):
            raise OSError("no licence")
        return Flaky()

    manager = build(licensed, licensed, kind=kind, max_faults=1)
    assert len(rows_of(manager, 2)["reward"]) == 4
    assert manager.faults.take_reports()[0].partition(", ")[2].startswith("in its constructor, raised OSError")
    with pytest.raises(EnvError, match=r"ZeroDivisionError.*failed to start 10 times in a row"):
        build(lambda: 1 / 0, kind=kind, max_faults=1000)


def test_the_error_names_the_setting_and_the_limit(build):
    with pytest.raises(EnvError, match=r"solver diverged.* set env\.manager\.max_faults\.$"):
        rows_of(build(partial(Flaky, at=[2])), 2)
    manager = build(partial(Flaky, "nan", at=[2]), max_faults=2)
    with pytest.raises(NonFiniteError, match=r"at step 6 .* more than env\.manager\.max_faults=2"):
        rows_of(manager, 6)
    assert manager.closed


def test_ctrl_c_is_no_fault(build):
    class Interrupted(Flaky):
        def step(self, action):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rows_of(build(Interrupted, max_faults=5), 1)


def test_the_old_env_is_closed_before_the_new_one_is_built(build):
    events = []

    class Exclusive(Flaky):
        def __init__(self):
            super().__init__(at=[2], once=True)
            events.append("built")

        def close(self):
            events.append("closed")

    manager = build(Exclusive, max_faults=1)
    first = manager.env_ref
    rows_of(manager, 3)
    assert events == ["built", "closed", "built"]
    assert manager.env_ref is not first


@pytest.mark.parametrize("kind", ["base", "vector", *slow("subprocess")])
def test_a_new_env_gets_what_was_set_on_the_old_one(kind):
    with manager_of(kind, 2, {"max_faults": 1}, at=[2], once=True) as manager:
        manager.launch()
        for index in range(2):  # In workers, either may be the one that fails.
            manager.set_attr("bonus", 7 + index, indices=index)
        roll_out(manager, zeros, 3, ("action",))
        assert (manager.get_attr("bonus"), min(manager.get_attr("steps"))) == ([7, 8], 1)


def test_a_vector_env_that_is_an_object_is_reset():
    env = vector(2, at=[2], once=True, heals=True)
    with closing(VectorEnvManager(env, cfg={"max_faults": 1})) as manager:
        manager.launch()
        assert rows_of(manager, 4)["episode_step"].tolist() == [0, 0, 1] * 2
        assert manager.env_ref is env
        assert not env.closed


def test_what_cannot_be_rebuilt_is_refused():
    with pytest.raises(ConfigError, match="max_faults"):
        create_env_manager({"type": "batched_cartpole", "manager": {"max_faults": 1}}, "collector")
    with closing(gymnasium.vector.AsyncVectorEnv([Flaky])) as env, pytest.raises(ConfigError, match="function"):
        VectorEnvManager(env, cfg={"max_faults": 1})


@pytest.mark.parametrize("kind", ["base", "vector", *slow("subprocess")])
def test_a_chance_fault_leaves_an_evaluation_as_it_would_be(kind):
    def returns(**arguments):
        with manager_of(kind, 2, {"max_faults": 9}, **arguments) as manager:
            result = evaluate(manager, zeros, 5, 100, 0)
        return [[each.return_ for each in result.episodes if each.env == env] for env in range(2)], result

    flaky, result = returns(at=[3, 9], once=True, resets=[2])
    assert flaky == returns()[0]
    assert (len(result.faults), result.replaced) == (3, 0)


def test_an_episode_that_always_fails_is_replaced_and_the_others_keep_their_seeds(caplog):
    def returns(chance):
        with manager_of("base", 1, {"max_faults": 99}, chance=chance) as manager:
            result = evaluate(manager, zeros, 12, 100, 0)
        return result.returns, result

    flaky, result = returns(0.08)
    assert 0 < result.replaced == (flaky != returns(0.0)[0]).sum() < 12
    assert all(each.length == 5 for each in result.episodes)
    assert f"{result.replaced} of 12 evaluation episodes" in caplog.text


def test_a_snapshot_keeps_the_count_and_the_rebuilt_envs(build):
    factories = [partial(Flaky, chance=0.15)] * 2
    manager = build(*factories, max_faults=50)
    rows_of(manager, 13)
    other = reloaded(build, manager, *factories, max_faults=50)
    assert other.faults.count == manager.faults.count > 0
    assert not other.inexact
    np.testing.assert_equal(rows_of(other, 20), rows_of(manager, 20))


@pytest.mark.parametrize(
    ("kind", "how"), [("base", "raise"), ("vector", "raise"), *slow(("base", "hang"), ("subprocess", "die"))]
)
def test_a_fault_in_the_replay_of_a_resume_does_not_make_it_inexact(kind, how):
    cfg = {"max_faults": 1, "workers": 1, "step_timeout": 1.0 if how == "hang" else 60.0}
    make = partial(manager_of, kind, 2, cfg, how=how, at=[2], once=True)
    first_time(2)
    with make() as manager, make() as other:
        manager.launch()
        rows_of(manager, 3)
        Path("failed_2").unlink()
        other.load_state_dict(manager.state_dict())
        assert (Path("failed_2").exists(), other.inexact, other.faults.count) == (True, [], 0)
        np.testing.assert_equal(rows_of(other, 4), rows_of(manager, 4))


def test_an_env_that_fails_in_every_replay_begins_anew(build):
    manager = build(Flaky)
    rows_of(manager, 3)
    other = reloaded(build, manager, partial(Flaky, at=[2]), max_faults=1)
    assert "failed in each of 3 replays" in other.inexact[-1]
    assert rows_of(other, 1)["episode_step"].tolist() == [0]


def test_a_worker_that_died_between_steps_does_not_stop_a_snapshot(build):
    manager = build(Flaky, Flaky, kind=WORKERS, max_faults=1)
    rows_of(manager, 2)
    manager._workers[1].process.kill()
    manager._workers[1].process.join()
    assert [each["length"] for each in manager.state_dict()["envs"]] == [2, 0]
    assert manager.faults.count == 1


def test_di_engines_api_marks_the_step_as_abnormal(build):
    manager = build(partial(Flaky, at=[1]), Flaky, kind=BaseEnvManager, max_faults=1)
    steps = manager.step({0: 0, 1: 0})
    assert [(index, each.done, each.info.get("abnormal")) for index, each in steps.items()] == [
        (0, True, True),
        (1, False, None),
    ]


def test_training_after_a_restart_does_not_repeat_a_failed_episode():
    """A resumed run would not, as no snapshot says that the envs were restarted."""
    with manager_of("base", 1, {"max_faults": 1}, at=(2,), once=True) as manager:
        manager.restart()
        first, second = rows_of(manager, 3)["obs"][:, 0]
    assert first != second


class TwoLives(gymnasium.Wrapper):
    """Ends a life at the second step. The reset after that goes on with the episode."""

    goes_on = False

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.goes_on = obs[1] == 2
        return obs, reward, terminated or self.goes_on, truncated, info

    def reset(self, **arguments):
        if self.goes_on:
            self.goes_on = False
            fail("raise" if self.unwrapped.how == "between" and first_time("between") else "")
            return self.unwrapped.see(), {}
        return self.env.reset(**arguments)


@pytest.mark.parametrize("faulty", [{"at": (2,), "once": True}, {"how": "between"}])
def test_a_life_that_ends_beside_a_fault_is_no_episode(faulty):
    def make(**arguments):
        return TwoLives(gymnasium.wrappers.RecordEpisodeStatistics(Flaky(**arguments)))

    with closing(LOCAL([make, partial(make, **faulty)], {"max_faults": 1})) as manager:
        manager.seed(0)
        manager.measure({"cost": "sum"})
        manager.launch()
        ended = [episode for _, episode in roll_out(manager, zeros, 7, ("action",)).endings]
    assert manager.faults.count == 1
    assert [(episode.env, episode.measures["cost"]) for episode in ended] == [(0, 5), (1, 5)]

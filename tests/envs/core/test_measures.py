import pickle
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList

from ding_like import envs
from ding_like.envs.core.measures import measure_columns, measure_statistics
from ding_like.envs.core.tally import Tally
from ding_like.utils.errors import ConfigError, EnvError
from ding_like.utils.storage import load_file, save_file
from tests.envs.metered_envs import KEYS, BatchedPlant, Plant, info_at, measures_of


class Own(envs.VecEnv):
    def __init__(self):
        super().__init__(3)
        self.state = np.zeros((3, 2))

    def _describe(self):
        return envs.EnvInfo(Plant.observation_space, Plant.action_space, None)

    def _reset(self, indices):
        for index in indices:
            self.state[index] = 0, 1 + self.seeds.next(index) % 6
        return self.state

    def _step(self, actions, active):
        self.state[:, 0] += 1 if active is None else active
        time, length = self.state.T
        infos = {i: info_at(time[i], actions[i]) | {"is_success": actions[i] == 1} for i in range(3)}
        return self._record(self.state, np.ones(3), time == length, np.zeros(3, bool), active, infos)

    def _save(self):
        return {"state": self.state.copy()}

    def _load(self, state):
        self.state = state["state"].copy()


def vector(kind, mode=AutoresetMode.NEXT_STEP, wrap=lambda env: env):
    return lambda: envs.VectorEnvManager(wrap(kind([Plant] * 3, autoreset_mode=mode)))


MANAGERS = {
    "base": lambda: envs.BaseEnvManagerV2([Plant] * 3),
    "subprocess": lambda: envs.SubprocessEnvManagerV2([Plant] * 3, {"workers": 2}),
    "vector": vector(SyncVectorEnv),
    "same_step": vector(SyncVectorEnv, AutoresetMode.SAME_STEP, gymnasium.vector.VectorWrapper),
    "listed": vector(SyncVectorEnv, wrap=DictInfoToList),
    "async": vector(AsyncVectorEnv),
    "batched": lambda: envs.BatchedEnvManager(BatchedPlant(), 3),
    "own": Own,
}


def started(build, keys=KEYS):
    manager = build()
    manager.measure(keys)
    manager.seed(0)
    manager.launch()
    return manager


def giving(*infos, keys, kind=envs.BaseEnvManagerV2):
    """A manager of one env, whose episodes give these infos."""

    class Scripted(Plant):
        def step(self, action):
            self.time += 1
            info = infos[self.time - 1]
            return np.float32([0, 0]), 1.0, self.time == len(infos), False, info

    return started(lambda: kind([Scripted]), keys)


def one_episode(manager):
    while not (step := manager.advance(np.zeros(1, np.int64))).episodes:
        pass
    return step.episodes[0]


@pytest.mark.parametrize("kind", MANAGERS)
def test_every_manager_gives_the_same_columns_and_measures_across_a_snapshot(kind):
    manager, taken, ended = started(MANAGERS[kind]), [[], [], []], 0
    for time, actions in enumerate(np.random.default_rng(0).integers(3, size=(40, 3))):
        if time == 17:
            assert manager.episode_steps.any()
            save_file("envs", "test", 1, manager.state_dict())
            manager.close()
            manager = started(MANAGERS[kind])
            manager.load_state_dict(load_file("envs", "test", 1))
            assert manager.inexact == []
        times = manager.episode_steps + 1
        step = manager.advance(actions)
        assert len(step) == 5 and list(step.extras) == list(manager.extras) == list(KEYS)
        assert step.extras["cost"].tolist() == (actions * times / 4).tolist()
        assert step.extras["alarm"].tolist() == ((actions == 2) * times).tolist()
        for index, action in enumerate(actions):
            taken[index].append(action)
        for episode in step.episodes:
            index, _, _, info = episode
            np.testing.assert_equal(episode.measures, measures_of(taken[index]))
            assert info["parts"]["wear"] == 9 - actions[index]
            taken[index], ended = [], ended + 1
    manager.close()
    assert ended > 20


@pytest.mark.parametrize("kind", ["base", "subprocess", "vector", "batched", "own"])
def test_an_env_that_stands_still_counts_nothing_and_a_cut_has_its_measures(kind):
    with closing(started(MANAGERS[kind], {"cost": "sum"})) as manager:
        while (long := manager.observations[:, 1] > 2).sum() < 2:
            manager.reset()
        moving, still = long.nonzero()[0][:2].tolist()
        manager.advance(np.full(3, 2))
        step = manager.advance(np.full(3, 2), np.arange(3) != still)
        assert step.extras["cost"][[moving, still]].tolist() == [1.0, 0.0]
        assert [manager.cut(index).measures["cost"] for index in (moving, still, moving)] == [1.5, 0.5, 0.0]


@pytest.mark.parametrize("reduction", ["sum", "mean", "max", "min", "last"])
def test_counting_many_steps_at_once_equals_counting_each(reduction):
    rng, is_under_way = np.random.default_rng(0), np.array([True, False, False, False])
    each, many = Tally(reduction, is_under_way), Tally(reduction, is_under_way)
    for steps in rng.integers(1, 9, 40):
        values = np.where(rng.random((steps, 4)) < 0.5, np.nan, rng.integers(-9, 9, (steps, 4)))
        ends, expected = rng.random((steps, 4)) < 0.2, []
        for row, ended in zip(values, ends, strict=True):
            each.add(row, ~np.isnan(row))
            expected += map(each.finish, ended.nonzero()[0])
        np.testing.assert_equal(many.add_many(values, *ends.nonzero()), expected)


def test_success_is_measured_unasked_and_makes_no_column():
    manager = giving({"is_success": False}, {"is_success": np.True_}, keys=None)
    episode = one_episode(manager)
    assert episode.measures == pickle.loads(pickle.dumps(episode)).measures == {"is_success": 1.0}
    assert not manager.extras and "measures" not in manager.state_dict()
    assert one_episode(giving({"is_success": "perhaps"}, keys=None)).measures == {}


def test_figures_skip_episodes_without_a_value_but_count_those_without_success():
    columns = measure_columns([{"time_to_goal": 4.0, "is_success": 1.0}, {"time_to_goal": np.nan}])
    figures = measure_statistics(columns)
    assert (figures["time_to_goal_mean"], figures["is_success_mean"], figures["is_success_min"]) == (4.0, 0.5, 0.0)


def test_the_parts_of_an_episode_are_measured_as_a_whole():
    class Lives(Plant):
        parts = 0

        def step(self, action):
            self.parts += 1
            whole = {"episode_continues": True} if self.parts % 3 else {"eval_episode_length": 3}
            return np.float32([0, 0]), 1.0, True, False, {"cost": self.parts} | whole

    manager = started(lambda: envs.BaseEnvManagerV2([Lives]), {"cost": "sum"})
    assert [one_episode(manager).measures["cost"] for _ in range(2)] == [1 + 2 + 3, 4 + 5 + 6]


def test_a_key_that_never_comes_is_named_once(caplog):
    manager = giving({"fee": 1.0}, {"cost": 1.0}, keys={"cots": "sum", "fee": "sum"})
    assert [one_episode(manager).measures for _ in range(2)] == [{"cots": 0.0, "fee": 1.0}] * 2
    assert len(caplog.messages) == 1 and "'cots'" in caplog.text and "Did you mean 'cost'?" in caplog.text


def test_a_batched_env_that_lacks_a_key_is_refused():
    with pytest.raises(EnvError, match=r"gives no info\['cots'\].*Did you mean 'cost'"):
        started(MANAGERS["batched"], {"cots": "sum"}).advance(np.zeros(3, np.int64))


@pytest.mark.parametrize(
    ("value", "problem"),
    [("high", "not one number"), ([1, 2], "not one number"), (np.inf, "not a finite"), ({"gas": 1}, "as cost/gas")],
)
def test_an_entry_that_is_no_number_is_the_envs_fault(value, problem):
    with pytest.raises(EnvError, match=rf"Env 0, at step 2 .* invalid info\['cost'\].*{problem}"):
        one_episode(giving({"cost": None}, {"cost": value}, keys={"cost": "sum"}))


@pytest.mark.parametrize(("keys", "problem"), [({"cost": "total"}, "'sum'"), ({"time": "last"}, "another name")])
def test_bad_keys_are_refused(keys, problem):
    with pytest.raises(ConfigError, match=problem):
        MANAGERS["base"]().measure(keys)


def test_an_entry_does_not_replace_a_stock_column():
    manager = giving({"reward": 7.0}, keys={"reward": "sum"})
    step = manager.advance(np.zeros(1, np.int64))
    assert step.extras == {"info_reward": [7.0]} and step.episodes[0].measures == {"reward": 7.0}


def test_a_measure_taken_up_within_an_episode_has_no_value_for_it():
    before, after = (giving({"cost": 1}, {"cost": 2}, keys=keys) for keys in (None, {"cost": "sum"}))
    before.advance(np.zeros(1, np.int64))
    after.load_state_dict(before.state_dict())
    np.testing.assert_equal([one_episode(after).measures["cost"] for _ in range(2)], [np.nan, 3.0])
    assert not after.extras

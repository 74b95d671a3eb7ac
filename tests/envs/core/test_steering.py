"""`call`, `get_attr` and `set_attr` under every manager, and what a resume makes of them."""

import threading
from contextlib import closing
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from ding_like.envs import (
    BaseEnvManagerV2,
    BatchedEnv,
    BatchedEnvManager,
    DingEnvWrapper,
    GameManager,
    SubprocessEnvManagerV2,
    VectorEnvManager,
    create_env_manager,
)
from ding_like.utils.errors import ConfigError, EnvError
from ding_like.utils.storage import pack, unpack

COUNT = 3


class Boat(gymnasium.Env):
    """Its position sums up every value that its settings have had in the episode."""

    observation_space, action_space = spaces.Box(-1e6, 1e6, (2,)), spaces.Discrete(2)

    def __init__(self, wind=0.0):
        self.wind, self.tides, self.hull, self.weights = wind, [0.0], SimpleNamespace(drag=0.0), {"a": 0.0, "b": 0.0}
        self.x, self.left = 0.0, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.left = self.np_random.random() + self.wind + self.tides[0], int(self.np_random.integers(3, 9))
        return np.float32([self.x, self.wind]), {}

    def step(self, action):
        self.x += action + self.wind + self.tides[0] - self.hull.drag + self.weights["a"] - 2 * self.weights["b"]
        self.left -= 1
        return np.float32([self.x, self.wind]), float(self.x), self.left == 0, False, {}

    def push(self, by=1.0):
        self.x += by
        return self.x

    def set_weight(self, name, value):
        self.weights[name] = float(value)

    def lock(self):
        return threading.Lock()


class FuelledBoat(Boat):
    """It carries fuel from one episode to the next."""

    def __init__(self):
        super().__init__()
        self.fuel = 100.0

    def step(self, action):
        self.fuel -= 1
        self.x += self.fuel
        return super().step(action)


class SavingBoat(Boat):
    def state_dict(self):
        return {"x": self.x, "left": self.left}

    def load_state_dict(self, state):
        self.x, self.left = state["x"], state["left"]


class Forwarding(gymnasium.Wrapper):
    """Like Gym's old wrappers, it passes reads on and keeps writes."""

    def __getattr__(self, name):
        return getattr(self.env, name)


class Fleet(BatchedEnv):
    observation_space, action_space = spaces.Box(-1e6, 1e6, (1,)), spaces.Discrete(2)
    reset_noise_size, max_episode_steps, wind = 1, 5, 0.0

    def initial_state(self, noise):
        return noise + self.wind

    def observe(self, state):
        return state

    def transition(self, state, action, noise):
        return state + self.wind, state[:, 0], action > 5


MANAGERS = {
    "base": lambda make: BaseEnvManagerV2([make] * COUNT),
    "subprocess": lambda make: SubprocessEnvManagerV2([make] * COUNT, {"workers": 2}),
    "sync": lambda make: VectorEnvManager(SyncVectorEnv([make] * COUNT)),
    "async": lambda make: VectorEnvManager(AsyncVectorEnv([make] * COUNT)),
}
every_manager = pytest.mark.parametrize("kind", MANAGERS)


def wrapped_boat():
    return gymnasium.wrappers.TimeLimit(Boat(), 50)


def seeded(envs):
    envs.seed(0)
    return closing(envs)


def step(envs):
    return envs.advance(np.ones(envs.env_num, np.int64)).next_obs


@every_manager
def test_orders_reach_the_chosen_envs_through_wrappers_from_the_first_episode_on(kind):
    with seeded(MANAGERS[kind](wrapped_boat)) as envs:
        envs.set_attr("wind", 2.0)
        envs.set_attr("wind", -1.0, indices=1)
        envs.launch()
        assert envs.observations[:, 1].tolist() == envs.get_attr("wind") == [2.0, -1.0, 2.0]
        before = envs.get_attr("x")
        assert envs.call("push", by=3.0, indices=[2, 0]) == [before[2] + 3, before[0] + 3]
        assert envs.get_attr("x", 1) == [before[1]]

        with pytest.raises(ConfigError, match=r"has no attribute 'wnid'. Did you mean 'wind'"):
            envs.set_attr("wnid", 1.0)
        with pytest.raises(ConfigError, match=r"as a method. Use call"):
            envs.set_attr("push", 1.0)
        with pytest.raises(ConfigError, match="not as a method"):
            envs.call("wind")
        with pytest.raises(ConfigError, match="its own reset"):
            envs.call("reset")
        with pytest.raises(ValueError, match="no env 3"):
            envs.get_attr("wind", 3)
        assert step(envs)[:, 1].tolist() == [2.0, -1.0, 2.0]


@pytest.mark.parametrize("kind", ["base", "subprocess"])
def test_what_a_method_raises_is_reported_and_the_envs_go_on(kind):
    with seeded(MANAGERS[kind](Boat)) as envs:
        envs.launch()
        with pytest.raises(EnvError, match=r"Env 0, in call\('set_weight'\), raised ValueError.*test_steering.py"):
            envs.call("set_weight", "a", "heavy")
        if kind == "subprocess":
            with pytest.raises(ConfigError, match="the result cannot be sent"):
                envs.call("lock")
            with pytest.raises(ConfigError, match="the arguments cannot be sent"):
                envs.set_attr("wind", threading.Lock())
        assert step(envs).shape == (COUNT, 2)


@pytest.mark.parametrize("wrap", [Forwarding, DingEnvWrapper])
def test_the_layer_that_owns_the_attribute_gets_it(wrap):
    with seeded(BaseEnvManagerV2([lambda: wrap(Boat())])) as envs:
        envs.set_attr("wind", 4.0)
        envs.launch()
        assert envs.observations[0, 1] == 4.0


def test_each_env_gets_its_own_copy():
    with seeded(MANAGERS["base"](Boat)) as envs:
        envs.set_attr("tides", tides := [1.0])
        tides[0] = envs.get_attr("tides", 0)[0][0] = 5.0
        assert envs.get_attr("tides") == [[5.0], [1.0], [1.0]]


@pytest.mark.parametrize("kind", ["base", "subprocess"])
def test_steering_before_the_seed_leaves_the_episodes_seeded_and_outlasts_a_rebuild(kind):
    with closing(MANAGERS[kind](Boat)) as early, seeded(MANAGERS["base"](Boat)) as late:
        for envs in (early, late):
            envs.set_attr("wind", 2.0)
            envs.call("set_weight", "a", 3.0)
            envs.call("set_weight", "b", 1.0)
            envs.call("tides.insert", 0, 7.0)
        early.seed(0)
        early.launch(), late.launch()
        assert np.array_equal(step(early), step(late))
        assert early.get_attr("tides", 0) == [[7.0, 0.0]]
        early.close()
        early.launch()
        assert early.get_attr("weights", 0) == [{"a": 3.0, "b": 1.0}] and early.get_attr("wind", 0) == [2.0]


@pytest.mark.parametrize("manager", [BaseEnvManagerV2, SubprocessEnvManagerV2])
def test_an_env_that_is_rebuilt_after_a_fault_keeps_its_settings(manager):
    with seeded(manager([Boat] * 2, {"max_faults": 1})) as envs:
        envs.launch()
        envs.set_attr("wind", 2.0, indices=1)
        envs.call("set_weight", "a", 3.0)
        envs.call("tides.clear", indices=1)  # Its next step raises. This is no setter, so it does not last.
        step(envs)
        assert envs.observations[:, 1].tolist() == [0.0, 2.0] and envs.get_attr("tides", 1) == [[0.0]]
        assert envs.get_attr("weights", 1) == [{"a": 3.0, "b": 0.0}]


def test_envs_that_are_one_object_are_steered_together():
    with seeded(BatchedEnvManager(Fleet(), COUNT)) as envs:
        envs.set_attr("wind", 10.0)
        envs.launch()
        assert envs.get_attr("wind") == [10.0] * COUNT and (step(envs) >= 20).all()
        with pytest.raises(ConfigError, match="one object for all 3 envs"):
            envs.set_attr("wind", 1.0, indices=[0])


def steer_at_random(envs, random, names, together=False):
    name, value = random.choice(names), float(random.integers(1, 9)) / 8
    indices = None if together or random.random() < 0.5 else int(random.integers(COUNT))
    if name == "push":
        envs.call("push", value, indices=indices)
    elif name in ("a", "b"):
        envs.call("set_weight", str(name), value, indices=indices)
    else:
        envs.set_attr(str(name), [value] if name == "tides" else value, indices)


def assert_resumes(build, names, seed, together=False):
    """Resume at several points of a run that is steered at random, each time from the last resume."""
    with seeded(build()) as unbroken:
        resumed, randoms = build(), [np.random.default_rng(seed) for _ in range(2)]
        resumed.seed(0)
        unbroken.launch(), resumed.launch()
        for time in range(24):
            for envs, random in zip((unbroken, resumed), randoms, strict=True):
                while random.random() < 0.45:
                    steer_at_random(envs, random, names, together)
            if time % 5 == 2:
                with closing(resumed):
                    state = unpack(pack(resumed.state_dict()))
                resumed = build()
                resumed.load_state_dict(state)
                assert resumed.inexact == []
            assert np.array_equal(step(resumed), step(unbroken))
        resumed.close()


EVERYTHING = ["wind", "tides", "hull.drag", "push"]


@pytest.mark.parametrize(
    ("kind", "make", "names"),
    [
        ("base", wrapped_boat, EVERYTHING),
        ("base", FuelledBoat, ["wind", "tides", "fuel"]),
        ("base", SavingBoat, [*EVERYTHING, "x", "a", "b"]),
        ("base", lambda: gymnasium.make("CartPole-v1"), ["length", "gravity"]),
        ("sync", wrapped_boat, EVERYTHING),
        pytest.param("subprocess", wrapped_boat, EVERYTHING, marks=pytest.mark.slow),
        pytest.param("async", lambda: gymnasium.make("CartPole-v1"), ["length", "gravity"], marks=pytest.mark.slow),
    ],
)
def test_a_resume_is_exact_whenever_the_envs_were_steered(kind, make, names):
    for seed in range(2 if kind == "base" else 1):
        assert_resumes(lambda: MANAGERS[kind](make), names, seed)


@pytest.mark.parametrize("kind", ["base", "sync", pytest.param("subprocess", marks=pytest.mark.slow)])
def test_a_setter_that_was_first_called_in_this_episode_is_not_there_from_the_start_of_a_replay(kind):
    assert_resumes(lambda: MANAGERS[kind](Boat), ["a", "b"], seed=0)


def test_a_setter_that_was_called_in_an_earlier_episode_holds_in_a_replay():
    def build():
        envs = MANAGERS["base"](Boat)
        envs.call("set_weight", "a", 0.0), envs.call("set_weight", "b", 0.0)
        return envs

    assert_resumes(build, ["a", "b"], seed=0)


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (lambda: BatchedEnvManager(Fleet(), COUNT), "wind"),
        (lambda: create_env_manager({"env_id": "CartPole-v1", "manager": {"type": "vector"}}, "collector"), "length"),
    ],
)
def test_envs_that_are_one_object_resume_exactly(build, name):
    assert_resumes(build, [name], seed=0, together=True)


def test_a_setting_that_only_the_resuming_process_has_made_follows_the_replay():
    with seeded(MANAGERS["base"](Boat)) as first, seeded(MANAGERS["base"](Boat)) as second:
        first.launch()
        step(first)
        second.set_attr("wind", 3.0)
        second.load_state_dict(first.state_dict())
        first.set_attr("wind", 3.0)
        assert second.inexact == [] and np.array_equal(step(first), step(second))


@pytest.mark.parametrize(("before", "after", "is_reported"), [(1, 0, True), (1, 1, False), (2, 1, True)])
def test_a_value_that_no_snapshot_can_hold_is_reported_unless_it_is_set_again(before, after, is_reported):
    with seeded(MANAGERS["base"](Boat)) as first, seeded(MANAGERS["base"](Boat)) as second:
        for envs, times in ((first, before), (second, after)):
            for time in range(times):
                envs.set_attr("hull", SimpleNamespace(drag=time))
        second.load_state_dict(unpack(pack(first.state_dict())))
        assert ["did not get 'hull' back" in each for each in second.inexact] == [True] * is_reported


def test_envs_that_were_never_steered_save_nothing_more():
    with seeded(MANAGERS["base"](Boat)) as envs:
        envs.get_attr("wind")
        assert "orders" not in envs.state_dict()


@pytest.mark.slow
def test_the_workers_of_stable_baselines3_are_steered():
    sb3 = pytest.importorskip("stable_baselines3.common.vec_env")
    from ding_like.envs.given.sb3 import from_sb3

    with seeded(VectorEnvManager(from_sb3(sb3.SubprocVecEnv([wrapped_boat] * 2, "fork")))) as envs:
        envs.set_attr("wind", 2.0, indices=1)
        with pytest.raises(ConfigError, match="has no attribute 'wnid'"):
            envs.get_attr("wnid")
        envs.launch()
        assert step(envs)[:, 1].tolist() == envs.get_attr("wind") == [0.0, 2.0]
        assert envs.call("push", 0.0, indices=0) == envs.get_attr("x", 0)
        envs.env_ref.venv.close()


def test_games_are_steered_and_resume_exactly():
    pytest.importorskip("pettingzoo")
    from tests.league.games import Lives

    class Scored(Lives):
        bonus = 0.0

        def step(self, actions):
            views, rewards, *rest = super().step(actions)
            return views, {agent: reward + self.bonus for agent, reward in rewards.items()}, *rest

    def play(games):
        return games.advance({seat.name: np.zeros(2, np.int64) for seat in games.seats})

    with seeded(GameManager([Scored] * 2)) as games, closing(GameManager([Scored] * 2)) as resumed:
        games.launch()
        for bonus in (1.0, 10.0):
            play(games)
            games.set_attr("bonus", bonus, indices=1)
        resumed.load_state_dict(unpack(pack(games.state_dict())))
        assert resumed.inexact == []
        assert [result.returns[0] for result in play(resumed).episodes] == [0.0, 11.0]


@pytest.mark.parametrize("manager", ["base", "vector"])
def test_only_the_evaluator_gets_its_own_kwargs(manager):
    section = {
        "env_id": "Pendulum-v1",
        "kwargs": {"g": 5.0, "max_episode_steps": 7},
        "evaluator_kwargs": {"g": 12.0},
        "manager": {"type": manager},
    }
    for role, gravity in (("collector", 5.0), ("evaluator", 12.0)):
        with seeded(create_env_manager(section, role)) as envs:
            assert (envs.get_attr("g"), envs.max_episode_steps) == ([gravity], 7)
            assert envs.description["kwargs"]["g"] == gravity

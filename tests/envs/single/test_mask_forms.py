"""Every usual form of an action mask reaches the observation, on every kind of manager."""

from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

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
from ding_like.envs.single.masks import flat_mask


class Turnstile(gymnasium.Env):
    """At time t, only the choice t % n of each entry is legal. It shows that in no way."""

    observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.MultiDiscrete([2, 3])

    def __init__(self, steps=3):
        self.steps = steps

    def legal(self):
        return tuple(np.int8(np.arange(n) == self.time % n) for n in (2, 3))

    def show(self):
        return np.float32([self.time]), {}

    def reset(self, seed=None, options=None):
        self.time = 0
        return self.show()

    def step(self, action):
        self.time += 1
        obs, info = self.show()
        return obs, 0.0, False, self.time == self.steps, info


class TupleInInfo(Turnstile):
    def show(self):
        return np.float32([self.time]), {"action_mask": self.legal()}


class ShortKey(Turnstile):
    def show(self):
        return np.float32([self.time]), {"mask": np.concatenate(self.legal()) > 0}


class LongKey(Turnstile):
    def show(self):
        return np.float32([self.time]), {"legal_action_mask": np.concatenate(self.legal())}


class Attribute(Turnstile):
    def show(self):
        self.action_mask = np.concatenate(self.legal())
        return super().show()


class InObservation(Turnstile):
    key = "mask"

    def __init__(self, steps=3):
        super().__init__(steps)
        flags = spaces.Tuple([spaces.MultiBinary(2), spaces.MultiBinary(3)])
        self.observation_space = spaces.Dict({"time": Turnstile.observation_space, self.key: flags})

    def show(self):
        return {"time": np.float32([self.time]), self.key: self.legal()}, {}


class TupleInObservation(InObservation):
    key = "action_mask"


def on_the_instance(steps=3):
    env = Turnstile(steps)
    env.action_masks = env.legal
    return gymnasium.wrappers.TimeLimit(env, 9)


def on_a_wrapper(steps=3):
    env = gymnasium.Wrapper(Turnstile(steps))
    env.action_masks = lambda: np.concatenate(env.unwrapped.legal()).tolist()
    return env


FORMS = [TupleInInfo, ShortKey, LongKey, Attribute, InObservation, TupleInObservation, on_the_instance, on_a_wrapper]
MANAGERS = {
    "plain": lambda form: BaseEnvManagerV2([form, partial(form, 2)]),
    "ding": lambda form: BaseEnvManagerV2([lambda: DingEnvWrapper(form())]),
    "config": lambda form: create_env_manager({"env_id": f"{__name__}:{form.__name__}"}, "collector"),
    "workers": lambda form: SubprocessEnvManagerV2([form], {"workers": 1}),
    "sync": lambda form: VectorEnvManager(SyncVectorEnv([form, partial(form, 2)])),
    "async": lambda form: VectorEnvManager(AsyncVectorEnv([form], autoreset_mode=AutoresetMode.SAME_STEP)),
}


def expected(times):
    return [[*(np.arange(2) == time % 2), *(np.arange(3) == time % 3)] for time in times]


@pytest.mark.parametrize("manager", MANAGERS)
@pytest.mark.parametrize("form", FORMS)
def test_the_mask_follows_the_env(form, manager):
    with closing(MANAGERS[manager](form)) as envs:
        assert "action_mask" in envs.observation_space.spaces
        envs.launch()
        for _ in range(5):
            times = envs.episode_steps.copy()
            assert envs.observations["action_mask"].tolist() == expected(times)
            step = envs.advance(np.zeros((envs.env_num, 2), np.int64))
            if manager != "async" or form in (TupleInInfo, ShortKey, InObservation, TupleInObservation):
                assert step.next_obs["action_mask"].tolist() == expected(times + 1)


@pytest.mark.parametrize("form", [TupleInInfo, Attribute, InObservation, on_a_wrapper])
def test_one_key_turns_it_off(form):
    with closing(create_env_manager({"env_id": f"{__name__}:{form.__name__}", "use_mask": False}, "collector")) as envs:
        envs.launch()
        assert envs.observation_space == form().observation_space


def test_a_mask_of_something_else_is_left_alone():
    class Segmented(Turnstile):
        def show(self):
            return np.float32([self.time]), {"mask": np.ones((4, 4))}

    assert BaseEnvManagerV2([Segmented]).observation_space == Turnstile.observation_space


class NoneAtReset(Turnstile):
    def show(self):
        return np.float32([self.time]), {"action_mask": self.legal()} if self.time else {}


@pytest.mark.parametrize("manager", ["plain", "config", "sync"])
def test_a_mask_that_reset_lacks_is_no_env_to_train_on(manager):
    with closing(MANAGERS[manager](NoneAtReset)) as envs:
        assert "Return it from reset too" in envs.hazards[0].hint


def test_gymnasiums_mask_of_bits_means_what_it_does_in_sample():
    space, rng = spaces.MultiBinary(4, seed=0), np.random.default_rng(0)
    for _ in range(5):
        mask = rng.integers(3, size=4, dtype=np.int8)
        drawn = np.array([space.sample(mask=mask) for _ in range(30)])
        assert flat_mask(mask, space).reshape(4, 2).tolist() == [[0 in bits, 1 in bits] for bits in drawn.T]


def test_a_batched_env_may_have_a_method_of_its_state():
    class Rotor(BatchedEnv):
        observation_space, action_space, reset_noise_size = spaces.Box(0, 9, (1,)), spaces.Discrete(3), 0

        def initial_state(self, noise):
            return np.zeros((len(noise), 1), np.float32)

        def observe(self, state):
            return state

        def action_masks(self, state):
            return state == np.arange(3)

        def transition(self, state, action, noise):
            return state + 1, state[:, 0], state[:, 0] > 5

    with closing(BatchedEnvManager(Rotor(), 2)) as envs:
        envs.launch()
        assert envs.advance(np.zeros(2, np.int64)).next_obs["action_mask"].tolist() == [[0, 1, 0]] * 2


def test_a_game_may_have_a_method_of_the_player():
    pytest.importorskip("pettingzoo")
    from dizoo.games import MatrixGame

    class Bound(MatrixGame):
        def action_masks(self, agent):
            return np.arange(2) == self.possible_agents.index(agent)

    with closing(GameManager([Bound])) as games:
        games.launch()
        assert [view["action_mask"].tolist() for view in games.observations.values()] == [[[1, 0]], [[0, 1]]]

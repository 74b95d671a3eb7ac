"""A resume keeps what an env carries from one episode to the next, and takes up new arguments."""

import itertools
import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation, RecordEpisodeStatistics, TransformReward

from ding_like.envs import BaseEnvManagerV2, GameManager, SubprocessEnvManagerV2, VectorEnvManager, make_env
from ding_like.envs.core.carryover import Carryover
from ding_like.utils import CheckpointError, EnvError
from ding_like.utils.storage import load_file, save_file
from tests.envs.support import play


class Stairs(gymnasium.Env):
    """Four steps. Only the last one's reward tells the level."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(2)

    def __init__(self, pay=1.0):
        self.pay, self.episodes, self.built_at = pay, 0, time.time()

    def level(self):
        return 1

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.height, self.time, self.began = self.level(), 0, time.perf_counter()
        return self.observe(), {}

    def observe(self):
        return np.float32([self.np_random.random()])

    def step(self, action):
        self.time += 1
        return self.observe(), self.pay * self.height * (self.time == 4), self.time == 4, False, {}


class Counts(Stairs):
    def level(self):
        self.episodes += 1
        return self.episodes


class Shows(Counts):
    def observe(self):
        return super().observe() + self.height


class Schedule:
    stage = 0


class Nested(Stairs):
    def __init__(self):
        super().__init__()
        self.schedule, self.history, self.seen = Schedule(), [], Counter()

    def level(self):
        self.schedule.stage += 1
        self.history.append(1)
        self.seen["reset"] += 1
        return self.schedule.stage + len(self.history) + self.seen["reset"]


@dataclass(slots=True)
class Stage:
    number: int = 0


class Slotted(Stairs):
    def __init__(self):
        super().__init__()
        self.stage = Stage()

    def level(self):
        self.stage.number += 1
        return self.stage.number


class Ledger(Stairs):
    def __init__(self):
        super().__init__()
        self.table = pytest.importorskip("pandas").DataFrame({"visits": [0], "name": ["hall"]})

    def level(self):
        self.table.loc[0, "visits"] += 1
        return self.table.loc[0, "visits"]


def with_a_late_bonus():
    steps = 0

    def pay(reward):
        nonlocal steps
        steps += 1
        return reward + (steps > 16)

    return TransformReward(Stairs(), pay)


def with_a_fixed_bonus(bonus=2):
    env = Counts()
    return TransformReward(env, lambda reward: reward + bonus * env.time)


class Cycles(Stairs):
    def __init__(self):
        super().__init__()
        self.levels = itertools.cycle([1, 2, 3])

    def level(self):
        return next(self.levels)


class OnTheClass(Stairs):
    resets = 0

    def level(self):
        OnTheClass.resets += 1
        return OnTheClass.resets


class HoldsAHandle(Stairs):
    """Like a simulator that numbers its bodies, and fails on a number that it has not given."""

    def __init__(self):
        super().__init__()
        self.simulator, self.body = gymnasium.Env(), None
        self.simulator.bodies = []

    def add_body(self):
        self.simulator.bodies.append(object())
        return len(self.simulator.bodies)

    def level(self):
        assert self.body is None or self.body <= len(self.simulator.bodies)
        self.body = self.add_body()
        return 1


MANAGERS = {
    "plain": lambda build: BaseEnvManagerV2([build] * 2),
    "workers": lambda build: SubprocessEnvManagerV2([build], {"workers": 1}),
    "sync": lambda build: VectorEnvManager(SyncVectorEnv([build] * 2)),
    "async": lambda build: VectorEnvManager(AsyncVectorEnv([build])),
}


def resumed(first, second, manager="plain", steps=14):
    """Return what the resume reports, and how the unbroken and the resumed envs go on."""
    with closing(MANAGERS[manager](first)) as before, closing(MANAGERS[manager](second)) as after:
        before.seed(0)
        before.launch()
        play(before, steps)
        save_file("envs", "test", 1, before.state_dict())
        after.load_state_dict(load_file("envs", "test", 1))
        return after.inexact, play(before, 9, seed=1), play(after, 9, seed=1)


def pay_of(played):
    return max(step.reward.max() for *_, step in played)


@pytest.mark.parametrize(
    ("build", "manager"),
    [
        *itertools.product([Stairs, lambda: RecordEpisodeStatistics(Stairs())], MANAGERS),
        *itertools.product([Counts, Nested, Slotted], ["plain", "workers", "sync"]),
        (with_a_fixed_bonus, "plain"),
        (Shows, "plain"),
        (Shows, "workers"),
    ],
)
def test_it_goes_on_exactly(build, manager):
    inexact, unbroken, continued = resumed(build, build, manager)
    assert inexact == []
    np.testing.assert_equal([(*each[:2], each[2][:4]) for each in continued], [(*e[:2], e[2][:4]) for e in unbroken])


@pytest.mark.parametrize(
    ("build", "manager", "name"),
    [
        (Cycles, "plain", "Cycles.levels"),
        (OnTheClass, "plain", "OnTheClass.resets"),
        (HoldsAHandle, "plain", "HoldsAHandle.body"),
        (Ledger, "plain", "Ledger.table"),
        (with_a_late_bonus, "plain", "TransformReward.steps"),
        (Counts, "async", "Counts.episodes"),
    ],
)
def test_or_the_resume_names_what_it_lost(build, manager, name):
    assert name in " ".join(resumed(build, build, manager)[0])


class Tax(gymnasium.RewardWrapper):
    def __init__(self, env, rate, decay=1.0):
        super().__init__(env)
        self._kept, self.decay = 1 - rate, decay

    def reward(self, reward):
        self._kept *= self.decay
        return self._kept * reward


class SavesEverything(Stairs):
    def state_dict(self):
        return {name: value for name, value in vars(self).items() if isinstance(value, int | float)}

    def load_state_dict(self, state):
        vars(self).update(state)


@pytest.mark.parametrize("manager", ["plain", "workers", "sync"])
@pytest.mark.parametrize("env", [Stairs, SavesEverything])
def test_new_arguments_apply(env, manager):
    assert pay_of(resumed(lambda: Tax(env(), 0.5), lambda: Tax(env(), 0.75), manager)[2]) == 0.25
    assert pay_of(resumed(env, partial(env, pay=3.0), manager)[2]) == 3


def test_an_argument_that_the_run_has_moved_starts_afresh_only_if_it_is_changed():
    def taxed(rate):
        wrapper = {"type": f"{__name__}:Tax", "kwargs": {"rate": rate, "decay": 0.5}}
        return partial(make_env, {"env_id": f"{__name__}:SavesEverything", "env_wrapper": [wrapper]})

    inexact, _, continued = resumed(taxed(0.5), taxed(0.5))
    assert not inexact and pay_of(continued) == 0.5**17
    inexact, _, continued = resumed(taxed(0.5), taxed(0.0))
    assert "Tax._kept starts afresh" in inexact[0] and pay_of(continued) == 0.5**4


def test_a_count_outlasts_a_new_wrapper():
    _, unbroken, continued = resumed(Counts, lambda: Tax(Counts(), 0.5))
    assert pay_of(continued) == pay_of(unbroken) / 2


def test_a_resume_cannot_take_up_a_normaliser():
    with pytest.raises(CheckpointError, match=r"policy\.obs_norm"):
        resumed(Stairs, lambda: NormalizeObservation(Stairs()))


def test_an_evaluators_envs_keep_their_count_and_may_change_in_number(build):
    envs = build(Counts)
    play(envs, 8)
    same, more = build(Counts, launch=False), build(Counts, Counts, launch=False)
    for manager in (same, more):
        Carryover(manager).load_state_dict(Carryover(envs).state_dict())
    assert same.env_ref.episodes == 3 and more.closed


def test_a_game_keeps_its_count():
    pytest.importorskip("pettingzoo")
    from dizoo.games import MatrixGame

    class Rising(MatrixGame):
        rounds = 0

        def step(self, actions):
            self.rounds += 1
            obs, rewards, *rest = super().step(actions)
            return obs, dict.fromkeys(rewards, self.rounds), *rest

    with closing(GameManager([Rising])) as before, closing(GameManager([Rising])) as after:
        moves = {seat.name: np.zeros(1, np.int64) for seat in before.seats}
        before.launch()
        for _ in range(3):
            before.advance(moves)
        after.load_state_dict(before.state_dict())
        assert after.advance(moves).reward.tolist() == [[4, 4]] and not after.inexact


def test_a_game_that_failed_gives_no_snapshot():
    """It would be one of new games, passed off as the run's."""
    pytest.importorskip("pettingzoo")
    from dizoo.games import ThreePlayerNim

    games = GameManager([ThreePlayerNim])
    games.launch()
    games._drivers[0].game.step = None
    with pytest.raises(EnvError, match="Game 0, at move 1, raised TypeError"):
        games.advance({seat.name: np.zeros(1, np.int64) for seat in games.seats})
    with pytest.raises(EnvError, match="closed after a fault"):
        games.state_dict()

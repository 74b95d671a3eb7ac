"""Plain envs that are stepped from C give what they give from Python, faults included."""

import gc
import weakref

import gymnasium
import numpy as np
import pytest

from ding_like.envs import BaseEnvManagerV2
from ding_like.executor.c import extension, program
from ding_like.utils.errors import EnvError

OBSERVATIONS = [
    lambda x: x.astype(np.float32),
    lambda x: x,
    lambda x: x.astype(">f4"),
    lambda x: x.astype(np.float16),
    lambda x: np.repeat(x, 2, 1)[:, ::2],
    lambda x: np.asfortranarray(x),
    lambda x: x.tolist(),
]
REWARDS = [float, np.float64, np.float32, int, lambda x: np.array([x])]
FLAGS = [bool, np.bool_, int]


class Changeable(gymnasium.Env):
    """Mostly returns the usual types. At its third step it returns `fault`, if it has one."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2, 3))
    action_space = gymnasium.spaces.Discrete(3)

    def __init__(self, fault=None):
        self.fault, self.steps = fault, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros((2, 3), np.float32), {}

    def step(self, action):
        rng, self.steps = self.np_random, self.steps + 1
        obs, reward, flag = (
            kinds[rng.integers(2 if rng.random() < 0.7 else len(kinds))] for kinds in (OBSERVATIONS, REWARDS, FLAGS)
        )
        ends = rng.random(2) < 0.05
        result = obs(rng.normal(size=(2, 3))), reward(action + rng.normal()), flag(ends[0]), flag(ends[1]), {}
        self.last = weakref.ref(result[0]) if isinstance(result[0], np.ndarray) else None
        return self.fault(result) if self.fault and self.steps == 3 else result


@pytest.fixture
def both_ways(monkeypatch):
    def run(play):
        program.driver()
        found = play()
        monkeypatch.setattr(extension, "step_envs", None)
        return found, play()

    return run


def launched(*faults):
    envs = BaseEnvManagerV2([lambda fault=fault: Changeable(fault) for fault in faults])
    envs.seed(0)
    envs.launch()
    return envs


def test_columns_episodes_and_saved_actions_are_the_same(both_ways):
    def play():
        envs = launched(None, None, None)
        rng = np.random.default_rng(0)
        steps = [envs.advance(rng.integers(3, size=3), rng.random(3) < 0.8) for _ in range(250)]
        saved = [(each["actions"].tolist(), each["length"], each["return_"]) for each in envs.state_dict()["envs"]]
        return [([column.tobytes() for column in step[:4]], step.episodes) for step in steps], saved

    native, python = both_ways(play)
    assert native == python and sum(len(episodes) for _, episodes in native[0]) > 20


FAULTS = {
    "raises": lambda _: 1 / 0,
    "nan": lambda _: (np.full((2, 3), np.nan, np.float32), 0.0, False, False, {}),
    "infinite": lambda _: (np.full((2, 3), -np.inf), 0.0, False, False, {}),
    "shape": lambda _: (np.zeros((3, 2), np.float32), 0.0, False, False, {}),
    "nan reward": lambda _: (np.zeros((2, 3)), float("nan"), False, False, {}),
    "huge reward": lambda _: (np.zeros((2, 3)), -1e39, False, False, {}),
    "too few": lambda result: result[:3],
    "nothing": lambda _: None,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_gets_the_same_message(both_ways, fault):
    def play():
        envs = launched(None, FAULTS[fault], None)
        with pytest.raises(EnvError, match="Env 1, at step 3") as caught:
            for _ in range(3):
                envs.advance(np.zeros(3, np.int64))
        return str(caught.value)

    native, python = both_ways(play)
    assert native == python


def test_usual_steps_stay_in_c_and_no_result_is_kept_alive():
    program.driver()
    envs, in_python = launched(None), []
    envs._store = lambda *given, store=envs._store: in_python.append(1) or store(*given)
    gc.disable()
    try:
        for _ in range(20):
            envs.advance(np.zeros(1, np.int64))
            assert envs.env_ref.last is None or envs.env_ref.last() is None
    finally:
        gc.enable()
    assert 0 < len(in_python) < 18

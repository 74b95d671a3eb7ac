"""What a run makes of bounds, wrappers, shared objects, ids and timeouts before it trains."""

import time
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from ding_like.config import load_config
from ding_like.envs import (
    BaseEnvManagerV2,
    BattleEnvManager,
    DingEnvWrapper,
    GameManager,
    SubprocessEnvManagerV2,
    VectorEnvManager,
    make_env,
)
from ding_like.envs.single.wrappers import ScaleAction
from ding_like.framework import OnlineRLContext, task
from ding_like.framework import middleware as mw
from ding_like.policy import PPOPolicy
from ding_like.spaces import action_spec, space_from_dict, space_to_dict
from ding_like.utils import ConfigError, EnvError, PipelineError
from tests.envs.toy_envs import CounterEnv

LARGEST = float(np.finfo(np.float32).max)


@pytest.mark.parametrize(
    ("low", "high", "dtype", "gets"),
    [
        (-LARGEST, LARGEST, np.float32, 0.5),
        (0, LARGEST, np.float32, 0.5),
        (-np.finfo(float).max, np.finfo(float).max, np.float64, 0.5),
        (-1e20, 3, np.float64, 0.5),
        (-1e10, 1e10, np.float64, 0.5),
        (0, 2**31 - 1, np.float64, 0.5),
        (-65504, 65504, np.float16, 0.5),
        (-1e6, 1e6, np.float64, 5e5),
        (0, 4e9, np.float64, 3e9),
        (2e15, 2e15, np.float64, 2e15),
        (0, 255, np.uint8, 191),
    ],
)
def test_only_real_bounds_scale_an_action(low, high, dtype, gets):
    space = spaces.Box(low, high, (1,), dtype)
    for each in (space, space_from_dict(space_to_dict(space))):
        assert action_spec(each).scale(np.float32([[0.5]])).item() == gets


def cartpole():
    return gymnasium.make("CartPole-v1")


def normalised():
    return wrappers.NormalizeObservation(cartpole())


def collect_and_evaluate(collector, evaluator):
    cfg = load_config("ppo", ["env.env_id=CartPole-v1", "runtime.executor=eager", "env.n_evaluator_episode=1"])
    cfg.policy.collect.n_sample = 4
    with closing(collector), closing(evaluator), task.start(ctx=OnlineRLContext()):
        policy = PPOPolicy(cfg.policy)
        task.use(mw.interaction_evaluator(cfg, policy.eval_mode, evaluator))
        task.use(mw.StepCollector(cfg, policy.collect_mode, collector))
        task.run(max_step=1)
        return task.ctx.env_step


@pytest.mark.parametrize(
    "manager",
    [
        lambda: BaseEnvManagerV2([lambda: DingEnvWrapper(normalised())]),
        lambda: SubprocessEnvManagerV2([normalised]),
        lambda: VectorEnvManager(AsyncVectorEnv([normalised])),
        lambda: VectorEnvManager(wrappers.vector.NormalizeObservation(SyncVectorEnv([cartpole]))),
    ],
)
def test_statistics_that_no_checkpoint_would_hold_are_refused(manager):
    with pytest.raises(ConfigError, match=r"policy\.obs_norm=true"):
        collect_and_evaluate(manager(), BaseEnvManagerV2([cartpole]))


def test_frozen_statistics_and_normalised_rewards_are_harmless():
    def build():
        (env := normalised()).update_running_mean = False
        return wrappers.NormalizeReward(env)

    assert collect_and_evaluate(BaseEnvManagerV2([build]), BaseEnvManagerV2([build])) == 4


@pytest.mark.filterwarnings("ignore")
def test_a_wrapper_may_not_scale_by_bounds_that_stand_for_infinity():
    def build():
        env = CounterEnv(action_space=spaces.Box(-LARGEST, LARGEST, (1,)))
        env.observation_space = spaces.Box(-1e30, 1e30, (1,))
        return wrappers.RescaleObservation(ScaleAction(env), -1, 1)

    first, second = map(str, BaseEnvManagerV2([build]).hazards)
    assert "remove RescaleObservation" in first and "remove env.act_scale" in second


@pytest.mark.parametrize(
    "manager",
    [
        lambda env: BaseEnvManagerV2([cartpole, lambda: wrappers.ClipReward(env, 0, 1)]),
        lambda env: BaseEnvManagerV2([lambda: DingEnvWrapper(env.unwrapped)]),
        lambda env: VectorEnvManager(SyncVectorEnv([lambda: env])),
    ],
)
def test_one_object_cannot_both_collect_and_evaluate(manager):
    env = cartpole()
    with pytest.raises(PipelineError, match="same CartPoleEnv object"):
        collect_and_evaluate(manager(env), BaseEnvManagerV2([lambda: env]))


def test_nor_fill_a_vector_env_twice():
    env = cartpole()
    with pytest.raises(ConfigError, match="same object twice"):
        VectorEnvManager(SyncVectorEnv([lambda: env] * 2))


def test_an_id_is_split_as_gymnasium_splits_it(monkeypatch):
    for name in ("lab/mini-van-v0", "lab/mini-van-v2", "lab/mini-v3"):
        monkeypatch.setitem(gymnasium.registry, name, EnvSpec(name, CounterEnv))
    assert make_env({"env_id": "lab/mini-van"}).spec.id == "lab/mini-van-v2"
    with pytest.raises(ConfigError, match="Use 'lab/mini-van-v2'"):
        make_env({"env_id": "lab/mini-van-v1"})
    with pytest.raises(ConfigError, match="Unknown env"):
        make_env({"env_id": "no such id"})


@pytest.fixture
def game():
    pytest.importorskip("pettingzoo")
    from dizoo.games import MatrixGame

    return MatrixGame


def test_a_game_cannot_be_at_two_tables(game):
    one = game()
    with pytest.raises(EnvError, match="same object as game 0"):
        GameManager([lambda: one] * 2).launch()


def test_a_hung_game_is_interrupted(game):
    class Asleep(game):
        def step(self, actions):
            time.sleep(60)

    timeouts = {"step_timeout": 0.05}
    with (
        closing(GameManager([Asleep], timeouts)) as games,
        pytest.raises(EnvError, match=r"at move 1, hung.*step_timeout"),
    ):
        games.launch()
        games.advance({seat.name: np.zeros(1, np.int64) for seat in games.seats})
    with closing(BattleEnvManager([Asleep], timeouts)) as games, pytest.raises(EnvError, match="hung"):
        games.launch()
        games.step({0: [0, 0]})


def test_a_vec_env_of_stable_baselines3_is_refused_with_what_to_give():
    class VecEnv:
        reset = step = print

    with pytest.raises(ConfigError, match="function that builds one of its envs"):
        BaseEnvManagerV2([type("DummyVecEnv", (VecEnv,), {})]).launch()

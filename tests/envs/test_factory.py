import random
import re
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from ding_like.config.schema import EnvConfig
from ding_like.envs import (
    BaseEnv,
    BaseEnvTimestep,
    DingEnvWrapper,
    EvalEpisodeReturnWrapper,
    create_env_manager,
    make_env,
)
from ding_like.envs.factory import probe_spaces
from ding_like.utils import ConfigError, EnvError
from dizoo.box2d import LunarLanderEnv
from dizoo.classic_control import CartPoleEnv, PendulumEnv
from tests.envs.support import play
from tests.envs.toy_envs import CounterEnv, DingCounterEnv, OldStyleGymnasiumEnv

TOYS = "tests.envs.toy_envs"


def test_a_gymnasium_id_takes_kwargs():
    cfg = EnvConfig(env_id="Pendulum-v1", kwargs={"g": 3.0, "max_episode_steps": 7}, evaluator_env_num=3).model_dump()
    assert make_env(cfg).unwrapped.g == 3
    manager = create_env_manager({**cfg, "manager": {"type": "subprocess_v2"}}, "evaluator")
    assert (type(manager).__name__, manager.env_num, manager.max_episode_steps) == ("SubprocessEnvManagerV2", 3, 7)
    assert make_env({"env_id": "CartPole"}).spec.id == "CartPole-v1"


@pytest.mark.parametrize("name", ["CounterEnv", "make_counter"])
def test_a_class_or_factory_takes_kwargs_and_a_time_limit(name):
    env = make_env({"env_id": f"{TOYS}:{name}", "kwargs": {"length": 9, "max_episode_steps": 1}})
    env.reset()
    assert (env.unwrapped.length, env.step(0)[3]) == (9, True)


def test_modules_in_the_working_directory_register_envs(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("registers_toys.py").write_text(
        f"import gymnasium\nfrom {TOYS} import *\nfrom ding_like.utils import ENV_REGISTRY\n"
        "gymnasium.register('OldToy-v0', OldStyleGymnasiumEnv, max_episode_steps=2)\n"
        "ENV_REGISTRY.register('toy_counter')(DingCounterEnv)\n"
    )
    assert make_env({"type": "toy_counter", "import_names": ["registers_toys"]}).action_space == Box(0, 10, (1,))
    env = make_env({"env_id": "registers_toys:OldToy-v0"})
    env.reset(seed=0)
    assert [env.step(0)[3] for _ in range(2)] == [False, True]
    env = make_env({"type": "cartpole", "env_id": "registers_toys:OldToy-v0"})
    assert isinstance(env.unwrapped, OldStyleGymnasiumEnv)


def by_position(length, /): ...


class TwoArguments(DingCounterEnv):
    def __init__(self, cfg, length): ...


@pytest.mark.parametrize(
    ("cfg", "words"),
    [
        ({}, "Set env.env_id"),
        ({"env_id": "Cartpol-v1"}, "Did you mean 'CartPole-v1'?"),
        ({"env_id": "LunarLander-v2"}, "Use 'LunarLander-v3'"),
        ({"env_id": "Hopper-v3"}, "Use 'Hopper-v5'"),
        ({"env_id": "Pendulum-v1", "kwargs": {"gg": 1}}, "env.kwargs.gg. Did you mean 'g'?"),
        ({"env_id": "FrozenLake-v1", "kwargs": {"map_name": "3x3"}}, "refuses env.kwargs {'map_name': '3x3'}"),
        ({"env_id": "CartPole-v1", "kwargs": {"max_episode_steps": 0}}, "max_episode_steps is 0"),
        ({"env_id": f"{TOYS}:CounterEnv", "kwargs": {"lenght": 1}}, "Did you mean 'length'?"),
        ({"env_id": f"{TOYS}:make_counter"}, "Set env.kwargs.length"),
        ({"env_id": f"{TOYS}:CountrEnv"}, "Did you mean 'CounterEnv'?"),
        ({"env_id": f"{TOYS}:np"}, "is a module"),
        ({"env_id": "no_such_module:Env"}, "no module 'no_such_module'"),
        ({"env_id": f"{__name__}:by_position"}, "takes 'length' only by position"),
        ({"env_id": f"{__name__}:TwoArguments"}, "missing a required argument: 'length'"),
        ({"env_id": "CartPole-v1", "env_wrapper": ["TimeLimit"]}, "missing a required argument: 'max_episode_steps'"),
        ({"type": "cartpole", "env_id": f"{TOYS}:CounterEnv"}, "Set env.type=null"),
        ({"type": "batched_cartpole", "env_id": f"{TOYS}:CounterEnv"}, "Set env.type=null"),
        ({"type": "cartpol"}, "Did you mean 'cartpole'?"),
        ({"env_id": "CartPole-v1", "env_wrapper": "atari"}, "preset 'atari'"),
        ({"env_id": "CartPole-v1", "env_wrapper": [{"type": "TimeLimt"}]}, "Did you mean 'TimeLimit'?"),
        ({"env_id": "CartPole-v1", "manager": {"type": "subproces"}}, "Did you mean 'subprocess'?"),
    ],
)
def test_a_wrong_config_is_refused_with_the_fix(cfg, words):
    with pytest.raises(ConfigError, match=re.escape(words)):
        probe_spaces(cfg)


@pytest.mark.parametrize(("env_id", "module"), [("LunarLander-v3", "Box2D"), ("Hopper-v5", "mujoco")])
def test_a_missing_extra_is_named(build, kind, monkeypatch, env_id, module):
    for loaded in [name for name in sys.modules if name.startswith(f"gymnasium.envs.{module.lower()}")]:
        monkeypatch.delitem(sys.modules, loaded)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ConfigError, match=re.escape(f'pip install "ding_like[{module.lower()}]"')):
        build(lambda: make_env({"env_id": env_id}), kind=kind)


built = []


def noisy_env():
    built.append(CounterEnv(rewards=(random.random(), np.random.rand())))
    return built[-1]


def test_probing_closes_the_env_and_draws_nothing():
    before = random.getstate(), np.random.get_state()
    assert probe_spaces({"env_id": f"{__name__}:noisy_env"}) == (Box(0, np.inf, (1,)), Discrete(2))
    np.testing.assert_equal((random.getstate(), np.random.get_state()), before)
    assert [env.closes for env in built] == [1, 1]  # The first is the one that is searched for a mask.
    with pytest.raises(EnvError, match="Env 0, in its constructor, raised ZeroDivisionError"):
        probe_spaces({"env_id": f"{TOYS}:FaultyEnv", "kwargs": {"at": "constructor"}})


@pytest.mark.parametrize("act_scale", [False, True])
def test_a_base_env_gets_its_config_its_seed_and_actions_scaled_once(act_scale):
    cfg = {"env_id": f"{TOYS}:DingCounterEnv", "kwargs": {"length": 2}, "evaluator_env_num": 2, "act_scale": act_scale}
    manager = create_env_manager(cfg, "evaluator")
    manager.seed(0)
    manager.restart()
    first = manager.observations
    assert manager.action_space == (Box(-1, 1, (1,)) if act_scale else Box(0, 10, (1,)))
    step = manager.advance(np.float32([[0.5], [-1]]))
    assert step.next_obs[:, 1].tolist() == [7.5, 0]
    assert [episode[:3] for episode in step.episodes] == [(0, 10.0, 1)]  # The class's own configs, and its own score.
    manager.restart()
    assert manager.observations.tolist() == first.tolist() and first[0, 1] != first[1, 1]
    assert create_env_manager(cfg, "collector").env_ref.unwrapped._cfg.length == 2


def test_a_base_env_that_forwards_attributes_shows_the_config_of_the_one_inside(build):
    class Forwarding(BaseEnv):
        def __init__(self):
            self.inner = DingCounterEnv({"act_scale": True})

        def __getattr__(self, name):
            return getattr(self.inner, name)

        reset, step = DingCounterEnv.reset, DingCounterEnv.step

    assert build(Forwarding, launch=False).action_space == Box(-1, 1, (1,))


@pytest.mark.parametrize("path", ["ding_like.envs:BaseEnvManagerV2", "os:sep"])
def test_a_manager_type_that_takes_other_arguments_is_refused(path):
    with pytest.raises(ConfigError, match=r"cannot be called with \(env_cfg, role, count\)"):
        create_env_manager({"env_id": "CartPole-v1", "manager": {"type": path}}, "collector")


@pytest.mark.parametrize("cfg", [{"env_id": "Pendulum-v1"}, {"type": "pendulum"}])
@pytest.mark.parametrize("act_scale", [False, True])
def test_pendulum_actions_are_scaled_once(build, cfg, act_scale):
    manager = build(lambda: make_env({**cfg, "act_scale": act_scale}))
    assert manager.action_space.high.tolist() == [1 if act_scale else 2]
    manager.advance(np.float32([[0.25]]))
    assert manager.env_ref.unwrapped.last_u == 0.5


def test_rew_clip_floors_rewards_but_not_the_return_and_wrappers_apply_in_order(build):
    wrappers = [{"type": "TransformReward", "kwargs": {"func": lambda r: 2 * r}}, "eval_episode_return"]
    cfg = {"env_id": f"{TOYS}:CounterEnv", "kwargs": {"length": 2, "rewards": (-30, 1)}, "env_wrapper": wrappers}
    steps = [step for *_, step in play(build(lambda: make_env({**cfg, "rew_clip": True})), 2)]
    assert ([step.reward[0] for step in steps], steps[1].episodes[0].return_) == ([-10, 2], -58)


@pytest.mark.parametrize(("ending", "truncated"), [("terminated", False), ("truncated", True), ("both", False)])
def test_ding_env_wrapper_keeps_the_kind_of_ending(ending, truncated):
    env = DingEnvWrapper(CounterEnv(2, ending, rewards=(0.25, 1)))
    first = env.reset()
    env.step(env.random_action())
    obs, reward, done, info = env.step(np.array([1]))
    assert (first.tolist(), obs.tolist(), reward.tolist(), reward.dtype, done) == ([0], [2], [1], np.float32, True)
    assert (info["eval_episode_return"], info["TimeLimit.truncated"]) == (1.25, truncated)


def test_ding_env_wrapper_seeds_and_clones():
    env = DingEnvWrapper(cfg={"env_id": "CartPole-v1"})
    other = env.clone("evaluator")
    env.seed(1)
    other.seed(1, dynamic_seed=False)
    assert env.reset().tolist() != env.reset().tolist()
    assert other.reset().tolist() == other.reset().tolist()
    assert other._env.unwrapped is not env._env.unwrapped


def test_a_subclass_of_ding_env_wrapper_is_not_bypassed(build):
    class Doubling(DingEnvWrapper):
        def step(self, action):
            timestep = super().step(action)
            return timestep._replace(reward=2 * timestep.reward)

    manager = build(lambda: Doubling(gymnasium.make("CartPole-v1", max_episode_steps=1)))
    step = play(manager, 1)[0][2]
    assert (step.reward[0], step.terminated[0], step.truncated[0], manager.max_episode_steps) == (2, False, True, 1)


def test_the_return_wrapper_takes_an_old_env():
    env = DingEnvWrapper(OldStyleGymnasiumEnv(), {"env_wrapper": [lambda env: EvalEpisodeReturnWrapper(env)]})
    env.reset()
    assert [env.step(0).info.get("eval_episode_return") for _ in range(3)] == [None, None, 3]


def test_dizoo_envs(build):
    assert build(CartPoleEnv).max_episode_steps == 200
    pendulum = PendulumEnv({"continuous": False, "act_scale": True})
    pendulum.reset()
    pendulum.step(np.array([6]))
    assert (pendulum.action_space, pendulum._env.unwrapped.last_u) == (Discrete(11), pytest.approx(0.4))
    assert LunarLanderEnv({"env_id": "LunarLander-v2"}).action_space == Discrete(4)
    assert LunarLanderEnv({"env_id": "LunarLanderContinuous-v2", "act_scale": True}).action_space == Box(-1, 1, (2,))
    for kind in (None, "cartpole"):
        assert probe_spaces({"type": kind, "env_id": "dizoo.classic_control:CartPoleEnv"})[1] == Discrete(2)
    di_engine = {"type": "cartpole", "import_names": ["dizoo.classic_control.cartpole.envs.cartpole_env"]}
    assert probe_spaces(di_engine)[1] == Discrete(2)


class ChoiceEnv(DingCounterEnv):
    """Reads its action in each of the ways that DI-engine's envs do."""

    def __init__(self, cfg):
        super().__init__(cfg)
        self._action_space = Discrete(3)

    def step(self, action):
        assert (action.shape, action.dtype) == ((1,), np.int64)
        assert int(action) == float(action) == action[0] == action.item() == action.squeeze() == [0, 1, 2][action]
        return super().step(action * self._cfg["items"]["items"])


def test_a_base_env_gets_choices_as_di_engine_gives_them_and_may_have_a_key_named_items():
    manager = create_env_manager(
        {"env_id": f"{__name__}:ChoiceEnv", "kwargs": {"length": 5, "items": {"items": 7}}}, "collector"
    )
    manager.launch()
    assert manager.advance(np.array([2])).next_obs.tolist() == [[1, 14]]
    manager.close()


class LazyEnv(BaseEnv):
    """DI-engine's template: the simulator and the spaces come with the first reset."""

    def __init__(self, cfg):
        self._init_flag = False

    def reset(self):
        if not self._init_flag:
            self._env, self._init_flag = gymnasium.make("CartPole-v1"), True
            self._observation_space, self._action_space = self._env.observation_space, self._env.action_space
        if hasattr(self, "_seed") and hasattr(self, "_dynamic_seed") and self._dynamic_seed:
            return self._env.reset(seed=self._seed + 100 * np.random.randint(1, 1000))[0]
        return self._env.reset(seed=self._seed if hasattr(self, "_seed") else None)[0]

    def step(self, action):
        obs, reward, terminated, truncated, info = self._env.step(action.item())
        return BaseEnvTimestep(obs, np.float32([reward]), terminated or truncated, info)

    def seed(self, seed, dynamic_seed=True):
        self._seed, self._dynamic_seed = seed, dynamic_seed
        np.random.seed(seed)


class MustBeSeeded(LazyEnv):
    def reset(self):
        assert self._seed >= 0
        return super().reset()


@pytest.mark.parametrize("lazy", [LazyEnv, MustBeSeeded])
def test_di_engines_lazy_template_runs_and_repeats(build, kind, lazy):
    assert LazyEnv({}).reset().shape == (4,)
    first, second = (build(lambda: lazy({}), lambda: lazy({}), kind=kind) for _ in range(2))
    starts = first.observations.tolist()
    assert starts == second.observations.tolist() and starts[0] != starts[1]
    assert any(step.episodes for *_, step in play(first, 30))
    env = make_env({"env_id": f"{__name__}:{lazy.__name__}"})
    assert len({env.reset()[0][0] for _ in range(4)}) > 1  # The seed before the first reset fixes no episode.


class Costly(DingEnvWrapper):
    def __init__(self, cfg):
        super().__init__(gymnasium.wrappers.TransformReward(CounterEnv(9), lambda _: -50.0), cfg)


class Secretive(DingEnvWrapper):
    def __init__(self, cfg):
        super().__init__(CounterEnv(9))


@pytest.mark.parametrize("name", [f"{TOYS}:DingCounterEnv", f"{__name__}:Costly", f"{__name__}:Secretive"])
@pytest.mark.parametrize(("limit", "length"), [(3, 3), (20, 9), (-1, 9)])
def test_the_time_limit_cuts_a_class_that_takes_cfg(name, limit, length):
    manager = create_env_manager({"env_id": name, "length": 9, "kwargs": {"max_episode_steps": limit}}, "collector")
    manager.seed(0)
    manager.launch()
    last = play(manager, length)[-1][-1]
    assert (last.episodes[0].length, last.truncated[0], last.terminated[0]) == (length, length < 9, length == 9)
    assert manager.max_episode_steps == (limit if limit > 0 else None)


def test_an_episode_that_the_limit_cuts_reports_its_unclipped_return():
    env = make_env({"env_id": f"{__name__}:Costly", "rew_clip": True, "kwargs": {"max_episode_steps": 1}})
    env.reset()
    _, reward, _, truncated, info = env.step(env.action_space.sample())
    assert (reward, truncated, info["eval_episode_return"]) == (-10, True, -50)

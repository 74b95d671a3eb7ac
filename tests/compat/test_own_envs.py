"""A DI-engine user's own env classes, and the calls and keys for video."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from easydict import EasyDict
from gymnasium import spaces

from ding_like.config import compile_config, load_config
from ding_like.envs import BaseEnv, BaseEnvManagerV2, BaseEnvTimestep, DingEnvWrapper, SubprocessEnvManagerV2, make_env
from ding_like.utils import ConfigError, EnvError
from dizoo.classic_control import CartPoleEnv
from tests.compat.configs import pair

pytestmark = pytest.mark.filterwarnings("ignore:.*is out of date")


class Filming(BaseEnv):
    observation_space, action_space = spaces.Box(0, 1, (4,)), spaces.Discrete(2)
    path = None

    @classmethod
    def default_config(cls):
        return EasyDict(pay=3, cost=1)

    def enable_save_replay(self, replay_path):
        self.path = replay_path

    def reset(self):
        return np.zeros(4, np.float32)

    def step(self, action):
        return BaseEnvTimestep(self.reset(), self._cfg.pay - self._cfg.cost, False, {"path": self.path})


class AroundGym(BaseEnv):
    def __init__(self, inner, seeds):
        self._env, self._seeds = inner, seeds
        self._observation_space, self._action_space = inner.observation_space, inner.action_space

    def reset(self):
        if self._seeds:
            self._env.seed(self._seed)
        return self._env.reset()

    def step(self, action):
        obs, reward, done, info = self._env.step(action.item())
        return BaseEnvTimestep(obs, reward, done, info)


class Sized(gymnasium.Env):
    def __init__(self, size=4):
        self.observation_space, self.action_space = spaces.Box(0, 255, (size, size, 2), np.uint8), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.zeros(self.observation_space.shape, np.uint8), {}


def test_default_config_gives_the_envs_defaults():
    env = make_env(load_config({"env": {"type": f"{__name__}:Filming", "pay": 8}, "policy": {"type": "dqn"}}).env)
    env.reset()
    assert env.step(0)[1] == 8 - 1


@pytest.mark.parametrize("manager", [BaseEnvManagerV2, SubprocessEnvManagerV2])
@pytest.mark.parametrize(("given", "paths"), [("a", ["a", "a"]), (["a", "b"], ["a", "b"])])
def test_a_manager_hands_the_replay_path_to_each_env(manager, given, paths):
    envs = manager([lambda: Filming(Filming.default_config())] * 2)
    assert envs.action_space.n == 2  # This builds the first env.
    envs.enable_save_replay(given)
    envs.launch()
    assert [step.info["path"] for step in envs.step([0, 0])] == paths
    with pytest.raises(ConfigError, match="before launch"):
        envs.enable_save_replay(given)
    envs.close()


@pytest.mark.parametrize("build", [CartPoleEnv, Sized])
def test_a_script_that_asks_another_env_for_video_is_told_the_cure(build):
    main, create = pair("dqn", env={"replay_path": "videos"})
    cfg = compile_config(main, create_cfg=create, auto=True)
    assert cfg.env.replay_path == "videos" and "replay_path" not in Path("run/config.yaml").read_text()
    envs = BaseEnvManagerV2([build], cfg.env.manager)
    envs.enable_save_replay(cfg.env.replay_path)
    with pytest.raises(ConfigError, match=rf"{build.__name__} records no video.*RecordVideo"):
        envs.launch()


@pytest.mark.parametrize("seeds", [True, False])
def test_gyms_api_on_an_inner_env_gets_a_cure_that_works(seeds):
    def first_reward(wrap):
        envs = BaseEnvManagerV2([lambda: AroundGym(wrap(gymnasium.make("CartPole-v1")), seeds)])
        envs.launch()
        (step,) = envs.step([0])
        envs.close()
        return step.reward.tolist()

    with pytest.raises(EnvError, match="DingEnvWrapper"):
        first_reward(lambda env: env)
    assert first_reward(DingEnvWrapper) == [1]


@pytest.mark.parametrize(
    ("module", "line", "cure"),
    [
        ("unported_env", "from ding.envs import BaseEnv", "Import from ding_like"),
        ("helped_env", "from ding_like.torch_utils import to_ndarray", "migration.md"),
    ],
)
def test_an_import_kept_from_di_engine_gets_a_cure(module, line, cure):
    Path(f"{module}.py").write_text(line)
    with pytest.raises(ConfigError, match=cure):
        load_config({"env": {"type": "mine", "import_names": [module]}, "policy": {"type": "dqn"}})


def test_a_key_that_the_envs_class_cannot_read_is_refused():
    with pytest.raises(ConfigError, match=r"does not read env\.size.*env\.kwargs"):
        load_config({"env": {"type": f"{__name__}:Sized", "size": 9}, "policy": {"type": "dqn"}})


@pytest.mark.parametrize(("sizes", "noted"), [([128, 128, 512], True), ([512], False)])
def test_sizes_that_count_filters_in_di_engine_get_a_notice(sizes, noted, caplog):
    create = {"env": {"type": f"{__name__}:Sized"}, "policy": {"type": "dqn"}}
    load_config(({"policy": {"model": {"encoder_hidden_size_list": sizes}}}, create))
    assert ("count filters" in caplog.text) == noted


def test_a_script_can_read_its_load_path():
    main, create = {"policy": {"load_path": "old.pth.tar"}}, {"env": {"type": "cartpole"}, "policy": {"type": "dqn"}}
    cfg = compile_config(main, create_cfg=create)
    assert cfg.policy.load_path == "old.pth.tar" and "load_path" not in cfg.policy


def test_an_envs_keyword_beside_a_built_in_type_is_not_ignored():
    with pytest.raises(ConfigError, match=r"Did you mean 'env\.kwargs\.g'"):
        compile_config({"env": {"type": "pendulum", "g": 3.0}, "policy": {"type": "sac"}})

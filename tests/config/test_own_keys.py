"""An env's class may read keys of `env` that are named like our settings."""

from contextlib import closing

import gymnasium
import pytest

from ding_like.config import compile_config, load_config
from ding_like.envs import create_env_manager
from ding_like.utils import ENV_REGISTRY
from ding_like.utils.errors import ConfigError


@ENV_REGISTRY.register("own_keys_shop")
class Shop(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(2)

    def __init__(self, cfg):
        self.hours, self.section = cfg.get("schedule", "always"), dict(cfg)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 0.0, True, False, {"cost": 1.0}


CURVE = {"hours": {"start": 1.0, "end": 2.0}}


def di_engines(**env):
    create = {"env": {"type": "own_keys_shop"}, "policy": {"type": "dqn"}}
    return compile_config({"env": env, "policy": {}}, create_cfg=create, save_cfg=False)


def ours(**env):
    return load_config({"env": {"type": "own_keys_shop", "collector_env_num": 1, **env}, "policy": {"type": "dqn"}})


@pytest.mark.parametrize("load", [di_engines, ours])
@pytest.mark.parametrize("env", [{}, {"schedule": "weekdays"}, {"schedule": CURVE}])
def test_the_class_gets_its_key_as_it_was_written_or_else_its_own_default(load, env):
    cfg = load(**env, info_keys={"cost": "sum"})
    with closing(create_env_manager(cfg.env, "collector")) as envs:
        assert envs.get_attr("hours") == [Shop(cfg.env).hours] == [env.get("schedule", "always")]
        assert envs.info_keys == {"cost": "sum"}  # It does not read that one.
    assert load_config(cfg).env == cfg.env


def test_a_class_that_is_named_by_its_path_keeps_its_default():
    cfg = ours(type=None, env_id=f"{__name__}:Shop")
    with closing(create_env_manager(cfg.env, "collector")) as envs:
        assert envs.get_attr("hours") == ["always"]


def test_with_its_key_among_the_kwargs_ours_can_be_used_too(caplog):
    ours(schedule=CURVE)
    assert "env.kwargs.schedule avoids" in caplog.text
    cfg = ours(schedule=CURVE, kwargs={"schedule": 3.0})
    assert cfg.env.schedule.hours.type == "linear"
    with closing(create_env_manager(cfg.env, "collector")) as envs:
        assert envs.get_attr("hours") == [3.0]


def test_a_value_that_cannot_be_ours_is_a_mistake_unless_the_config_is_older(caplog):
    with pytest.raises(ConfigError, match="info_keys: Say how"):
        ours(info_keys=["cost"])
    with closing(create_env_manager(di_engines(info_keys=["cost"]).env, "collector")) as envs:
        assert envs.get_attr("section")[0]["info_keys"] == ["cost"] and not envs.info_keys
    assert "env.info_keys is only handed to Shop" in caplog.text

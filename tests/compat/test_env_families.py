"""DI-engine's configs whose `env.type` only names a family of Gymnasium's envs."""

import gymnasium
import pytest

from ding_like.compat.serial import serial_pipeline
from ding_like.config import load_config, save_config
from ding_like.utils import ENV_REGISTRY, ConfigError
from tests.entry.support import result_of, succeed

OFF = {"norm_obs": {"use_norm": False}, "norm_reward": {"use_norm": False}}


def theirs(kind, algorithm="ppo", model=(), **env):
    create = {"env": {"type": kind, "import_names": [f"dizoo.{kind}.envs.{kind}_env"]}, "policy": {"type": algorithm}}
    return {"exp_name": "run", "env": env, "policy": {"model": dict(model)}}, create


@pytest.mark.parametrize(
    ("kind", "env", "needs", "env_id", "kwargs", "obs_shape"),
    [
        ("acrobot", {"replay_path": "video"}, None, "Acrobot-v1", {}, 6),
        ("mountain_car", {}, None, "MountainCar-v0", {}, 2),
        ("mujoco", {"env_id": "Pendulum-v1", "act_scale": True, "exp_name": "x"}, None, "Pendulum-v1", {}, 3),
        ("cliffwalking", {}, None, "CliffWalking", {"max_episode_steps": 300}, 48),
        ("frozen_lake", {"map_name": "8x8", "save_replay_gif": False}, None, "FrozenLake-v1", {"map_name": "8x8"}, 64),
        ("cliffwalking", {"max_episode_steps": 9}, None, "CliffWalking", {"max_episode_steps": 9}, 48),
        ("bipedalwalker", {"act_scale": True, "rew_clip": True}, "Box2D", "BipedalWalker-v3", {}, 24),
        ("mujoco", {"env_id": "Hopper-v5", "action_clip": True, **OFF}, "mujoco", "Hopper-v5", {}, 11),
        # Version 5 would have 105 and 348 readings.
        ("mujoco", {"env_id": "Ant-v3"}, "mujoco", "Ant-v4", {"use_contact_forces": True}, 111),
        ("mujoco", {"env_id": "Humanoid-v2"}, "mujoco", "Humanoid-v4", {}, 376),
    ],
)
@pytest.mark.filterwarnings("ignore:.*out of date")
def test_a_family_becomes_an_id_with_the_shapes_that_the_config_gives(
    kind, env, needs, env_id, kwargs, obs_shape, caplog
):
    pytest.importorskip(needs or "gymnasium")
    cfg = load_config(theirs(kind, model={"obs_shape": obs_shape}, **env))
    assert (cfg.env.type, cfg.env.env_id, cfg.env.kwargs, cfg.env.import_names) == (None, env_id, kwargs, [])
    assert ("has retired" in caplog.text) == (env.get("env_id", env_id) != env_id)
    save_config(cfg, "saved.yaml")
    assert load_config("saved.yaml") == cfg


def test_such_a_config_trains_and_its_run_resumes():
    main, create = theirs("mountain_car", "dqn", {"encoder_hidden_size_list": [4]}, n_evaluator_episode=0)
    serial_pipeline((main | {"runtime": {"executor": "eager"}}, create), max_env_step=16)
    succeed("resume", "run", "max_env_step=32")
    assert result_of("run")["env_step"] == 32


def test_an_override_picks_another_member():
    cfg = load_config(theirs("frozen_lake", map_name="4x4"), ["env.map_name=8x8"])
    assert cfg.policy.model.obs_shape == 64


@pytest.mark.parametrize(("name", "game"), [("SpaceInvaders", "space_invaders"), ("UpNDown", "up_n_down")])
def test_an_atari_id_names_the_game(name, game):
    pytest.importorskip("ale_py")
    cfg = load_config(theirs("atari", env_id=f"{name}NoFrameskip-v4", frame_stack=2))
    assert cfg.env.kwargs == {"game": game, "end_on_life_loss": True, "frame_stack": 2}
    assert cfg.policy.model.obs_shape == [2, 84, 84]
    assert load_config(cfg) == cfg


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({}, "Name one of them in env.env_id"),
        ({"env_id": "Pendulum-v1", "delay_reward_step": 5}, "env.delay_reward_step is 5, but only 0"),
        ({"env_id": "Pendulum-v1", "norm_obs": {"use_norm": True}}, "set policy.obs_norm=true"),
        ({"env_id": "Pendulum-v1", "gravity": 3}, "Unknown key 'env.gravity'"),
    ],
)
def test_what_would_change_the_task_is_refused(env, words):
    with pytest.raises(ConfigError, match=words):
        load_config(theirs("mujoco", **env))


def test_a_users_own_class_keeps_the_name(monkeypatch):
    monkeypatch.setattr(ENV_REGISTRY, "_entries", dict(ENV_REGISTRY._entries))
    ENV_REGISTRY.register("acrobot")(lambda: gymnasium.make("CartPole-v1"))
    cfg = load_config(theirs("acrobot"))
    assert (cfg.env.type, cfg.policy.model.obs_shape) == ("acrobot", 4)

import pytest

from ding_like.config import load_config
from tests.config.helpers import minimal, refusal, write

OWN_ENV = """
import gymnasium
import numpy as np
from ding_like.utils import ENV_REGISTRY

@ENV_REGISTRY.register("bits")
class Bits(gymnasium.Env):
    config = {"n_bits": 5, "pay": {"win": 1, "lose": 0}, "stop_value": 0.9}

    def __init__(self, cfg):
        self.observation_space = gymnasium.spaces.Box(0, 1, (cfg.n_bits,))
        self.action_space = gymnasium.spaces.Discrete(cfg.n_bits)

    def reset(self, *, seed=None, options=None):
        return np.zeros(self.observation_space.shape, np.float32), {}
"""
BITS = minimal() | {"env": {"type": "bits", "import_names": ["own_env"]}}
OWN_MODELS = """
from ding_like.model import DQN

class Deeper(DQN): ...

class Open:
    def __init__(self, obs_shape, action_shape, activation=None, **others): ...

class Net:
    def __init__(self, obs_shape: tuple[int, ...], action_shape, width: int, noise: bool = False): ...

class Fixed:
    def __init__(self): ...
"""


def shapes(cfg):
    return cfg.policy.model.obs_shape, cfg.policy.model.action_shape


def test_shapes_follow_the_env():
    source = minimal() | {"env": {"env_id": "CartPole-v1"}}
    assert shapes(load_config(source)) == (4, 2)
    assert shapes(load_config(source, ["env.env_id=Acrobot-v1"])) == (6, 3)
    assert "obs_shape" not in load_config(minimal()).policy.model


def test_the_model_gets_what_the_algorithm_needs():
    assert load_config(minimal("ppo"), ["env.env_id=Pendulum-v1"]).policy.model.action_space == "continuous"
    model = load_config(minimal("sac")).policy.model
    assert (model.twin_critic, model.action_space) == (True, "reparameterization")


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["env.env_id=CartPole-v1", "policy.model.obs_shape=5"], "policy.model.obs_shape is 5"),
        (["env.env_id=Pendulum-v1"], "needs discrete actions"),
        (["env.env_id=CartPol-v1"], "CartPole"),
        (["env.gravity=3"], "The env's own arguments go under env.kwargs."),
        (["env.max_episode_steps=9"], "Did you mean 'env.kwargs.max_episode_steps'?"),
        (["env.type=cartpole", "env.max_episode_steps=9"], "Did you mean 'env.kwargs.max_episode_steps'?"),
        (["env.type=cartpol"], "env.type: Unknown env type 'cartpol'. Did you mean 'cartpole'?"),
        (["policy.model.own_width=3"], "set policy.model.type"),
    ],
)
def test_misfits_are_refused(overrides, words):
    assert words in refusal(minimal(), *overrides)


def test_the_wrapper_keys_are_always_allowed_but_never_added():
    env = load_config(minimal(), ["env.act_scale=true", "env.env_wrapper=default"]).env
    assert (env.act_scale, env.env_wrapper, "rew_clip" in env) == (True, "default", False)


def test_a_registered_env_has_its_own_keys_over_its_own_defaults():
    write("own_env.py", OWN_ENV)
    cfg = load_config(BITS, ["env.n_bits=7", "env.pay.lose=-1", "env.max_episode_steps=9", "env.replay_path=v"])
    assert (cfg.env.pay, cfg.env.stop_value, shapes(cfg)) == ({"win": 1, "lose": -1}, 0.9, (7, 7))
    assert (cfg.env.max_episode_steps, cfg.env.replay_path) == (9, "v")
    assert load_config(BITS).env.pay == {"win": 1, "lose": 0}


@pytest.mark.parametrize(("typed", "meant"), [("colector_env_num", "collector_env_num"), ("n_bit", "n_bits")])
def test_a_near_miss_is_refused_even_among_an_envs_own_keys(typed, meant):
    write("own_env.py", OWN_ENV)
    assert f"Unknown key 'env.{typed}'. Did you mean 'env.{meant}'?" in refusal(BITS, f"env.{typed}=2")


def test_a_users_model_is_checked_against_its_own_signature():
    write("own_models.py", OWN_MODELS)
    source = minimal(model={"type": "own_models:Net"}) | {"env": {"env_id": "CartPole-v1"}}
    cfg = load_config(source, ["policy.model.width=1e2", "policy.model.noise=true"])
    assert (repr(cfg.policy.model.width), cfg.policy.model.noise, shapes(cfg)) == ("100", True, (4, 2))
    assert load_config(cfg) == cfg
    assert refusal(source) == "policy.model.width is missing: Net needs it."
    assert "Did you mean 'policy.model.width'?" in refusal(source, "policy.model.widht=3")
    assert "does not take obs_shape or action_shape" in refusal(source, "policy.model.type=own_models:Fixed")


@pytest.mark.parametrize("source", ["dqn", "ppo", "sac", "cartpole_ppo"])
def test_another_model_drops_the_keys_of_the_one_that_it_replaces(source):
    write("own_models.py", OWN_MODELS)
    model = load_config(source, ["policy.model.type=own_models:Net", "policy.model.width=3"]).policy.model
    assert model.keys() - {"obs_shape", "action_shape"} == {"type", "width"}
    assert "activation" not in load_config(source, ["policy.model.type=own_models:Open"]).policy.model


def test_a_subclass_keeps_the_replaced_models_keys_and_a_typo_is_not_dropped():
    write("own_models.py", OWN_MODELS)
    source = minimal(model={"encoder_hidden_size_list": [7]})
    assert load_config(source, ["policy.model.type=own_models:Deeper"]).policy.model.encoder_hidden_size_list == [7]
    assert "'policy.model.widht'" in refusal(minimal(model={"widht": 3}), "policy.model.type=own_models:Net")

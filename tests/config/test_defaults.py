"""One `type` is one algorithm, however its config is given."""

from pathlib import Path
from typing import ClassVar

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from ding_like.config import compile_config, load_config, save_config
from ding_like.config.algorithms.ppo import PPOConfig, PPOLearnConfig
from ding_like.config.choices import keys_in
from ding_like.config.files.readers import read_file
from ding_like.config.files.saving import inline
from ding_like.config.files.shipped import default_configs
from ding_like.config.tree import copy_tree, dotted, lookup
from ding_like.model import VAC
from ding_like.policy import PPOPolicy
from ding_like.utils import POLICY_REGISTRY, ConfigError
from tests.config.helpers import minimal, write
from tests.paths import FIXTURES

SHAPES = {"obs_shape": 4, "action_shape": 2}


def signs(policy):
    """PPO's two sets of defaults differ in each of these."""
    return policy.obs_norm, policy.learn.batch_size, policy.model.get("activation")


OURS, DI_ENGINES = (True, 128, "tanh"), (False, 64, None)


@pytest.mark.parametrize("name", default_configs())
def test_a_name_a_dict_a_file_and_a_policys_own_dict_agree(name):
    sources = (name, minimal(name), write("mine.yaml", f"policy: {{type: {name}}}"))
    bare, *others = (load_config(source, ["exp_name=run"]) for source in sources)
    assert others == [bare, bare] and bare.version == 2
    stated = read_file(default_configs()[name])[0]
    assert all(lookup(bare, key) == lookup(stated, key) for key in keys_in(stated))
    policy = POLICY_REGISTRY.get(name)({"model": SHAPES})
    assert copy_tree(policy.cfg, keep_tuples=False) == bare.policy | {"model": bare.policy.model | SHAPES}


def test_every_algorithm_has_its_defaults():
    assert set(default_configs()) == set(POLICY_REGISTRY)


@settings(max_examples=25)
@given(st.sampled_from(["ppo", "dqn", "sac", "r2d2", "cql"]), st.sampled_from([1, 2]), st.data())
def test_any_set_key_counts_and_the_result_loads_as_itself(name, version, data):
    first, stated = load_config(minimal(name) | {"version": 1}), read_file(default_configs()[name])[0]
    known = [key for key in keys_in(stated) if lookup(first, key, None) is not None]
    keys = data.draw(st.sets(st.sampled_from(known)))
    overrides = [f"{dotted(key)}={inline(lookup(first, key))}" for key in sorted(keys)]
    cfg = load_config(minimal(name) | {"version": version}, overrides)
    for key in known:
        assert lookup(cfg, key) == lookup(first if key in keys or version == 1 else stated, key)
    assert load_config(copy_tree(cfg)) == cfg


@pytest.mark.parametrize(
    "load",
    [
        lambda: load_config(minimal("ppo") | {"version": 1}),
        lambda: load_config("ppo", ["version=1"]),
        lambda: load_config(({}, minimal("ppo"))),
        lambda: compile_config({}, create_cfg=minimal("ppo"), save_cfg=False),
        lambda: compile_config({}, policy=PPOPolicy, save_cfg=False),
    ],
)
def test_version_1_and_di_engines_form_keep_their_meaning_also_when_saved(load):
    cfg = load()
    assert (cfg.version, cfg.max_env_step, cfg.env.collector_env_num, signs(cfg.policy)) == (1, None, 1, DI_ENGINES)
    save_config(cfg, "saved.yaml")
    assert load_config("saved.yaml") == cfg
    cfg.policy.model.update(SHAPES)
    assert signs(PPOPolicy(cfg.policy).cfg) == DI_ENGINES


def test_a_policy_takes_a_version_too():
    assert signs(PPOPolicy({"model": SHAPES}).cfg) == OURS
    assert signs(PPOPolicy({"version": 1, "model": SHAPES}).cfg) == DI_ENGINES
    assert signs(PPOPolicy(PPOPolicy.default_config() | {"model": SHAPES}).cfg) == DI_ENGINES
    with pytest.raises(ConfigError, match="version should be 1 or 2"):
        PPOPolicy({"version": 3, "model": SHAPES})


def test_stored_configs_of_both_versions_load_as_they_were_saved():
    for version in (1, 2):
        stored = read_file(path := FIXTURES / f"config_v{version}.yaml")[0]
        cfg = load_config(path)
        assert cfg.version == version and cfg.policy.model == stored["policy"]["model"]
        assert all(lookup(cfg, key) == lookup(stored, key) for key in keys_in(stored))


class Own(nn.Module):
    def __init__(self, obs_shape, action_shape, activation="elu", **others):
        super().__init__()


class OwnConstructor(VAC):
    def __init__(self, obs_shape, action_shape, **others):
        super().__init__(obs_shape, action_shape, activation="elu", **others)


class OwnForward(VAC):
    def forward(self, obs, mode="compute_actor_critic"):
        return super().forward(obs / 2, mode)


@pytest.mark.parametrize(("model", "activation"), [("Own", None), ("OwnConstructor", None), ("OwnForward", "tanh")])
def test_only_the_stock_constructor_gets_default_arguments(model, activation):
    cfg = load_config(minimal("ppo", model={"type": f"{__name__}:{model}"}))
    assert signs(cfg.policy) == (True, 128, activation)
    assert load_config("ppo", [f"policy.model.type={__name__}:{model}"]).policy == cfg.policy


def test_a_given_model_gets_no_default_arguments():
    assert signs(PPOPolicy({}, VAC(4, 2)).cfg) == (True, 128, None)


class OwnLearn(PPOLearnConfig):
    batch_size: int = 64  # Stated, though the parent has the same.


class OwnConfig(PPOConfig):
    type: str | None = "own"
    reward_norm: bool = False
    learn: OwnLearn = OwnLearn(epoch_per_collect=3)


class OwnPPO(PPOPolicy):
    Config = OwnConfig
    model_keywords: ClassVar = {"activation": "gelu"}


def test_a_subclass_inherits_the_defaults_that_it_does_not_set():
    policy = load_config(minimal(f"{__name__}:OwnPPO")).policy
    assert (policy.obs_norm, policy.learn.target_kl, policy.model.share_encoder) == (True, 0.05, False)
    assert (policy.reward_norm, policy.learn.batch_size, policy.learn.epoch_per_collect) == (False, 64, 3)
    assert policy.model.get("activation") != "tanh"


@pytest.mark.parametrize(
    ("name", "override", "key", "value"),
    [
        ("dqn", "policy.other.her={}", ("policy", "nstep"), 1),
        ("sac", "max_train_iter=1e6", ("max_env_step",), None),
        ("iql", "policy.learn.train_epoch=500", ("max_train_iter",), None),
        ("ppo", "max_env_step=null", ("max_env_step",), None),
        ("ppo", "policy.learn.grad_clip_type=null", ("policy", "learn", "grad_clip_value"), None),
        ("dqn", "policy.learn.grad_norm=3", ("policy", "learn", "grad_clip_value"), 3),
    ],
)
def test_a_default_gives_way_to_a_setting_that_it_would_contradict(name, override, key, value):
    assert lookup(load_config(name, [override]), key) == value


def test_an_envs_own_defaults_count_before_the_algorithms():
    Path("few.py").write_text(
        "from dizoo.classic_control import CartPoleEnv\nclass Few(CartPoleEnv):\n    config = {'collector_env_num': 2}"
    )
    assert load_config("ppo", ["env.type=few:Few"]).env.collector_env_num == 2

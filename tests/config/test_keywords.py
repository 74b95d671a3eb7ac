"""Overrides as a dict, and keywords with the meaning that Stable-Baselines3 and d3rlpy give them."""

import copy
import math
import pickle

import numpy as np
import pytest
from torch import nn

from ding_like.config import compile_config, load_config
from ding_like.config.files.overrides import listed, parse_overrides
from ding_like.config.spellings import overrides_from_keywords
from ding_like.config.tree import key_of, lookup
from ding_like.recipes import train
from ding_like.utils.errors import ConfigError
from ding_like.utils.registry import POLICY_REGISTRY

LEARN, EVERY = "policy.learn", "policy.eval.evaluator.eval_freq"
SHAPES = {"policy.model": {"obs_shape": 3, "action_shape": 2}}


def load(algorithm, overrides=None, **keywords):
    return load_config(algorithm, overrides_from_keywords(algorithm, keywords, overrides))


def test_dotted_keys_nested_keys_and_texts_give_one_config():
    texts = load_config("ppo", [f"{LEARN}.batch_size=32", f"{LEARN}.clip_ratio.end=0", "seed=3", "exp_name=007"])
    dotted = {f"{LEARN}.batch_size": np.int64(32), f"{LEARN}.clip_ratio.end": 0, "seed": 3, "exp_name": "007"}
    nested = {"policy": {"learn": {"batch_size": 32}}, LEARN: {"clip_ratio": {"end": 0}}, "seed": 3, "exp_name": "007"}
    assert load_config("ppo", dotted) == load_config("ppo", nested) == texts
    assert compile_config("ppo", overrides=nested, save_cfg=False) == texts


def test_a_dicts_values_are_neither_parsed_nor_changed():
    kwargs = {"text": "1e5", "pair": (1, 2), "a.b": {3: None}, "layer": nn.Tanh}
    given = {"env.kwargs": kwargs, "policy": {"learn": {"discount_factor": 0.5}}}
    before, cfg = copy.deepcopy(given), load_config("dqn", given)
    assert [cfg.env.kwargs[name] for name in ("text", "layer")] == ["1e5", nn.Tanh]
    assert list(cfg.env.kwargs) == list(kwargs) and cfg.policy.discount_factor == 0.5 and given == before
    assert parse_overrides(pickle.loads(pickle.dumps(listed(given))), ())["env"]["kwargs"] == kwargs


@pytest.mark.parametrize("given", [{1: 2}, {"policy..cuda": True}, {"seed=1": None}])
def test_a_dicts_keys_must_be_keys(given):
    with pytest.raises(ConfigError, match="should be a key such as"):
        load_config("ppo", given)


def test_the_command_lines_keywords_are_the_same():
    texts = ["gamma=0.9", "n_steps=16", "net_arch={pi: [8], vf: [4, 4]}", "env_kwargs.g=3", "learning_rate.end=0"]
    keywords = {"net_arch": {"pi": [8], "vf": [4, 4]}, "env_kwargs": {"g": 3}, "learning_rate": lambda left: left / 1e3}
    assert load_config("ppo", texts) == load("ppo", gamma=0.9, n_steps=16, **keywords)


def linear(start, end):
    return {"type": "linear", "start": start, "end": end, "decay": None}


@pytest.mark.parametrize(
    ("algorithm", "keywords", "expected"),
    [
        ("ppo", {"n_steps": 16, "n_envs": 3}, {"policy.collect.n_sample": 48}),
        ("ppo", {"n_steps": 16}, {"policy.collect.n_sample": 16 * 8}),
        # 10 collections of 100 steps, each with 3 epochs of 2 minibatches.
        ("ppo", {"n_steps": 50, "n_envs": 2, "batch_size": 64, "n_epochs": 3, "eval_freq": 1000}, {EVERY: 60}),
        ("ppo", {"target_kl": None, "max_grad_norm": None, "seed": None}, {f"{LEARN}.target_kl": None, "seed": 0}),
        ("ppo", {"clip_range": "lin_0.2"}, {f"{LEARN}.clip_ratio": linear(0.2, 0)}),
        (
            "ppo",
            {"learning_rate": lambda left: max(0.25, left), "total_timesteps": 2000},
            {f"{LEARN}.learning_rate": linear(1, 0.25) | {"decay": 1500}},
        ),
        ("ppo", {"learning_rate": lambda _: 0.5}, {f"{LEARN}.learning_rate": 0.5}),
        ("ppo", {"ent_coef": lambda left: 1 - math.cos(math.pi * left)}, {f"{LEARN}.entropy_weight.type": "cosine"}),
        ("ppo", {"policy_kwargs": {"log_std_init": -1}}, {"policy.model.initial_std": math.exp(-1)}),
        ("ppo", {"policy": "MlpPolicy", "use_sde": False, "clip_range_vf": None, "env_kwargs": {}}, {"seed": 0}),
        ("ppo", {"device": "auto", "verbose": 0}, {"policy.cuda": True, "runtime.progress": False}),
        ("iql", {"device": "cpu:0", "compile_graph": True}, {"policy.cuda": False}),
        ("cql", {"device": False, "max_q_backup": False, "initial_alpha": 1.0}, {"policy.cuda": False}),
        ("cql", {"device": 0}, {"policy.cuda": True}),
        ("ppo", {"net_arch": [{"pi": [8], "vf": [4]}]}, {"policy.model.critic_hidden_size_list": [4]}),
        ("a2c", {"use_rms_prop": True}, {f"{LEARN}.optimizer": "rmsprop", f"{LEARN}.eps": 1e-5}),
        ("a2c", {"n_steps": 64}, {f"{LEARN}.batch_size": 64 * 8}),
        ("dqn", {"n_steps": 5}, {"policy.nstep": 5}),
        ("dqn", {"train_freq": 4, "n_envs": 3, "gradient_steps": -1}, {f"{LEARN}.update_per_collect": 12}),
        ("dqn", {"train_freq": (2, "episode")}, {"policy.collect.n_episode": 2}),
        # A collection is 8 steps and 2 updates.
        ("dqn", {"target_update_interval": 1000, "tau": 1.0}, {f"{LEARN}.target_update_freq": 250}),
        # Copies in the midst of one collection are all the same copy.
        (
            "dqn",
            {"train_freq": 256, "gradient_steps": 128, "target_update_interval": 10},
            {f"{LEARN}.target_update_freq": 128},
        ),
        ("dqn", {"tau": 0.1}, {f"{LEARN}.target_update_freq": None, f"{LEARN}.target_theta": 0.1}),
        # Two updates leave a quarter of the old target.
        ("dqn", {"tau": 0.75, "target_update_interval": 8}, {f"{LEARN}.target_theta": 0.5}),
        ("dqn", {"exploration_fraction": 0.1, "total_timesteps": 5000}, {"policy.other.eps.decay": 500}),
        ("rainbow", {"her": True}, {"policy.other.her.her_strategy": "future", "policy.nstep": 1}),
        ("r2d2", {"eval_freq": 480}, {EVERY: 20}),  # 4 sequences of 12 steps, and 2 updates.
        ("impala", {"eval_freq": 2560}, {EVERY: 20}),
        ("sac", {"ent_coef": "auto"}, {f"{LEARN}.auto_alpha": True, f"{LEARN}.alpha": 1}),
        ("sac", {"ent_coef": "auto_0.1", "target_entropy": "auto"}, {f"{LEARN}.alpha": 0.1}),
        ("sac", {"ent_coef": 0.3, "learning_rate": 0.5}, {f"{LEARN}.auto_alpha": False, f"{LEARN}.alpha": 0.3}),
        (
            "sac",
            {"learning_rate": 0.5, "actor_learning_rate": 0.25},
            {f"{LEARN}.learning_rate_{part}": rate for part, rate in {"q": 0.5, "alpha": 0.5, "policy": 0.25}.items()},
        ),
        ("ddpg", {"target_policy_noise": 0.1, "target_noise_clip": 0.3}, {f"{LEARN}.noise_range.min": -0.3}),
        ("td3", {"action_noise": 0.3, "tau": 0.1}, {"policy.collect.noise_sigma": 0.3, f"{LEARN}.target_theta": 0.1}),
        ("iql", {"weight_temp": 3, "eval_freq": 7, "net_arch": [5]}, {EVERY: 7, "policy.value_hidden_size_list": [5]}),
        ("td3_bc", {"alpha": 1.5}, {f"{LEARN}.alpha": 1.5}),
        ("discrete_cql", {"alpha": 1.5}, {f"{LEARN}.min_q_weight": 1.5}),
    ],
)
def test_a_keyword_has_its_meaning(algorithm, keywords, expected):
    cfg = load(algorithm, **keywords)
    assert {key: lookup(cfg, key_of(key)) for key in expected} == expected


def test_units_follow_the_overrides_and_the_source():
    assert load("ppo", {"env": {"collector_env_num": 3}}, n_steps=5, n_envs=3).policy.collect.n_sample == 15
    source = {"env": {"collector_env_num": 7}, "policy": {"type": "ppo"}}
    assert load_config(source, ["n_steps=5"]).policy.collect.n_sample == 35


def layers(module):
    return [tuple(each.weight.shape[::-1]) for each in module.modules() if isinstance(each, nn.Linear)]


@pytest.mark.parametrize(
    ("algorithm", "net_arch", "expected"),
    [
        ("ppo", {"pi": [8, 7], "vf": [5]}, [(3, 8), (8, 7), (7, 2), (3, 5), (5, 1)]),
        ("a2c", [], [(3, 2), (3, 1)]),
        ("dqn", [8, 7], [(3, 8), (8, 7), (7, 2), (8, 7), (7, 1)]),  # It is dueling.
        ("qrdqn", [8], [(3, 8), (8, 64)]),
        ("ddpg", {"pi": [8], "qf": [5, 6]}, [(3, 8), (8, 2), (5, 5), (5, 6), (6, 1)]),
    ],
)
def test_net_arch_gives_these_layers_and_no_others(algorithm, net_arch, expected):
    cfg = load(algorithm, SHAPES, policy_kwargs={"net_arch": net_arch, "activation_fn": nn.ELU})
    model = POLICY_REGISTRY.get(algorithm)(cfg.policy).model
    assert layers(model) == expected
    assert {type(each) for each in model.modules()} & {nn.ELU, nn.ReLU, nn.Tanh} == ({nn.ELU} if net_arch else set())


@pytest.mark.parametrize(
    ("algorithm", "keywords", "message"),
    [
        ("ppo", {"gama": 0.9}, "ppo has no keyword 'gama'. Did you mean 'gamma'"),
        ("ppo", {"policy_kwargs": {"net_arc": [8]}}, "Did you mean 'net_arch'"),
        ("ppo", {"buffer_size": 10}, "buffer_size does not apply to ppo"),
        ("ppo", {"use_sde": True}, "no state-dependent exploration"),
        ("ppo", {"policy": "MyPolicy"}, "use encoder or model"),
        ("ppo", {"n_steps": 0.5}, "n_steps should be a whole number"),
        ("ppo", {"n_steps": 8, "n_envs": "two"}, "collector_env_num should be a whole number"),
        ("ppo", {"learning_rate": lambda left: left**2}, "neither linear nor a cosine"),
        ("ppo", {"net_arch": [64, {"pi": [8], "vf": [8]}]}, "Each width in net_arch"),
        ("ppo", {"net_arch": [8], "policy_kwargs": {"net_arch": [8]}}, "both by itself and in policy_kwargs"),
        ("ppo", {"eval_episodes": 2, "n_eval_episodes": 3}, "but eval_episodes sets it to 2"),
        ("ppo", {"device": "cuda:1"}, "CUDA_VISIBLE_DEVICES"),
        ("ppo", {"gamma": 0.5, "overrides": {"policy.discount_factor": 0.9}}, "but an override sets it to 0.9"),
        ("dqn", {"net_arch": {"pi": [8], "vf": [8]}}, "should be a list of widths"),
        ("dqn", {"train_freq": (1, "episode"), "eval_freq": 100}, "no fixed length"),
        ("sac", {"ent_coef": "auto_x"}, "Put a number after auto_"),
        ("sac", {"target_update_interval": 2}, "move at each update"),
        ("cql", {"initial_alpha": 5.0}, "policy.learn.initial_lagrange"),
        ("iql", {"tau": 0.7}, "use expectile=0.7"),
    ],
)
def test_what_cannot_be_honoured_is_refused(algorithm, keywords, message):
    with pytest.raises(ConfigError, match=message):
        load(algorithm, **keywords)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "env", "keywords"),
    [
        ("ppo", "CartPole-v1", {"n_steps": 16, "batch_size": 32, "n_epochs": 2, "target_kl": None}),
        ("dqn", "CartPole-v1", {"train_freq": 4, "gradient_steps": 3, "learning_starts": 0, "n_steps": 1}),
        ("td3", "Pendulum-v1", {"train_freq": 2, "gradient_steps": -1, "learning_starts": 0}),
    ],
)
def test_stable_baselines3_takes_as_many_updates_of_as_many_weights(algorithm, env, keywords):
    sb3 = pytest.importorskip("stable_baselines3")
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.noise import NormalActionNoise

    keywords = {"batch_size": 2, "policy_kwargs": {"net_arch": [8, 7]}, "device": "cpu", **keywords}
    keywords |= {"action_noise": NormalActionNoise(np.zeros(1), np.full(1, 0.3))} if algorithm == "td3" else {}
    theirs = getattr(sb3, algorithm.upper())("MlpPolicy", make_vec_env(env, 2), **keywords).learn(64)
    plain = {"env.env_id": env} | ({"policy.model.dueling": False} if algorithm == "dqn" else {})
    ours = train(load(algorithm, plain, n_envs=2, total_timesteps=64, eval_episodes=0, verbose=0, **keywords))
    assert ours.update_count == theirs._n_updates
    trained = [each for name, each in theirs.policy.named_parameters() if "target" not in name]
    assert sorted(each.numel() for each in ours.model.parameters()) == sorted(each.numel() for each in trained)

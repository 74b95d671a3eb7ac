"""Small runs of any registered algorithm. Its settings follow from its keys."""

import inspect
import os

import pytest

import ding_like
from ding_like.config import load_config
from ding_like.config.keys import SchemaKeys
from ding_like.config.tree import put
from ding_like.recipes import train
from ding_like.utils import MODEL_REGISTRY, POLICY_REGISTRY
from tests.policy.offline.logs import log_of

NAMES = list(POLICY_REGISTRY)
BOTH = [(name, kind) for name in NAMES for kind in POLICY_REGISTRY.get(name).action_kinds]
DISCRETE = [name for name, kind in BOTH if kind == "discrete"]
ENVS = {
    "discrete": "CartPole-v1",
    "continuous": "Pendulum-v1",
    "multi_discrete": "tests.policy.switchboard:Switchboard",
}
SMALL = {
    "model.encoder_hidden_size_list": [32],
    "model.actor_head_hidden_size": 32,
    "model.critic_head_hidden_size": 32,
    "model.v_min": 0,
    "model.v_max": 2,
    "model.n_atom": 11,
    "model.num_quantiles": 8,
    "model.quantile_embedding_size": 8,
    "model.share_encoder": False,
    **{f"model.{part}_hidden_size_list": [32, 32] for part in ("actor", "critic", "dynamics")},
    **{
        f"{part}_hidden_size_list": [32, 32]
        for part in ("value", "distance", "dsa", "dsas", "dynamics", "discriminator")
    },
    "discount_factor": 0.5,
    "rollout_freq": 7,
    "rollout_sim_freq": 10,
    "rollout_sim_num": 16,
    "plan": {"pred_len": 1, "pop_size": 32, "noise_sigma": 0.5, "kappa": 5, "use_value_fn": False},
    "learn.num_actions": 4,
    "learn.train_d_steps": 31,
    "learn.train_f_steps": 5,
    "learn.temperature": 5,
    "unroll_len": 4,
    "learn_unroll_len": 3,
    "burnin_step": 1,
    "random_collect_size": 64,
    "transition_with_policy_data": False,
    "learn.batch_size": 64,
    "learn.update_per_collect": 1,
    "learn.epoch_per_collect": 4,
    "learn.target_update_freq": 10,
    "other.eps": {"type": "linear", "start": 1, "end": 0.2, "decay": 800},
    "other.replay_buffer.replay_buffer_size": 5000,
}


def budget(name, steps):
    """An offline run makes as many updates as an off-policy one would."""
    return {"max_train_iter": steps // 8} if POLICY_REGISTRY.get(name).data_spec.offline else {"max_env_step": steps}


def config(name, env, steps, rate, **kwargs):
    kind = POLICY_REGISTRY.get(name)
    keys = SchemaKeys(kind.Config, inspect.signature(MODEL_REGISTRY.get(kind.default_model)).parameters)
    settings = SMALL | {"collect.n_sample": 64 if kind.data_spec.on_policy else 8}
    if kind.replay_window(kind.Config()):
        settings["collect.n_sample"] = 2  # Sequences of four steps.
    if "logp" in kind.data_spec.recorded:  # An actor that is corrected by probability ratios needs recent data.
        settings["other.replay_buffer.replay_buffer_size"] = 256
    settings |= {".".join(key[1:]): rate for key in keys.schedules if key[-1].startswith("learning_rate")}
    settings.pop("learn.learning_rate_lagrange", None)  # It is refused without `with_lagrange`.
    settings |= {} if ("policy", "learn", "target_update_freq") in keys else {"learn.target_theta": 0.1}
    # A deterministic actor that outruns its critic sticks where tanh is flat.
    settings["learn.learning_rate_actor"] = 1e-3
    policy = {"type": name}
    for key, value in settings.items():
        if ("policy", *key.split(".")) in keys:
            put(policy, tuple(key.split(".")), value)
    section = {"env_id": env, "kwargs": kwargs, "collector_env_num": 8, "n_evaluator_episode": 0}
    return {
        "version": 1,
        "exp_name": "run",
        "seed": int(os.environ.get("DING_TEST_SEED", "0")),
        **budget(name, steps),
        **(
            {"data": {"path": log_of(section, 0.5 if "reward" in kind.data_spec.columns else 0.05)}}
            if kind.data_spec.offline
            else {}
        ),
        "env": section,
        "policy": policy,
        "runtime": {"executor": "eager", "progress": False},
    }


def learned(name, task, steps, *overrides, **kwargs):
    steps *= 3 if POLICY_REGISTRY.get(name).data_spec.on_policy else 1
    env = f"tests.policy.{task}" if ":" in task else f"tests.policy.tasks:{task}"
    train(load_config(config(name, env, steps, {"start": 0.01, "end": 0}, **kwargs), overrides))
    (act := ding_like.load_policy("run")).reset()
    return act


def cases(slow=()):
    """Each algorithm with each kind of action. Only PPO tries all its kinds in the quick tier."""
    first = [(name, POLICY_REGISTRY.get(name).action_kinds[0]) for name in NAMES if name not in slow]
    return [pytest.param(*pair, marks=[pytest.mark.slow] * (pair not in first and pair[0] != "ppo")) for pair in BOTH]

"""What every registered algorithm must do. A new one joins by being registered: its settings follow from its keys."""

import inspect
import os

import numpy as np
import pytest
from gymnasium import spaces

import ding_like
from ding_like.config import load_config
from ding_like.config.keys import SchemaKeys
from ding_like.config.tree import put
from ding_like.envs import BaseEnvManagerV2, DingEnvWrapper
from ding_like.policy.recurrent import RecurrentPolicy
from ding_like.recipes import train
from ding_like.utils import MODEL_REGISTRY, POLICY_REGISTRY
from ding_like.utils.errors import ConfigError, EnvError
from tests.entry.support import snapshot_of
from tests.executor.stand_ins import DEVICES
from tests.executor.test_parity import TRACING, assert_parity
from tests.policy.offline.logs import log_of
from tests.policy.tasks import DoorsWithMethod
from tests.recipes.same_run import differences

NAMES = list(POLICY_REGISTRY)
BOTH = [(name, kind) for name in NAMES for kind in POLICY_REGISTRY.get(name).action_kinds]
FIRST_KIND_QUICK = [
    pytest.param(
        name, kind, marks=[pytest.mark.slow] * (name != "ppo" and kind != POLICY_REGISTRY.get(name).action_kinds[0])
    )
    for name, kind in BOTH
]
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


@pytest.mark.parametrize(("name", "kind"), FIRST_KIND_QUICK)
def test_it_finds_the_known_answer(name, kind):
    if kind == "discrete":
        act = learned(name, "Corridor", 1600, "policy.discount_factor=0.8")
        assert [act(cell) for cell in (1, 2, 3)] == [0, 0, 0]
    elif kind == "multi_discrete":
        act = learned(name, "switchboard:Switchboard", 2400)
        assert [act(lamp).tolist() for lamp in (0, 1)] == [[[-1, 5], [3, 0]], [[1, 6], [0, 0]]]
    else:
        slower = ["policy.learn.train_d_steps=500"] if name == "doge" else []
        act = learned(name, "Aim", 4000, "policy.obs_norm=true", *slower)
        actions = np.array([act(np.array([1000 + x])) for x in (-0.75, 0, 0.75)])
        assert actions == pytest.approx(np.array([[3.5, 0], [5, 0], [6.5, 0]]), abs=0.6)


@pytest.mark.parametrize("name", DISCRETE)
def test_it_keeps_to_a_mask_and_learns_through_it(name):
    act = learned(name, "Doors", 1200, "env.n_evaluator_episode=1", "policy.eval.evaluator.eval_freq=1000")
    rooms = {"observation": np.float32([[0], [1]]), "action_mask": np.int8([[0, 1, 1], [1, 0, 1]])}
    final = ding_like.load_policy("run/ckpt/final.pth.tar").policy.exploit(rooms)
    assert final["action"].tolist() == [1, 2]
    assert act({"observation": [0.0], "action_mask": [1, 0, 0]}) == 5
    if act.policy.epsilon_greedy and not act.policy.data_spec.offline and act.policy.settings.nstep == 1:
        assert final["logit"][0, 1:] == pytest.approx([1 + 0.5 * 0.5, 0.5 * 0.5], abs=0.1)


@pytest.mark.parametrize("name", [name for name in DISCRETE if not POLICY_REGISTRY.get(name).data_spec.offline])
def test_a_live_state_with_no_legal_action_is_refused(name):
    with pytest.raises(EnvError, match="allows no action"):
        learned(name, "Doors", 200, trapped=True)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("name", "kind"), BOTH)
def test_it_resumes_exactly(name, kind, device):
    settings = config(name, ENVS[kind], 384, {"start": 1e-3, "end": 0, "decay": 500})
    if device == "cuda":
        settings["policy"]["cuda"], settings["runtime"]["executor"] = True, "cuda_graph"
    for key in SchemaKeys(POLICY_REGISTRY.get(name).Config).schedules:
        is_idle = key[:2] == ("policy", "collect") and POLICY_REGISTRY.get(name).data_spec.offline
        if key[0] == "policy" and not key[-1].startswith("learning_rate") and not is_idle:
            put(settings, key, {"start": 0.3, "end": 0.1, "decay": 300})
    train(load_config(settings, ["exp_name=alone"]))
    train(load_config(settings | budget(name, 192)))
    train(load_config(settings, ["runtime.resume=true"]))
    alone, resumed = snapshot_of("alone"), snapshot_of("run")
    assert alone["context"]["ctx.train_iter"] >= 6
    assert differences(*({key: each[key] for key in ("context", "state")} for each in (alone, resumed))) == []


@pytest.mark.slow  # `make test` compares a few compiled steps of each, in tests/executor/test_algorithms.py.
@pytest.mark.parametrize("executor", TRACING)
@pytest.mark.parametrize("name", [name for name in NAMES if name not in ("dqn", "ppo", "sac")])
def test_traced_equals_eager(name, executor, monkeypatch):
    kind = POLICY_REGISTRY.get(name)
    settings = config(name, ENVS[kind.action_kinds[0]], 128, {"start": 3e-4, "end": 1e-4, "decay": 2000})
    # A new cell's outputs are so small that rounding decides on which side of a ReLU's kink they fall.
    own = ["policy.model.activation=tanh"] if issubclass(kind, RecurrentPolicy) else []
    own += ["policy.learn.train_f_steps=0"] if name == "dmil" else []  # The batches are learned from twice.
    assert_parity(monkeypatch, settings, executor, ["policy.learn.batch_size=16", *own], steps=400)


@pytest.mark.parametrize("executor", TRACING)
@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_traced_equals_eager_with_a_mask(name, executor, monkeypatch):
    settings = config(name, "tests.policy.tasks:Doors", 128, 3e-4)
    assert_parity(monkeypatch, settings, executor, ["policy.learn.batch_size=16"], steps=400)


@pytest.mark.parametrize("name", NAMES)
def test_it_refuses_spaces_that_do_not_fit(name):
    kind, vector = POLICY_REGISTRY.get(name), spaces.Box(-1, 1, (3,))
    unfit = {"discrete": spaces.Discrete(2), "continuous": spaces.Box(-1, 1, (1,)), "text": spaces.Text(3)}
    unfit["multi_discrete"] = spaces.MultiDiscrete([2, 3])
    for label, actions in unfit.items():
        if label not in kind.action_kinds:
            with pytest.raises(ConfigError, match=type(actions).__name__):
                kind.complete_model_config({}, vector, actions)
    if "discrete" in kind.action_kinds:
        with pytest.raises(ConfigError, match=r"MultiBinary\(2\)"):
            masked = spaces.Dict(observation=vector, action_mask=spaces.MultiBinary(3))
            kind.complete_model_config({}, masked, spaces.Discrete(2))


@pytest.mark.parametrize("manager", ["base", "subprocess"])
@pytest.mark.parametrize(("task", "kwargs"), [("Doors", {"source": "info"}), ("DoorsWithMethod", {})])
def test_a_mask_may_come_from_the_info_or_a_method(task, kwargs, manager):
    act = learned("dqn", task, 800, f"env.manager.type={manager}", f"env.mask_in_info={bool(kwargs)}", **kwargs)
    assert act.policy.model_config["obs_shape"] == 1
    assert [act([0.0], action_mask=[0, 1, 1]), act([1.0], action_mask=[1, 0, 1])] == [6, 7]
    assert act([0.0], action_mask=[1, 0, 0]) == 5
    with pytest.raises(ValueError, match="action_mask="):
        act([0.0])


def test_a_mask_in_the_info_is_ignored_when_asked():
    with pytest.raises(EnvError, match="locked"):
        learned("dqn", "Doors", 200, "env.mask_in_info=false", source="info")


def test_a_mask_method_is_found_inside_a_subclass_of_the_wrapper():
    class Own(DingEnvWrapper):
        def step(self, action):
            return super().step(action)

    assert "action_mask" in BaseEnvManagerV2([lambda: Own(DoorsWithMethod())]).observation_space.spaces

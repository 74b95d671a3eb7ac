"""Each algorithm finds a known answer through the real pipeline. DING_TEST_SEED tries another seed."""

import os

import numpy as np
import pytest
import torch

import ding_like
from ding_like.config import load_config
from ding_like.config.tree import merge
from ding_like.recipes import train
from tests.policy.tasks import Cue

SETTINGS = {
    "dqn": {
        "model": {"encoder_hidden_size_list": [32], "head_layer_num": 0},
        "learn": {"learning_rate": {"start": 0.01, "end": 0}, "update_per_collect": 1, "target_update_freq": 10},
        "other": {"eps": {"type": "linear", "start": 1, "end": 0, "decay": None}},
    },
    "ppo": {
        "model": {"encoder_hidden_size_list": [32], "actor_head_layer_num": 0, "critic_head_layer_num": 0}
        | {"share_encoder": False, "activation": "tanh"},
        "learn": {"learning_rate": {"start": 0.02, "end": 0}, "epoch_per_collect": 4},
        "collect": {"n_sample": 128},
    },
    "sac": {
        "model": {"actor_head_hidden_size": 32, "critic_head_hidden_size": 32},
        "random_collect_size": 128,
        "transition_with_policy_data": False,
        "learn": {f"learning_rate_{part}": {"start": 0.01, "end": 0} for part in ("q", "policy", "alpha")}
        | {"batch_size": 64, "target_theta": 0.1},
        "collect": {"n_sample": 8},
    },
}


def learn(algorithm, env, steps, policy=(), **kwargs):
    """Train, and return the final checkpoint as a callable."""
    cfg = {
        "version": 1,
        "exp_name": "run",
        "seed": int(os.environ.get("DING_TEST_SEED", "0")),
        "max_env_step": steps,
        "env": {"env_id": f"tests.policy.tasks:{env}", "kwargs": kwargs, "collector_env_num": 8},
        "policy": merge(SETTINGS[algorithm] | {"type": algorithm, "discount_factor": 0.5}, dict(policy)),
        "runtime": {"executor": "eager", "progress": False},
    }
    train(load_config(cfg, ["env.n_evaluator_episode=0"]))
    return ding_like.load_policy("run")


@pytest.mark.parametrize(
    "policy",
    [
        pytest.param({"model": {"dueling": False}, "learn": {"double": False}}, id="plain"),
        pytest.param({"learn": {"target_update_freq": None, "target_theta": 0.1}}, id="double dueling soft"),
    ],
)
def test_dqn_finds_the_optimal_values(policy):
    act = learn("dqn", "Corridor", 1600, policy)
    q = act.policy.exploit(np.array([1, 2, 3]))["logit"]
    assert q == pytest.approx(np.array([[0.1, 0.25], [0.1, 0.5], [0.1, 1.0]]), abs=0.02)
    assert [act(cell) for cell in (1, 2, 3)] == [0, 0, 0]


def test_dqn_with_n_steps_and_priorities_finds_the_values_of_its_behaviour():
    eps = {"type": "linear", "start": 1, "end": 1, "decay": 1}
    policy = {"nstep": 2, "priority": True, "priority_IS_weight": True, "discount_factor": 0.9}
    act = learn("dqn", "Corridor", 2400, policy | {"other": {"eps": eps, "replay_buffer": {"beta": 1}}})
    # The second action of a window is a coin's toss, so from cell 2 it brings 0.9 * (0.1 + 1) / 2, and from cell 1
    # 0.9 * (0.1 + 0.9 * 1) / 2. Single steps would give 0.81 and 0.9.
    q = act.policy.exploit(np.array([1, 2, 3]))["logit"]
    assert q == pytest.approx(np.array([[0.1, 0.45], [0.1, 0.495], [0.1, 1.0]]), abs=0.12)


def test_ppo_gives_up_a_small_reward_for_a_later_one():
    act = learn("ppo", "Corridor", 2560)
    output = act.policy.explore(np.array([1, 2, 3]))
    assert torch.from_numpy(output["logit"]).softmax(1)[:, 1].min() > 0.9
    assert act.policy.postprocess_rollout(np.array([1, 2, 3]))["value"] == pytest.approx([0.25, 0.5, 1.0], abs=0.06)


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "steps"), [("ppo", 5120), ("sac", 3200)])
def test_continuous_actions_reach_their_mark_from_large_observations(algorithm, steps):
    act = learn(algorithm, "Aim", steps, {"obs_norm": True, "reward_norm": True})
    # A policy that learned nothing gives (5, 2).
    actions = np.array([act(np.array([1000 + x])) for x in (-0.75, 0, 0.75)])
    assert actions == pytest.approx(np.array([[3.5, 0], [5, 0], [6.5, 0]]), abs=0.6)


@pytest.mark.quick_cases(3)
@pytest.mark.parametrize("algorithm", ["dqn", "ppo", "sac"])
@pytest.mark.parametrize(
    ("ending", "ignore_done", "expected"),
    [("truncated", False, [1, 2]), ("terminated", False, [0, 1]), ("terminated", True, [1, 2])],
)
def test_time_limits_bootstrap_from_the_final_observation(algorithm, ending, ignore_done, expected):
    # V(1) = 1 + V(1) / 2 = 2, and V(0) = V(1) / 2. The observation after the reset would give 0.5 and 1.5.
    settings = {"ignore_done": ignore_done} | ({"alpha": 0, "auto_alpha": False} if algorithm == "sac" else {})
    settings |= {"dqn": {"target_update_freq": 5}, "ppo": {}, "sac": {"target_theta": 0.3}}[algorithm]
    steps = 1920 if algorithm == "ppo" else 1000
    policy = learn(
        algorithm, "Treadmill", steps, {"learn": settings}, ending=ending, continuous=algorithm == "sac"
    ).policy
    if algorithm == "sac":
        value = policy.model({"obs": torch.eye(2), "action": torch.zeros(2, 1)}, "compute_critic")["q_value"][0]
    else:
        value = (
            policy.postprocess_rollout(np.arange(2))["value"]
            if algorithm == "ppo"
            else policy.model(torch.eye(2))["logit"][:, 0]
        )
    assert value.tolist() == pytest.approx(expected, abs=0.15)


QUICK_FORM = {"dqn": "image", "ppo": "tuple", "sac": "dict"}


@pytest.mark.parametrize(
    ("algorithm", "form"),
    [
        pytest.param(algorithm, form, marks=[pytest.mark.slow] * (form != quick))
        for algorithm, quick in QUICK_FORM.items()
        for form in QUICK_FORM.values()
    ],
)
def test_structured_observations_are_learned_from(algorithm, form):
    act = learn(algorithm, "Cue", 768, {"obs_norm": True}, form=form, continuous=algorithm == "sac")
    env = Cue(form)
    env.reset(seed=0)
    assert [int(np.sum(act(env.show(bit))) > 0) for bit in (0, 1) * 5] == [0, 1] * 5

"""The built-in agents: their contract, and that they are the pipeline's policies."""

import inspect
import logging
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces

from ding_like.agents.offline import BaseAgent, BCAgent, CQLAgent, ReplayBuffer, TD3BCAgent, get_agent
from ding_like.config.tree import put
from ding_like.executor.choice import WORTH_COMPILING
from ding_like.policy.offline.base import fit_scalers
from ding_like.utils import POLICY_REGISTRY, Batch
from ding_like.utils.errors import ConfigError, DataError
from tests.agents.offline_support import (
    BOX,
    CASES,
    CHOICES,
    H2O_LEARN,
    H2O_OFF,
    PLAN,
    STATES,
    Drift,
    assert_same,
    buffer_of,
    columns,
    hyper_params,
    make,
    space_of,
    tensors,
    train,
)


def under(section, settings):
    return {f"{section}.{key}": value for key, value in settings.items()}


ACTOR = {"model.actor_hidden_size_list": [7], "learn.action_units": "env"}
VALUES = ACTOR | {"model.critic_hidden_size_list": [9, 8], "model.critic_num": 3}
VALUES |= under("learn", {"target_theta": 0.3, "target_update_freq": 2})
SOFT = VALUES | under("learn", {"learning_rate_q": 1e-2, "learning_rate_policy": 2e-2})
DUAL = {"learning_rate_alpha": 0.11, "learning_rate_lagrange": 0.12, "with_lagrange": True, "with_q_entropy": True}
TD3 = VALUES | under("learn", {"learning_rate_critic": 1e-2, "learning_rate_actor": 2e-2, "noise_sigma": 0.4})
TD3 |= {"obs_norm": True} | under("learn", {"actor_update_freq": 3, "noise_range": {"min": -0.3, "max": 0.3}})
TD3 |= {"learn.alpha": 1.5}
H2O = SOFT | {"dsa_hidden_size_list": [6], "dsas_hidden_size_list": [5]}
H2O |= under("learn", {"learning_rate_dsa": 5e-2, "learning_rate_dsas": 6e-2})
PIPELINE = {
    "bc": ACTOR | {"learn.learning_rate": 2e-2},
    "bc/discrete": {"model.actor_hidden_size_list": [7], "learn.learning_rate": 2e-2},
    "td3_bc": TD3,
    "iql": SOFT
    | {"value_hidden_size_list": [6]}
    | under("learn", {"learning_rate_value": 3e-2, "temperature": 0.5, "expectile": 0.6})
    | {"learn.learning_rate_policy": {"type": "cosine", "start": 2e-2, "end": 0, "decay": 10}},
    "doge": TD3
    | {"distance_hidden_size_list": [6], "learn.learning_rate_distance": 4e-2}
    | under("learn", {"num_actions": 4, "initial_lambda": 3, "lambda_lr": 0.1, "train_d_steps": 5}),
    "cql": SOFT | under("learn", DUAL | {"alpha": 1, "min_q_weight": 2, "num_actions": 3, "lagrange_thresh": 0.5}),
    "cql/discrete": under("model", {"encoder_hidden_size_list": [9, 8], "dueling": False, "head_layer_num": 0})
    | under("learn", {"learning_rate": 1e-2, "min_q_weight": 2, "target_update_freq": 2}),
    "h2o": H2O
    | under("learn", DUAL | H2O_LEARN | {"alpha": math.exp(-1), "initial_lagrange": math.exp(0.5)})
    | under("learn", {"actor_update_freq": 2, "target_entropy": -0.7, "lagrange_thresh": 0.2}),
    "h2o/off": H2O | under("learn", H2O_OFF | {"auto_alpha": False, "alpha": 1}),
    "dmil": ACTOR
    | {"dynamics_hidden_size_list": [6], "discriminator_hidden_size_list": [5], "learn.learning_rate_policy": 2e-2}
    | under("learn", {"learning_rate_dynamics": 7e-3, "learning_rate_discriminator": 8e-3})
    | under("learn", {"alpha1": 11, "alpha2": 12, "train_f_steps": 2}),
    "mopp": SOFT
    | under("model", {"actor_num": 2, "dynamics_num": 2, "dynamics_hidden_size_list": [6]})
    | under("plan", PLAN)
    | {"learn.train_dynamics": False},
}


def pipeline_policy(case):
    name, _, variant = case.partition("/")
    kind, cfg = POLICY_REGISTRY.get(f"discrete_{name}" if variant == "discrete" else name), {"version": 1}
    for key, value in (
        {"obs_norm": False, "discount_factor": 0.9, "learn.weight_decay": 0.01} | PIPELINE[case]
    ).items():
        put(cfg, tuple(key.split(".")), value)
    policy = kind(cfg | {"model": kind.complete_model_config(cfg["model"], STATES, space_of(case))})
    policy.bind(STATES, space_of(case))
    return policy


def as_the_pipeline_has(batch, space):
    def unit(action):  # The box has the centre (1, 0.5) and the half-widths (2, 0.5). The choices begin at -1.
        return (action.double() - torch.tensor([1, 0.5])) / torch.tensor([2, 0.5]) if space is BOX else action[:, 0] + 1

    actions = {"action": unit(batch["a1"]), "next_action": unit(batch["a2"])}
    rows = {key: action.float() if space is BOX else action.long() for key, action in actions.items()}
    rows |= {"obs": batch["s1"], "next_obs": batch["s2"], "reward": batch["reward"], "terminated": batch["done"] == 1}
    return Batch.wrap({key: column.numpy() for key, column in rows.items()})


@pytest.mark.parametrize("case", CASES)
def test_the_same_batches_and_options_give_the_pipelines_weights(case, monkeypatch):
    agent, policy, space, drawn = make(case), pipeline_policy(case), space_of(case), []
    scalers = () if case == "mopp" else ("moments.mean", "moments.var", "moments.count")
    start = {key: value for key, value in agent._policy.state_dict().items() if not key.endswith(scalers)}
    assert not policy.load_state_dict(start, strict=False).unexpected_keys
    fit_scalers(policy, [as_the_pipeline_has(agent._train_data.get_batch_indices(range(200)), space)])
    before, draw = tensors(policy), ReplayBuffer._draw
    monkeypatch.setattr(ReplayBuffer, "_draw", lambda *given: drawn.append(draw(*given)) or drawn[-1])
    for step in range(8):
        drawn.clear()
        agent.train_step()
        batch = as_the_pipeline_has(drawn[0], space)
        assert len(batch) == 12
        if len(drawn) > 1:
            batch.arrays["generated"] = as_the_pipeline_has(drawn[-1], space).arrays
        policy.set_env_step(step)
        policy.learn(batch)
    assert_same(agent._policy, policy)
    assert any(key.startswith("model") and not torch.equal(before[key], now) for key, now in tensors(policy).items())

    states = np.float32(columns()["state"][:5])
    action = policy.exploit(states)["action"]
    expected = action * [2, 0.5] + [1, 0.5] if space is BOX else action - 1
    np.testing.assert_allclose(agent.test_policies["main"](states), expected, atol=1e-6)


def defaults(kind):
    parameters = inspect.signature(kind).parameters.values()
    return " ".join(f"{each.name}={each.default}" for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD)


def test_arguments_keep_their_order_and_defaults():
    td3 = "policy_noise=0.2 update_actor_freq=2 noise_clip=0.5 alpha=2.5"
    expected = {
        "bc": "test_data_ratio=0.0 test_freq=None",
        "td3_bc": td3,
        "iql": "temperature=2.0 expectile=0.8",
        "doge": f"{td3} N=20 initial_lambda=5 lambda_lr=0.0003 train_d_steps=100000",
        "dmil": "alpha1=10 alpha2=10 train_f_steps=1000 rollout_freq=1000 rollout_size=None",
        "cql": "conservative_weight=5.0 n_action_samples=10 lagrange=False alpha_threshold=10.0 soft_q_backup=False",
        "mopp": "pred_len=4 pop_size=100 kappa=0.3 noise_sigma=0.25 beta=0.0 n_action_samples=10 maxq=True "
        "use_value_fn=True d_uncertainty_threshold=None uncertainty_percentile=85",
        "h2o": "update_actor_freq=1 rollout_sim_freq=1000 rollout_sim_num=1000 automatic_entropy_tuning=True "
        "log_alpha_init_value=0.0 log_alpha_prime_init_value=1.0 target_entropy=0.0 backup_entropy=False "
        "alpha_multiplier=1.0 sampling_n_next_states=10 s_prime_std_ratio=1.0 noise_std_discriminator=0.1 "
        "cql_lagrange=False cql_target_action_gap=1.0 cql_temp=1.0 cql_clip_diff_min=-1000 cql_clip_diff_max=1000 "
        "min_q_weight=0.01 use_td_target_ratio=True use_value_regularization=True use_adaptive_weighting=True "
        "use_variant=False clip_dynamics_ratio_min=1e-05 clip_dynamics_ratio_max=1.0 adaptive_weighting_min=1e-45 "
        "adaptive_weighting_max=10 joint_noise_std=0.0 max_traj_length=1000",
    }
    assert {name: defaults(get_agent(name)) for name in expected} == expected
    assert defaults(BaseAgent).endswith(
        "batch_size=64 weight_decays=0.0 update_freq=1 update_rate=0.005 discount=0.99 empty_dataset=None device=None"
    )
    with pytest.raises(KeyError, match=r"sac.*bc, dmil, mopp, td3_bc, doge, h2o, iql, cql"):
        get_agent("sac")


def test_roles_that_are_left_out_take_their_defaults():
    cql, doge, dmil = (get_agent(name)(env=Drift())._policy.settings for name in ("cql", "doge", "dmil"))
    rates = [getattr(cql.learn, f"learning_rate_{name}") for name in ("q", "policy", "alpha", "lagrange")]
    assert rates == [3e-4, 1e-4, 1e-4, 1e-4]
    assert (cql.model["critic_hidden_size_list"], cql.model["critic_num"], cql.learn.alpha) == ([256, 256], 2, 1)
    assert (doge.distance_hidden_size_list, doge.learn.learning_rate_distance) == ([256] * 3, 1e-3)
    assert (dmil.discriminator_hidden_size_list, dmil.learn.learning_rate_dynamics) == ([512, 512], 1e-4)


@pytest.mark.parametrize("case", ["td3_bc", "bc/discrete", "mopp"])
def test_the_test_policy_answers_in_kind(case):
    act, states = train(make(case), 1).test_policies["main"], columns()["state"][:4]
    actions = act(states)
    assert all(map(space_of(case).contains, actions))
    act.reset()
    as_tensor = act(torch.tensor(states, requires_grad=True))
    assert torch.equal(as_tensor, torch.from_numpy(actions)) and not as_tensor.requires_grad
    np.testing.assert_allclose(act(states[0]), actions[0], atol=1e-5, strict=True)
    with pytest.raises(ValueError, match=r"shape \[B, 3\]"):
        act(states[:, :2])


def test_metrics_reach_the_log_and_the_writer(caplog):
    agent, written = train(make("td3_bc"), 2), []
    agent.write_train_summary(SimpleNamespace(add_scalar=lambda *given: written.append(given)))
    # The actor learned in the first step only.
    assert {"critic_loss", "actor_loss"} <= {key for key, _, _ in written}
    assert all(type(value) is float and step == 2 for _, value, step in written)
    with caplog.at_level(logging.INFO, "ding_like"):
        agent.print_train_info()
    assert "Step 2; " in caplog.text and "critic_loss" in caplog.text


def test_cloning_learns_in_the_envs_units_and_never_sees_the_held_out_rows():
    given = columns()
    given["state"] = (given["state"] - 5) / 3
    given["action"] = np.tanh(given["state"][:, :2] / 2) * [2, 0.5] + [1, 0.5]
    given["reward"] = np.arange(200)
    seen = set()

    class Watched(BCAgent):
        def _optimize_step(self, batch):
            seen.update(batch["reward"].tolist())
            return super()._optimize_step(batch)

    settings = {"test_data_ratio": 0.25, "test_freq": 100, "model_params": {"p": [[32]]}, "weight_decays": 0}
    agent = train(make("bc", optimizer="adam", kind=Watched, train_data=buffer_of(given), **settings), 301)
    unseen = sorted(set(range(200)) - seen)
    assert len(unseen) == 50
    error = np.square(agent.test_policies["main"](given["state"][unseen]) - given["action"][unseen]).mean()
    assert error < 0.1 * given["action"].var(0).mean()
    assert agent._train_info["test_mse"] == pytest.approx(error, rel=1e-3) and "test_nll" in agent._train_info


def test_another_optimiser_takes_torchs_step_at_the_scheduled_rate():
    agent = make("bc", optimizer="SGD")
    batch, weights = agent._get_train_batch(), list(agent._policy.model.parameters())
    rows = agent._on_policy_scale(batch).arrays
    grads = torch.autograd.grad(
        agent._policy.errors(*map(torch.from_numpy, (rows["obs"], rows["action"])))["nll"], weights
    )
    expected = [
        weight.detach() - 2e-2 * (grad + 0.01 * weight.detach()) for weight, grad in zip(weights, grads, strict=True)
    ]
    agent._optimize_step(batch)
    torch.testing.assert_close([weight.detach() for weight in weights], expected)

    decayed = train(make("iql", optimizer="rmsprop"), 10)
    actor = tensors(decayed._policy.model.actor)
    torch.testing.assert_close(tensors(train(decayed, 1)._policy.model.actor), actor, rtol=0, atol=0)


@pytest.mark.parametrize("case", CASES)
def test_each_role_that_is_given_another_optimiser_gets_it(case):
    assert make(case, optimizer="sgd")._torch_optimizers.keys() == hyper_params(case)["optimizers"].keys()


@pytest.mark.parametrize("period", [1, 2])
def test_the_discrete_target_moves_in_part(period):
    agent = make("cql/discrete", update_freq=period, update_rate=0.25)
    start = tensors(agent._policy.target_model)
    online = tensors(train(agent, period)._policy.model)
    expected = {key: 0.75 * start[key] + 0.25 * online[key] for key in start}
    torch.testing.assert_close(tensors(agent._policy.target_model), expected)


def test_a_long_training_compiles_unless_an_optimiser_is_torchs():
    executor = make("iql")._policy.executor
    assert (executor.name, executor.eager_calls) == ("compiled", WORTH_COMPILING)
    assert make("iql", optimizer="sgd")._policy.executor.name == "eager"


@pytest.mark.slow
def test_compiled_steps_equal_eager_ones_and_resume_exactly():
    eager, compiled = (train(make("iql", executor=name), 4) for name in ("eager", "compiled"))
    assert list(compiled._policy.executor.is_compiled.values()) == [True]
    assert_same(eager._policy.model, compiled._policy.model, 1e-4)
    compiled.save("agent")
    resumed = make("iql", seed=1, executor="compiled")
    resumed.restore("agent")
    assert_same(train(resumed, 3)._policy, train(compiled, 3)._policy)


@pytest.mark.parametrize(
    ("case", "changes", "message"),
    [
        ("bc", {"optimizers": {"p": ["lion", 1e-3]}}, "optimizers.p names the unknown optimiser 'lion'.*adamw"),
        ("bc", {"optimizers": {"p": "adam"}}, r"\[name, learning rate\]"),
        ("bc", {"optimizers": {"p": ["adam", -1]}}, "optimizers.p"),
        ("bc", {"model_params": {"q": [[8]]}}, "no role 'q'"),
        ("bc", {"model_params": {"p": [8, 8]}}, r"\[\[256, 256\], 2\]"),
        ("bc", {"model_params": {"p": [[8], 2]}}, "one network 'p'"),
        ("bc", {"test_freq": 5}, "needs held-out rows"),
        ("bc", {"test_freq": 5, "test_data_ratio": 0.001}, "holds out 0 of 200"),
        ("bc", {"env": None, "train_data": None}, "no source for its spaces"),
        ("bc", {"env": Drift(spaces.MultiBinary(2))}, "one vector or one choice"),
        ("bc", {"executor": "fast"}, "Choose from: auto"),
        ("doge", {"N": 0}, r"(?<!\w)N\b"),
        ("td3_bc", {"env": Drift(spaces.Box(-np.inf, np.inf, (2,)))}, "finite bounds"),
        ("td3_bc", {"discount": 1.5}, "discount should be"),
        ("cql/discrete", {"lagrange": True}, "for continuous actions"),
    ],
)
def test_bad_settings_are_refused_by_their_own_names(case, changes, message):
    with pytest.raises(ConfigError, match=message):
        make(case, **changes)


def test_data_that_does_not_fit_is_refused(caplog):
    given = columns()
    with pytest.raises(DataError, match="actions of 2, but 3 and 1 are needed"):
        CQLAgent(env=Drift(CHOICES), train_data=buffer_of(given))
    with pytest.raises(DataError, match=r"the action -1, which is outside Discrete\(3\)"):
        BCAgent(env=Drift(spaces.Discrete(3)), train_data=buffer_of(columns(CHOICES)))
    with pytest.raises(DataError, match="env's own units"):
        make("bc", train_data=buffer_of(given | {"action": given["action"] * 100}))
    with pytest.raises(DataError, match="learns from rewards"):
        TD3BCAgent(env=Drift(), train_data=buffer_of(given | {"reward": None}))
    with pytest.raises(DataError, match="can only act"):
        make("bc", train_data=None).train_step()
    given["action"][3] = 50
    train(make("bc", train_data=buffer_of(given)), 1)
    assert "1 of train_data's 200 actions lie outside" in caplog.text


def test_a_buffer_that_is_filled_later_still_scales_the_states():
    buffer, given = ReplayBuffer(3, 2), columns()
    agent = make("td3_bc", train_data=buffer)
    buffer.add_transitions(**given)
    expected = (given["state"] - given["state"].mean(0)) / (given["state"].std(0) + 1e-3)
    np.testing.assert_allclose(train(agent, 1)._policy.preprocess(torch.tensor(given["state"])), expected, atol=1e-5)


def test_the_scalers_see_rows_that_come_between_construction_and_training():
    given, buffer = columns(), ReplayBuffer(3, 2, 200)
    buffer.add_transitions(**{key: column[:1] for key, column in given.items()})
    agent = make("td3_bc", train_data=buffer)
    buffer.add_transitions(**{key: column[1:] for key, column in given.items()})
    assert_same(train(agent, 1)._policy.preprocess, train(make("td3_bc"), 1)._policy.preprocess)

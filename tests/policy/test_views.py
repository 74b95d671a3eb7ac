import copy

import numpy as np
import pytest
import torch

from ding_like.data import DequeBuffer
from ding_like.envs import BaseEnvTimestep
from ding_like.model import DQN
from ding_like.policy import DQNPolicy
from ding_like.utils import set_pkg_seed
from ding_like.utils.errors import CheckpointError, ConfigError, PipelineError
from tests.policy.support import ALGORITHMS, assert_same_weights, collected, explore, make

OBS = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)


def through_a_file(state):
    torch.save(state, "state.pth")
    return torch.load("state.pth", weights_only=True)


def trained(name, **cfg):
    policy = make(name, obs_norm=True, reward_norm=True, **cfg)
    for seed in range(2):
        policy.learn(collected(policy, seed=seed, centre=2))
    return policy


def play(policy, rewards, last_info=None):
    """A manual loop, on observations that count the steps. `last_info` ends the episode."""
    view, transitions = policy.collect_mode, []
    for step, reward in enumerate(rewards):
        obs, done = np.full(3, float(step)), last_info is not None and step == len(rewards) - 1
        output = view.forward({7: obs}, **({"eps": 0.5} if policy.epsilon_greedy else {}))[7]
        timestep = BaseEnvTimestep(obs + 1, np.float32([reward]), done, last_info if done else {})
        transitions.append(view.process_transition(obs, output, timestep))
    return transitions


@pytest.mark.parametrize("name", ALGORITHMS)
def test_forward_answers_each_env_by_its_id(name):
    policy = make(name)
    output = policy.eval_mode.forward({9: torch.from_numpy(OBS[0]), 4: OBS[1].astype(float)})
    expected = torch.from_numpy(policy.exploit(OBS[:2])["action"]).reshape(2, -1)
    assert list(output) == [9, 4]
    torch.testing.assert_close([output[9]["action"], output[4]["action"]], list(expected))


@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_manual_loop_learns_and_moves_the_normalisers(name):
    policy = make(name, obs_norm=True, reward_norm=True)
    before = copy.deepcopy(policy.model.state_dict())
    rows = [*policy.collect_mode.get_train_sample(play(policy, [1, 2, 3], {}))]
    rows.extend(policy.collect_mode.get_train_sample(play(policy, [4, 5])))
    output = policy.learn_mode.forward(rows)
    metrics = output[-1] if policy.data_spec.on_policy else output
    assert sorted(metrics.keys() - {"priority"}) == sorted(policy.learn_mode.monitor_vars())
    assert not all(torch.equal(before[key], value) for key, value in policy.model.state_dict().items())
    assert policy.preprocess.leaves[0].moments.mean.tolist() == pytest.approx([(0 + 1 + 2 + 0 + 1) / 5] * 3)
    assert policy.reward_scaler.moments.count == 5


@pytest.mark.parametrize("truncated", [True, False])
def test_a_transition_keeps_a_time_limit_apart(truncated):
    first, last = play(make("dqn"), [0, 0.5], {"TimeLimit.truncated": truncated})
    assert [first[key] for key in ("done", "terminated", "truncated")] == [False] * 3
    assert [last[key] for key in ("done", "terminated", "truncated")] == [True, not truncated, truncated]
    assert [last[key].tolist() for key in ("obs", "next_obs", "reward")] == [[1] * 3, [2] * 3, [0.5]]


def test_n_step_windows_of_a_manual_loop_never_join_two_envs():
    policy, buffer = make("dqn", nstep=2, discount_factor=0.5), DequeBuffer(100)
    for rewards in [1, 2], [100, 200]:
        buffer.push(policy.collect_mode.get_train_sample(play(policy, rewards)))
    batch = buffer.draw(100, np.random.default_rng(0), nstep=2, gamma=0.5)
    windows = set(zip(batch.reward.tolist(), batch.discount.tolist(), strict=True))
    assert windows == {(1 + 0.5 * 2, 0.25), (2, 0.5), (100 + 0.5 * 200, 0.25), (200, 0.5)}
    assert policy.learn_mode.forward(batch)["priority"].shape == (100,)


@pytest.mark.parametrize(("name", "action"), [("dqn", [-1]), ("ppo", [2]), ("sac", [2.0, 0.0])])
def test_actions_on_the_envs_scale_are_refused(name, action):
    policy = make(name)
    transitions = play(policy, [1, 1])
    transitions[0]["action"] = torch.tensor(action)
    with pytest.raises(PipelineError, match=r"Store what collect_mode\.forward returns"):
        policy.learn_mode.forward(transitions)


def test_learning_from_nothing_is_refused():
    with pytest.raises(PipelineError, match="no transitions"):
        make("dqn").learn_mode.forward([])


@pytest.mark.parametrize("name", ALGORITHMS)
def test_the_learn_state_continues_training_exactly(name):
    cfg = {"learn": {"target_update_freq": 3}} if name == "dqn" else {}
    policy, restored = trained(name, **cfg), make(name, obs_norm=True, reward_norm=True, **cfg)
    batch = collected(policy, seed=5)
    restored.learn_mode.load_state_dict(through_a_file(policy.learn_mode.state_dict()))
    for _ in range(3):
        np.testing.assert_equal(restored.learn(batch), policy.learn(batch))
    assert_same_weights(restored.model, policy.model, atol=0)


@pytest.mark.parametrize("name", ALGORITHMS)
@pytest.mark.parametrize(("source", "target"), [("learn", "eval"), ("eval", "collect"), ("collect", "learn")])
def test_any_view_loads_any_views_state(name, source, target):
    policy, restored = trained(name), make(name, obs_norm=True, reward_norm=True)
    state = through_a_file(getattr(policy, f"{source}_mode").state_dict())
    getattr(restored, f"{target}_mode").load_state_dict(state)
    np.testing.assert_equal(restored.exploit(OBS), policy.exploit(OBS))
    if target == "learn" and not policy.data_spec.on_policy:
        assert_same_weights(restored.target_model, policy.model, atol=0)


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("dqn", {"target_model", "optimizer"}),
        ("ppo", {"optimizer"}),
        ("sac", {"target_model", "optimizer_q", "optimizer_policy", "optimizer_alpha"}),
    ],
)
def test_the_model_entry_loads_into_the_bare_class(name, keys):
    policy = trained(name)
    state, bare = through_a_file(policy.learn_mode.state_dict()), type(policy.model)(**policy.cfg.model)
    bare.load_state_dict(state["model"])
    assert_same_weights(bare, policy.model, atol=0)
    assert keys <= state.keys() and not keys & policy.eval_mode.state_dict().keys()


def test_a_state_that_does_not_fit_is_refused():
    plain, normalised = make("dqn"), make("dqn", obs_norm=True)
    for target, state, message in [
        (plain, normalised.eval_mode.state_dict(), "obs_norm=true"),
        (normalised, plain.eval_mode.state_dict(), "obs_norm=false"),
        (plain, plain.model.state_dict(), "no 'model' entry"),
        (plain, {"model": DQN(3, 2, [9]).state_dict()}, "was saved with shape"),
    ]:
        with pytest.raises(CheckpointError, match=message):
            target.eval_mode.load_state_dict(state)


def test_attributes_are_read_by_name_and_settings_stay_fixed():
    policy = make("dqn", priority=True, learn={"batch_size": 5}, collect={"n_sample": 6})
    view = policy.learn_mode
    assert [view.get_attribute(name) for name in ("batch_size", "n_sample", "priority")] == [5, 6, True]
    assert view.get_attribute("model") is policy.model and view.get_attribute("cfg").learn.batch_size == 5
    assert make("ppo").learn_mode.get_attribute("priority") is False
    view.set_attribute("note", 3)
    assert policy.eval_mode.get_attribute("note") == 3
    for name in "learning_rate", "model", "optimizer", "cfg":
        with pytest.raises(ConfigError, match=f"'{name}' is fixed"):
            view.set_attribute(name, None)


def test_enable_field_limits_the_views():
    policy = DQNPolicy({}, DQN(3, 2), enable_field=["eval"])
    assert policy.eval_mode.policy is policy
    with pytest.raises(PipelineError, match="without 'learn' in enable_field"):
        policy.learn_mode.info()
    with pytest.raises(ConfigError, match="evaluate"):
        DQNPolicy({}, DQN(3, 2), enable_field=["evaluate"])


def test_the_noise_of_a_manual_loop_follows_the_global_seed():
    model = make("sac").model

    def actions(seed):
        set_pkg_seed(seed)
        return explore(make("sac", model), OBS)["action"].tolist()

    assert actions(1) == actions(1) != actions(2)


def test_cuda_falls_back_to_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert make("dqn", cuda=True).learn_mode.get_attribute("device").type == "cpu"


def test_learning_on_without_the_scale_of_the_weights_gets_a_warning(caplog):
    state = trained("ppo").learn_mode.state_dict()
    make("ppo", obs_norm=True).eval_mode.load_state_dict(state)
    make("ppo", obs_norm=True, reward_norm=True).learn_mode.load_state_dict(state)
    assert not caplog.text
    make("ppo", obs_norm=True).learn_mode.load_state_dict(state)
    assert "trained with policy.reward_norm" in caplog.text

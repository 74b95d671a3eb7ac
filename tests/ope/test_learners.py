import copy

import numpy as np
import pytest
import torch

from ding_like.config.schema import Schedule
from ding_like.executor import Executor
from ding_like.executor.compiled import CompiledExecutor
from ding_like.executor.eager import Call
from ding_like.executor.tracing import trace
from ding_like.model.dynamics import GaussianDynamics
from ding_like.ope.dynamics import DynamicsLearner
from ding_like.ope.fqe_learner import AnchoredFQELearner, FQELearner


def rows(count=2, **columns):
    zeros = np.zeros((count, 1), np.float32)
    batch = dict.fromkeys(("obs", "next_obs", "action", "next_action", "policy_action"), zeros)
    return batch | {"reward": zeros[:, 0], "terminated": zeros[:, 0] > 0} | columns


def constant(critics, *values):
    critics.biases[-1].data[:, 0] = torch.tensor(values).reshape(len(values), -1) / critics.scale


def test_each_member_bootstraps_from_its_own_target():
    learner = FQELearner(1, 1, discount=0.5)
    constant(learner.model, 1.0, 2.0)
    constant(learner.target_model, 4.0, 10.0)
    output = learner.learn(rows(reward=np.float32([1, 3]), terminated=np.array([False, True])))
    # Member 0: 1 + 0.5 * 4 - 1 = 2 and 3 - 1 = 2. Member 1: 1 + 0.5 * 10 - 2 = 4 and 3 - 2 = 1.
    # The least of the targets would give 4 + 1.
    assert output["total_loss"] == pytest.approx((4 + 4) / 2 + (16 + 1) / 2)


def test_discrete_actions_pick_their_own_values():
    learner = FQELearner(1, 2, discrete=True, members=1, discount=0.5)
    constant(learner.model, [1.0, 2.0])
    constant(learner.target_model, [8.0, 20.0])
    # 0 + 0.5 * 8 - 2 = 2. The logged action or the best one would give 8.
    assert learner.learn(rows(1, action=np.array([1]), next_action=np.array([0])))["td_error"] == pytest.approx(2)


def test_the_anchored_value_is_the_states_plus_the_slope_times_the_departure():
    learner = AnchoredFQELearner(1, 1, members=1, discount=0.5)
    constant(learner.critics, 1.0)
    constant(learner.model["slope"], 4.0)
    constant(learner.target_model, 20.0)
    batch = rows(1, action=np.float32([[0.75]]), policy_action=np.float32([[0.25]]))
    assert learner.learn(batch)["td_error"] == pytest.approx(0.5 * 20 - (1 + 4 * (0.75 - 0.25)))


def test_rows_are_drawn_by_the_nearness_of_their_actions_alone():
    learner, action = AnchoredFQELearner(1, 2), np.float32([[-2, 7], [2, 7]])
    batch = rows(action=action, policy_action=np.float32([[2, 7], [2, 7]]), reward=np.float32([1, 50]))
    learner.observe(batch)
    # Row 0 is 2 deviations off in one entry of two: 1 / (0.1 + 4 / 2) against 1 / 0.1, or 1 to 21.
    assert learner.row_probabilities(batch) == pytest.approx([1 / 22, 21 / 22], rel=1e-3)
    discrete = rows(action=np.array([0, 1]), policy_action=np.array([1, 1]))
    assert AnchoredFQELearner(1, 2, discrete=True).row_probabilities(discrete).tolist() == [0.5, 0.5]


def test_a_backup_is_at_most_the_best_reward_for_ever():
    learner, batch = FQELearner(1, 1, discount=0.5), rows(reward=np.float32([1, 3]))
    learner.observe(batch)
    constant(learner.target_model, 100.0, -100.0)
    # The later values are cut to 3 / (1 - 0.5) = 6, and to 0.
    assert learner.backups({key: torch.tensor(batch[key]) for key in batch}).tolist() == [[4, 6], [1, 3]]


def test_targets_move_by_their_rate_once_a_period_whatever_the_unit():
    learner = FQELearner(1, 1, hidden_size_list=[], members=1, learning_rate=0.0, target_period=2, target_rate=0.25)
    constant(learner.model, 8.0)
    targets = []
    for _ in range(4):
        learner.learn(rows(reward=np.float32([-500, 500])))
        targets.append(learner.target_model(torch.zeros(1, 2)).item())
    assert targets == pytest.approx([0, 2, 2, 3.5]) and learner.model.scale > 100
    assert learner.values(np.float32([[0]]), np.float32([[0]])).item() == pytest.approx(8)


def test_the_plain_critic_bootstraps_on_the_policys_action():
    torch.manual_seed(0)
    rng, learner = np.random.default_rng(0), FQELearner(1, 1, hidden_size_list=[16], learning_rate=5e-3, discount=0.9)
    for update in range(800):
        action = rng.uniform(-1, 1, (64, 1)).astype(np.float32)
        batch = rows(64, action=action, reward=action[:, 0], next_action=np.full_like(action, 0.5))
        if not update:
            learner.observe(batch)
        learner.learn(batch)
    assert learner.values(batch["obs"], batch["next_action"]).mean() == pytest.approx(0.5 / (1 - 0.9), rel=0.05)


def learners():
    torch.manual_seed(0)
    dynamics = DynamicsLearner(GaussianDynamics(1, 1, 2, [4]))
    return [FQELearner(1, 1, target_period=2), AnchoredFQELearner(1, 1, target_period=2, layer_norm=True), dynamics]


@pytest.mark.parametrize("index", range(3))
def test_an_update_can_be_traced_and_a_loaded_learner_goes_on_alike(index):
    learner, twin = learners()[index], learners()[index]
    batch = rows(obs=np.float32([[1], [2]]), reward=np.float32([1, 3]), has_next_obs=np.array([True, False]))
    assert trace(learner, Call("update", (batch,), {}, True)).scalars[0] == "total_loss"
    method = "learn" if hasattr(learner, "learn") else "run_update"
    for _ in range(3):
        getattr(learner, method)(batch)
    twin.load_state_dict(copy.deepcopy(learner.state_dict()))
    assert [getattr(twin, method)(batch) for _ in range(3)] == [getattr(learner, method)(batch) for _ in range(3)]


@pytest.mark.parametrize("executor", [Executor, CompiledExecutor])
def test_a_fit_is_the_same_as_one_update_a_call(executor):
    torch.manual_seed(0)
    rng, rate = np.random.default_rng(0), Schedule(type="cosine", start=0.01, end=0, decay=11)
    looped = FQELearner(1, 1, hidden_size_list=[4], learning_rate=rate, target_period=4)
    data = {key: rng.normal(size=(9, 1)).astype(np.float32) for key in ("obs", "action", "next_obs", "next_action")}
    data |= {"reward": rng.normal(size=9).astype(np.float32), "terminated": rng.random(9) < 0.3}
    single, index = copy.deepcopy(looped), rng.integers(9, size=(11, 5))
    looped.executor, single.executor, batches = executor(), executor(), iter(index)
    for updates in (3, 8):
        looped.fit(data, updates, lambda steps: np.array([next(batches) for _ in range(steps)]))
    for each in index:
        single.learn({key: column[each] for key, column in data.items()})
    torch.testing.assert_close(looped.state_dict(), single.state_dict(), rtol=0, atol=0)
    assert not looped.executor.traces or list(looped.executor.is_compiled.values()) == [True]
    assert looped.optimizer.rate.current == single.optimizer.rate.current


def linear_steps(count=500):
    rng = np.random.default_rng(0)
    obs, action = 100 * rng.normal(size=(count, 1)), rng.uniform(-1, 1, (count, 1))
    return {"obs": obs, "action": action, "next_obs": obs + 10 * action, "reward": obs[:, 0] / 100}


def fitted(data, updates=200):
    torch.manual_seed(0)
    learner = DynamicsLearner(GaussianDynamics(1, 1, 2, [16]), 0.01)
    return learner, learner.fit(data, updates, batch_size=32)


def test_a_tenth_of_the_rows_reaches_neither_the_statistics_nor_the_updates():
    data, seen = linear_steps(50), set()

    class Spy(Executor):
        def run(self, owner, method, inputs, *others):
            seen.update(inputs[0]["obs"][:, 0].tolist())
            return {"total_loss": 0.0}

    learner = DynamicsLearner(GaussianDynamics(1, 1, 2, [4]))
    learner.executor = Spy()
    learner.fit(data, 5)
    learner.fit(data, 5)
    assert len(seen) == learner.model.input_moments.count == 45
    assert learner.model.input_moments.mean[0] == pytest.approx(np.mean([*seen]))


def test_the_held_out_error_falls_from_that_of_a_constant():
    assert fitted(linear_steps(), 0)[1]["model_error"] == pytest.approx(1, abs=0.3)
    errors = fitted(linear_steps())[1]
    assert errors["model_error"] < 0.2 and errors["obs_error"] < 1.2 and errors["reward_error"] < 0.2


def test_a_placeholder_for_the_next_observation_teaches_only_its_reward():
    data = linear_steps()
    known = np.arange(500) % 2 == 0
    data |= {"next_obs": data["obs"] + 10 * known[:, None], "reward": np.where(known, 0, 2.0), "has_next_obs": known}
    change, reward = fitted(data)[0].model(torch.zeros(1, 1), torch.zeros(1, 1))[0].mean(0)[0].tolist()
    assert change == pytest.approx(10, abs=1)  # With the stand-ins it would be 5.
    assert reward == pytest.approx(1, abs=0.4)  # Without their rewards it would be 0.

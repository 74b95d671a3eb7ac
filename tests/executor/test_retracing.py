"""When a step is traced again, when it runs eagerly instead, and that a resumed run decides alike."""

import copy
import operator
from unittest import mock

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from ding_like.executor import Executor, restore_executor, traced
from ding_like.executor.compiled import CompiledExecutor
from ding_like.executor.eager import Call
from ding_like.policy import DQNPolicy
from ding_like.rollout.fused import FusedRollout
from ding_like.utils.batch import Batch
from tests.executor.guard.owners import Counting, Owner
from tests.executor.stand_ins import CapturedOnCpu, Regressor
from tests.rollout.test_fused import Ring, connected

X = np.linspace(-1, 1, 8, dtype=np.float32).reshape(4, 2)


@pytest.fixture
def cheap_traces(monkeypatch):
    monkeypatch.setattr(traced, "_ACTS_FOR_A_TRACE", 10)


def owner_with_gain():
    return Owner(lambda self: self.gain)


def test_a_value_that_switches_between_a_few_settings_reuses_their_steps(caplog):
    owner = owner_with_gain()
    for owner.gain in [1.0, 2.0, 3.0] * 20:
        assert owner.traced() == [[owner.gain, 2 * owner.gain]] and owner.is_traced()
    assert owner.executor.traced == 3 and not caplog.messages


def test_a_value_that_keeps_changing_is_traced_ever_more_rarely_until_it_rests(cheap_traces, caplog):
    owner = owner_with_gain()
    for owner.gain in range(700):
        assert owner.traced() == [[owner.gain, 2 * owner.gain]]
    # Six on credit, then one after each pause of 10, 20, 40, 80, 160 and 320 calls.
    assert owner.executor.traced == 12 and not owner.is_traced()
    assert caplog.messages == [caplog.messages[0]] and "while Owner.gain keeps changing" in caplog.text
    for _ in range(640):
        owner.traced()
    assert owner.executor.traced == 13 and owner.is_traced()


def test_a_value_that_changes_rarely_stays_traced(cheap_traces):
    owner = owner_with_gain()
    for call in range(150):
        owner.gain = call // 10
        assert owner.traced()[0][0] == owner.gain and owner.is_traced()


def test_a_step_is_traced_again_once_the_cause_of_a_refusal_has_passed(cheap_traces):
    owner = Owner(lambda self: print(end="") or 1 if self.is_debugging else 1)
    for owner.is_debugging in [False, True] + [False] * 9:
        owner.traced()
    assert not owner.is_traced()
    owner.traced()
    assert owner.is_traced() and owner.executor.traced == 2


SCHEDULES = {
    "annealed": lambda call: 1 + min(call, 22) / 8,
    "switching": lambda call: float(call % 5 + 3 * (call > 12)),
    "tensors": lambda call: torch.tensor(float(min(call, 22))),
}


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_resumed_run_traces_and_pauses_at_the_same_calls(cheap_traces, schedule):
    def decisions(resumes):
        owner, found = owner_with_gain(), []
        for call in range(42):
            if call in resumes:
                state, owner = copy.deepcopy(owner.executor.state_dict()), owner_with_gain()
                restore_executor(state, owner.executor)
            owner.gain = SCHEDULES[schedule](call)
            found.append((owner.traced(), owner.is_traced(), owner.executor.state_dict()))
        assert not owner.executor.inexact
        return found

    unbroken = decisions(())
    assert {is_traced for _, is_traced, _ in unbroken} == {True, False}
    assert decisions((2, 5, 6, 9, 16, 17, 39)) == unbroken


def test_a_tensor_that_is_annealed_in_place_costs_no_trace_at_a_resume():
    owner = owner_with_gain()
    owner.gain = torch.ones(())
    owner.traced(), owner.gain.fill_(2)
    for value in range(3, 12):
        owner.executor = restore_executor(owner.executor.state_dict(), Counting())
        owner.gain.fill_(value)
        assert owner.traced() == [[value, 2 * value]] and owner.is_traced()
    (allowance,) = owner.executor.state_dict()["allowances"].values()
    assert allowance["paid_off_at"] == allowance["price"]


def test_a_resume_says_so_if_it_cannot_tell_when_an_equal_object_replaced_another():
    owner = Owner(lambda self: self.function())
    for call in range(10):
        if call == 2:
            owner.executor = restore_executor(owner.executor.state_dict(), Counting())
        owner.function = lambda: 1
        owner.traced()
    assert owner.executor.inexact == ["act may have switched to eager at a different call"]


def test_a_further_shape_is_traced_once_it_has_come_often(cheap_traces):
    owner = Owner(lambda _: 1)
    for rows in [1, 2, 3, 4] + [5] * 10:
        owner.executor.run(owner, "act", (np.ones((rows, 2), np.float32),), {}, False)
    assert owner.executor.traced == 4
    owner.executor.run(owner, "act", (np.ones((5, 2), np.float32),), {}, False)
    assert list(owner.executor.is_compiled.values()) == [True] * 5


class Scaled(nn.Linear):
    gain = 1.0

    def forward(self, x):
        return super().forward(x) * self.gain


class Reversed(torch.autograd.Function):
    gain = 1.0

    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return grad * Reversed.gain


class Training(Scaled):
    def forward(self, x):
        return Reversed.apply(super().forward(x))


UPDATE_CHANGES = {
    "frozen": lambda owner, _: owner.model.bias.requires_grad_(False),
    "gradient hook": lambda owner, _: owner.model.weight.register_hook(torch.neg),
    "backward": lambda _, patch: patch.setattr(Reversed, "gain", -1.0),
    "optimiser's setting": lambda owner, _: setattr(owner.optimizer, "betas", (0.0, 0.5)),
    "optimiser's state": lambda owner, _: setattr(owner.optimizer.first_moment, "data", torch.ones(9)),
    "flat weights": lambda owner, _: nn.utils.vector_to_parameters(torch.ones(9), owner.model.parameters()),
    "double": lambda owner, _: owner.double(),
}


@pytest.mark.parametrize("case", UPDATE_CHANGES)
def test_a_change_reaches_the_next_update(case, monkeypatch):
    first, results = Regressor(Training(2, 3)), []
    for executor in (Executor(), CapturedOnCpu()):
        owner = copy.deepcopy(first)
        with monkeypatch.context() as patch:
            for call in range(5):
                if call == 3:
                    UPDATE_CHANGES[case](owner, patch)
                executor.run(owner, "update", (X.astype(owner.model.bias.numpy(force=True).dtype),), {}, True)
        results.append(nn.utils.parameters_to_vector(owner.parameters()))
    torch.testing.assert_close(*results, rtol=0, atol=1e-5)  # A stale step would be off by the rate of 0.01.
    assert all(executor.is_compiled.values())


def test_a_scan_is_guarded_and_a_new_number_needs_no_new_code():
    first, results, sources = Regressor(Scaled(2, 3)), [], set()
    for executor in (Executor(), CompiledExecutor()):
        owner, losses = copy.deepcopy(first), []
        for owner.model.gain in (2.5, -0.3, 2.5):
            losses += executor.scan(owner, "update", (np.stack([X, -X]),), {}, True)["loss"].tolist()
            if executor.traces:
                sources.add(executor.step_for(owner, "update", (X,), {}, True).run.program.source)
        results.append(losses)
    assert results[1] == pytest.approx(results[0], rel=1e-4) and len(sources) == 1


def test_a_policy_follows_its_target_network_and_the_modes_of_its_layers():
    model = nn.Sequential(Scaled(2, 4), nn.BatchNorm1d(4), nn.Linear(4, 2))
    first, results = DQNPolicy({}, model=model), []
    first.bind(spaces.Box(-1, 1, (2,)), spaces.Discrete(2))
    batch = Batch(obs=X, next_obs=-X, action=np.arange(4) % 2, reward=X[:, 0], discount=np.ones(4, np.float32))
    changes = [
        lambda policy: None,
        lambda policy: setattr(policy.target_model[0], "gain", -5.0),
        lambda policy: operator.setitem(policy.target_model, 1, nn.Tanh()),
        lambda policy: policy.model[1].eval(),
        lambda policy: policy.explore(X, eps=0.0),  # The next update puts the whole model in training mode again.
    ]
    for executor in (Executor(), CapturedOnCpu()):
        policy = copy.deepcopy(first)
        policy.executor = executor
        results.append([[change(policy), policy.learn(batch)["total_loss"]][1] for change in changes])
    assert results[1] == pytest.approx(results[0], rel=1e-2) and all(executor.is_compiled.values())


def test_a_step_may_read_the_settings_of_its_policy():
    class Sharpened(DQNPolicy):
        def act(self, obs, *noise):
            return super().act(obs * self.cfg.discount_factor, *noise)

    policy = Sharpened({}, model=nn.Linear(2, 2))
    policy.bind(spaces.Box(-1, 1, (2,)), spaces.Discrete(2))
    expected, policy.executor = policy.explore(X, eps=0.0)["logit"], CapturedOnCpu()
    np.testing.assert_allclose(policy.explore(X, eps=0.0)["logit"], expected)
    assert list(policy.executor.is_compiled.values()) == [True]


def test_a_rollout_follows_its_batched_env():
    policy, env = connected("dqn", ring := Ring(chance=0.0), CapturedOnCpu)
    fused, ended = FusedRollout(policy, env), []
    for ring.chance in (0.0, 1.0, 0.0):
        ended.append(len(fused.collect(env, 2, {"eps": 1.0}).endings))
    assert ended == [0, 6, 0] and all(policy.executor.is_compiled.values())


def test_a_guard_skips_its_checks_while_nothing_that_they_rest_on_is_written():
    owner = Owner(lambda self: self.gain, nn.Linear(2, 2))
    owner.gain = 1.0
    guard = owner.executor.trace(owner, Call("act", (X,), {}, False)).guard
    guard.all_hold = full = mock.Mock(wraps=guard.all_hold)
    for calls in (20, 100):
        full.reset_mock()
        for owner.steps in range(calls):  # Beside `gain`, which is soon checked by itself.
            owner.model.bias.data.add_(1)
            assert guard.holds()
    assert full.call_count == 0


@pytest.mark.parametrize("seed", range(3))
def test_any_order_of_changes_gives_the_eager_results(seed, monkeypatch):
    monkeypatch.setattr(traced, "_ACTS_FOR_A_TRACE", 1)
    rng = np.random.default_rng(seed)
    owner = Owner(lambda self: sum(self.items) * self.table.get("gain", 1) * self.scale, nn.Sequential(Scaled(2, 2)))
    owner.items, owner.table, owner.scale = [1.0], {}, torch.ones(2)
    changes = [
        lambda n: setattr(owner, "items", list(owner.items)),
        lambda n: operator.setitem(owner.items, slice(1, None), [0.5] * n),
        lambda n: setattr(owner, "table", dict(owner.table)),
        lambda n: owner.table.update({"gain": n}) if n else owner.table.clear(),
        lambda n: owner.scale.numpy().fill(n + 1),
        lambda n: setattr(owner.scale, "data", owner.scale + 1),
        lambda n: setattr(owner.model[0], "gain", n) if n else vars(owner.model[0]).pop("gain", None),
        lambda n: owner.model.train(n > 1),
    ]
    for _ in range(40):
        changes[rng.integers(len(changes))](int(rng.integers(3)))
        for owner.steps in range(3):
            assert owner.traced() == owner.eager() and owner.is_traced()


def test_compiled_code_reads_and_writes_plain_tensors_in_place():
    owner = Owner(lambda self: self.count.add_(1) * self.columns[1] + self.model.first_bias, nn.Linear(2, 2))
    table = torch.ones(2, 2)
    owner.count, owner.columns, owner.model.first_bias = torch.zeros(()), table.unbind(1), owner.model.bias.detach()[:1]
    owner.executor = CompiledExecutor()
    owner.traced()
    table.numpy()[:, 1], owner.model.bias.data[0] = (3, 4), 0.5
    expected = owner.model(torch.tensor([[1.0, 2.0]])).detach() * torch.tensor([6.5, 8.5])
    torch.testing.assert_close(torch.tensor(owner.traced()), expected)
    assert owner.count == 2 and owner.is_traced()

"""What both tracing executors do around a step. The captured one stands for both, as it needs no compiler."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from ding_like.executor import Executor, restore_executor
from tests.executor.stand_ins import CapturedOnCpu, CudaOnCpu, Regressor

X = np.linspace(-1, 1, 8, dtype=np.float32).reshape(4, 2)


def update(executor, owner, x=X, **constants):
    return executor.run(owner, "update", (x,), constants, True)


class Net(nn.Linear):
    def __init__(self, twist):
        super().__init__(2, 3)
        self.twist, self.calls, self.seen, self.total = twist, 0, [], torch.zeros(())
        self.register_buffer("level", torch.ones(()))
        self.rng = np.random.default_rng(0)

    def forward(self, x):
        return self.twist(self, super().forward(x))


def count_calls(net, y):
    net.calls += 1
    return y * min(1.0, net.calls / 3)


def replace_buffer(net, y):
    net.level = net.level * 0.5
    return y * net.level


def clamp_by_assignment(net, y):
    net.bias.data = net.bias.data.clamp(-5, 5)
    return y


TWISTS = {
    "changes Net.calls": count_calls,
    "changes Net.level": replace_buffer,
    "changes Net.seen": lambda net, y: net.seen.append(1) or y * len(net.seen),
    "draws random numbers from Python or NumPy": lambda net, y: y + net.rng.normal(),
    "as dropout does": lambda net, y: nn.functional.dropout(y, 0.5, net.training),
    "draws random": lambda net, y: y + np.random.normal(),
    "with item": lambda net, y: y / y.abs().max().item(),
    "with numpy": lambda net, y: y - torch.from_numpy(y.detach().numpy().mean(0)),
    "with __bool__": lambda net, y: y if y.sum() > 0 else -y,
    "use torch.stack": lambda net, y: y * torch.tensor([net.bias[0].detach()]),
    "to list them": lambda net, y: y[:, [y[0].argmax(), y[1].argmin(), 0]],
    "in a new one": lambda net, y: y * torch.asarray(obj=[net.bias[0].detach()]),
    "with __dlpack__": lambda net, y: y * float(np.from_dlpack(y.detach())[0, 0]),
    "changes the memory or requires_grad of Net.bias": clamp_by_assignment,
    "depends on the data": lambda net, y: y + y[y > 0].sum(),
}


@pytest.mark.parametrize("reason", TWISTS)
def test_a_model_that_a_trace_would_get_wrong_runs_eagerly_and_says_why(reason, caplog):
    first, results = Regressor(Net(TWISTS[reason])), []
    for executor in (Executor(), CapturedOnCpu()):
        owner = copy.deepcopy(first)
        torch.manual_seed(0), np.random.seed(0)
        results.append([update(executor, owner, X + step)["loss"] for step in range(4)])
    assert results[0] == results[1]
    (message,) = [record.message for record in caplog.records if record.name == "ding_like"]
    assert message.startswith("Running eagerly, because") and reason in message


@pytest.mark.parametrize(
    "twist",
    [
        lambda net, y: y + net.bias.data,
        lambda net, y: y + torch.tensor([1.0, 2.0, 3.0]).mul_(2),
        lambda net, y: y + net.first_bias,
        lambda net, y: y * net.total.add_(1).clone(),
    ],
    ids=["data", "literal", "kept-view", "plain-tensor"],
)
def test_no_weight_or_literal_goes_stale_in_a_trace(twist):
    losses = []
    for executor in (Executor(), CapturedOnCpu()):
        torch.manual_seed(0)
        owner = Regressor(Net(twist))
        owner.model.first_bias = owner.model.bias.detach()[:1]
        losses.append([update(executor, owner)["loss"] for _ in range(3)])
    assert losses[0] == pytest.approx(losses[1])
    assert list(executor.is_compiled.values()) == [True]


def test_a_step_that_differs_from_eager_is_dropped_before_it_touches_the_weights(caplog):
    class Lazy(CudaOnCpu):
        def capture(self, work):
            return (lambda: None), work()

    executor, ours = CapturedOnCpu(), Regressor(nn.Linear(2, 3))
    executor.cuda, reference = Lazy(), copy.deepcopy(ours)
    update(executor, ours), update(Executor(), reference)
    assert "does not give the same results" in caplog.text
    assert torch.equal(ours.model.weight, reference.model.weight)


def test_preparing_leaves_no_trace_and_outputs_belong_to_the_caller():
    executor, owner = CapturedOnCpu(), Regressor(nn.Linear(2, 3))
    first = update(executor, owner)["prediction"]
    kept = first.copy()
    update(executor, owner)
    assert owner.optimizer.step_count == 2
    assert np.array_equal(first, kept)


@pytest.mark.parametrize("executor", [Executor, CapturedOnCpu])
def test_outputs_stay_tensors_when_the_inputs_are(executor):
    output = update(executor(), Regressor(nn.Linear(2, 3)), torch.from_numpy(X))
    assert isinstance(output["prediction"], torch.Tensor) and isinstance(output["loss"], float)


def test_each_phase_gets_its_own_step():
    executor, owner = CapturedOnCpu(), Regressor(nn.Linear(2, 3))
    assert update(executor, owner, scale=0.0)["loss"] < 5 < 1000 < update(executor, owner, scale=100.0)["loss"]
    assert list(executor.is_compiled.values()) == [True, True]


def test_ever_new_shapes_stop_being_prepared(caplog):
    executor, owner = CapturedOnCpu(), Regressor(nn.Linear(2, 3))
    for rows in range(1, 9):
        assert update(executor, owner, np.ones((rows, 2), np.float32))["prediction"].shape == (rows, 3)
    assert len(executor.is_compiled) == 4
    assert caplog.text.count("eagerly for new batch sizes") == 1


def test_inputs_are_matched_by_name():
    class Subtracts(Regressor):
        def update(self, x):
            return super().update(x["a"] - x["b"])

    first, results = Subtracts(nn.Linear(2, 3)), []
    for executor in (Executor(), CapturedOnCpu()):
        owner = copy.deepcopy(first)
        results.append([update(executor, owner, x)["loss"] for x in ({"a": X, "b": 0 * X}, {"b": 0 * X, "a": X})])
    assert results[0] == results[1]


def test_a_copy_does_not_train_the_original():
    owner = Regressor(nn.Linear(2, 3))
    owner.executor = CapturedOnCpu()
    update(owner.executor, owner)
    twin = copy.deepcopy(owner)
    update(twin.executor, twin)
    assert (owner.optimizer.step_count, twin.optimizer.step_count) == (1, 2)


def test_a_run_of_unknown_length_switches_at_the_same_call_after_a_resume():
    executor, owner = CapturedOnCpu(eager_calls=3), Regressor(nn.Linear(2, 3))
    update(executor, owner), update(executor, owner)
    resumed = restore_executor(executor.state_dict(), CapturedOnCpu())
    update(resumed, owner)
    assert not resumed.is_compiled
    update(resumed, owner)
    assert list(resumed.is_compiled.values()) == [True]

"""What both tracing executors do around a step. The captured one stands for both, as it needs no compiler."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from ding_like.executor import Executor, restore_executor
from ding_like.executor.eager import Call
from ding_like.executor.tracing import trace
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
    "changes its attribute model.calls": count_calls,
    "changes its attribute model._buffers": replace_buffer,
    "changes its attribute model.seen": lambda net, y: net.seen.append(1) or y * len(net.seen),
    "changes its attribute model.total": lambda net, y: y * net.total.add_(1).clone(),
    "changes its attribute model.rng": lambda net, y: y + net.rng.normal(),
    "draws random numbers": lambda net, y: nn.functional.dropout(y, 0.5, net.training),
    "draws random": lambda net, y: y + np.random.normal(),
    "with item": lambda net, y: y / y.abs().max().item(),
    "with numpy": lambda net, y: y - torch.from_numpy(y.detach().numpy().mean(0)),
    "with __bool__": lambda net, y: y if y.sum() > 0 else -y,
    "use torch.stack": lambda net, y: y * torch.tensor([net.bias[0].detach()]),
    "changes its attribute model._parameters": clamp_by_assignment,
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
    ("twist", "traced"),
    [
        (lambda net, y: y + net.bias.data, True),
        (lambda net, y: y + torch.tensor([1.0, 2.0, 3.0]).mul_(2), True),
        (lambda net, y: y + net.first_bias, False),
    ],
    ids=["data", "literal", "kept-view"],
)
def test_no_weight_or_literal_goes_stale_in_a_trace(twist, traced):
    losses = []
    for executor in (Executor(), CapturedOnCpu()):
        torch.manual_seed(0)
        owner = Regressor(Net(twist))
        if not traced:
            owner.model.first_bias = owner.model.bias.detach()[:1]
        losses.append([update(executor, owner)["loss"] for _ in range(3)])
    assert losses[0] == losses[1]
    assert list(executor.is_compiled.values()) == [traced]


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
    assert caplog.text.count("batch size or phase keeps changing") == 1


def assign_weights(model):
    nn.utils.vector_to_parameters(torch.linspace(0, 1, 9), model.parameters())


@pytest.mark.parametrize(
    "change",
    [
        lambda model: setattr(model, "calls", 7),
        lambda model: setattr(model, "total", torch.ones(())),
        lambda model: setattr(model, "level", torch.zeros(3)),
        lambda model: model.register_forward_hook(lambda module, inputs, output: 2 * output),
        lambda model: model.bias.requires_grad_(False),
        assign_weights,
    ],
    ids=["number", "tensor", "buffer", "hook", "frozen", "data"],
)
def test_a_change_after_tracing_takes_effect_at_the_next_update(change, caplog):
    first, results = Regressor(Net(lambda net, y: y * net.level + net.calls + net.total)), []
    for executor in (Executor(), CapturedOnCpu()):
        owner = copy.deepcopy(first)
        update(executor, owner), owner.eval(), update(executor, owner)
        assert "Running eagerly" not in caplog.text
        change(owner.model)
        results.append([update(executor, owner)["loss"] for _ in range(3)] + owner.model.bias.tolist())
    assert results[0] == pytest.approx(results[1], abs=1e-6)  # The traced updates before it round differently.
    assert "was changed after tracing" in caplog.text


class Annealed(Regressor):
    def update(self, x, scale=1.0):
        return super().update(x, self.beta)


def test_a_number_that_the_step_reads_from_its_policy_is_watched_and_no_other(caplog):
    first, losses = Annealed(nn.Linear(2, 3)), []
    for executor in (Executor(), CapturedOnCpu()):
        owner = copy.deepcopy(first)
        for owner.beta, owner.unread in ((1.0, 0), (1.0, 1), (1.0, 2)):
            update(executor, owner)
        assert "Running eagerly" not in caplog.text
        owner.beta = 9.0
        losses.append(update(executor, owner)["loss"])
    assert losses[0] == pytest.approx(losses[1]) and "policy.beta was changed" in caplog.text


def test_a_list_changed_in_place_is_noticed_in_time():
    executor, owner = CapturedOnCpu(), Regressor(Net(lambda net, y: y * 0 + len(net.seen)))
    update(executor, owner)
    owner.model.seen.append(1)
    assert [update(executor, owner)["prediction"][0, 0] for _ in range(1000)][-1] == 1


@pytest.mark.parametrize("reason", ["closure", "gradient hook"])
def test_what_a_copy_of_the_model_would_lose_runs_eagerly(reason, caplog):
    net = Net(lambda _, y: y + net.bias if reason == "closure" else y)
    if reason == "gradient hook":
        net.weight.register_hook(lambda grad: 0 * grad)
    executor = CapturedOnCpu()
    update(executor, Regressor(net))
    assert list(executor.is_compiled.values()) == [False] and reason in caplog.text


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


def test_the_digest_follows_graph_shapes_and_constants_but_not_weights():
    def digest(x=X, total=0.0, twist=lambda net, y: y + net.total):
        net = Net(twist)
        net.total += total
        return trace(Regressor(net), Call("update", (x,), {}, True)).digest()

    assert digest() == digest(X + 1)
    assert len({digest(), digest(X[:3]), digest(total=1.0), digest(twist=lambda net, y: y - net.total)}) == 4

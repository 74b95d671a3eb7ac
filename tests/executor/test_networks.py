"""Users' networks compile, and give what eager torch does."""

import numpy as np
import pytest
import torch
from torch import distributions, nn
from torch.nn import functional

from ding_like.executor.compiled import CompiledExecutor
from tests.executor import networks
from tests.executor.comparing import Comparison
from tests.executor.networks import Applied
from tests.executor.stand_ins import Regressor

ALL = networks.NATIVE | networks.CONVOLUTIONAL | networks.DRAWING
DRAWS = {"bernoulli", "bernoulli_", "normal", "normal_", "uniform_", "exponential_", "multinomial"}
DRAWS |= {"rand", "randint", "randn_like", "randperm"}
TORCH_CALLS = {
    **{name: {"_assert_async"} for name in ("distributions", "losses")},
    **{name: {"_assert_async", *DRAWS} for name in networks.DRAWING},
    "grouped": {"convolution", "convolution_backward"},
}
# The tests of the operations cover what these add.
SLOW = ("activations", "losses", "attention", "cells", "conv2d", "norms", "batch_norms", "gru", "noise")
SLOW += ("between_layers", "stock_transformer", "samples")


class Predictor(Regressor):
    def update(self, x):
        """A loss that a normalised output does not make constant."""
        prediction = self.model(x)
        loss = (prediction - torch.arange(prediction.numel()).view_as(prediction).cos()).square().mean()
        self.optimizer.step(loss)
        return {"loss": loss, "prediction": prediction}

    def act(self, x):
        return {"prediction": self.model(x)}


def rows(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.mark.quick_cases(3)
@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in ALL])
def test_a_network_matches_eager_in_training_and_acting(monkeypatch, name):
    torch.manual_seed(0)
    comparison, executor, owner = Comparison(monkeypatch), CompiledExecutor(), Predictor(ALL[name]())
    for x in rows(2, 5, 12):
        executor.run(owner, "update", (x,), {}, True)
        executor.run(owner, "act", (x,), {}, False)
    comparison.require_compiled("update", "act")
    assert comparison.torch_calls <= TORCH_CALLS.get(name, set())


def test_a_scan_draws_as_single_steps_do_and_no_more_when_it_ends_early(monkeypatch):
    torch.manual_seed(0)
    comparison, executor, owner = (
        Comparison(monkeypatch),
        CompiledExecutor(),
        Predictor(networks.dense(nn.Dropout(0.3))),
    )
    x = rows(6, 5, 12)
    x[3] *= 100
    assert len(executor.scan(owner, "update", (x,), {}, True, limits={"loss": 100})["loss"]) == 4
    comparison.require_compiled("update")


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: distributions.Normal(x, x).entropy(), RuntimeError, "does not allow"),
        (lambda x: x * functional.one_hot(x[:, 0].long(), 2), IndexError, "out of range"),
    ],
)
def test_torchs_checks_of_values_are_made_at_each_call(function, error, message):
    executor, owner = CompiledExecutor(), Predictor(nn.Sequential(nn.PReLU(), Applied(function)))
    executor.run(owner, "act", (np.ones((3, 2), np.float32),), {}, False)
    assert list(executor.is_compiled.values()) == [True]
    with pytest.raises(error, match=message):
        executor.run(owner, "act", (np.full((3, 2), -8, np.float32),), {}, False)


def reseeding(x):
    with torch.random.fork_rng():
        return x + torch.randn_like(x)


def test_a_network_that_handles_the_generator_itself_stays_eager():
    executor, owner = CompiledExecutor(), Predictor(networks.dense(Applied(reseeding)))
    first, second = (executor.run(owner, "act", (rows(5, 12),), {}, False)["prediction"] for _ in range(2))
    assert list(executor.is_compiled.values()) == [False]
    assert np.array_equal(first, second)

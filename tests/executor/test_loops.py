"""A recurrent network's steps compile as a loop."""

import numpy as np
import pytest
import torch
from torch import nn

from ding_like.executor.c.ir import Product, Repeat
from ding_like.executor.c.simplify import simplify
from ding_like.executor.compiled import CompiledExecutor
from ding_like.model.encoder import Encoder
from ding_like.model.recurrent import RecurrentEncoder, unroll
from ding_like.utils.loops import loop_over
from tests.executor.comparing import Comparison
from tests.executor.stand_ins import Regressor


class Cell(nn.Module):
    """A user's recurrent model, whose `step` is `function(self, inputs, state)`."""

    state_size = 4

    def __init__(self, function):
        super().__init__()
        self.function, self.body, self.mix, self.gru = function, nn.Linear(3, 4), nn.Linear(4, 4), nn.GRUCell(4, 4)
        self.norm, self.layer, self.scale = nn.BatchNorm1d(4), nn.GRU(4, 4), torch.linspace(1, 2, 4)

    def encode(self, obs):
        return self.body(obs)

    def step(self, inputs, state):
        return self.function(self, inputs, state)


class Unrolled(Regressor):
    def update(self, obs, stored, restart):
        features, states = unroll(self.model, obs.flatten(0, 1), stored[0], restart, stored)
        # The gradient comes in by the outputs, which are written to, and by two of the states.
        loss = features.mul_(2).sin().mean() + (states[1] * states[-1]).mean()
        self.optimizer.step(loss)
        return {"loss": loss, "features": features, "states": states}


def twice(state):
    return state, state


STEPS = {
    "torch_cell": lambda net, x, state: twice(net.gru(x, state)),
    "torch_layer": lambda net, x, state: twice(net.layer(x[None], state[None])[1][0]),
    "weight_used_twice": lambda net, x, state: (net.mix(x) * net.scale, net.mix(state + x).tanh()),
    "draws_and_statistics": lambda net, x, state: twice(nn.functional.dropout(net.norm(x + state), 0.3).tanh()),
    "passes_through": lambda net, x, state: (state, x),
    "forgets": lambda net, x, state: (net.mix.bias.expand_as(x), x.tanh()),
}


def train(monkeypatch, model, steps, kind=Unrolled):
    """Return the statements of the update, having compared two with eager."""
    comparison, executor, owner, rng = (
        Comparison(monkeypatch),
        CompiledExecutor(),
        kind(model),
        np.random.default_rng(0),
    )
    for _ in range(2):
        obs, stored = (rng.standard_normal((steps, 5, size), np.float32) for size in (3, model.state_size))
        executor.run(owner, "update", (obs, stored, rng.random((steps, 5)) < 0.2), {}, True)
    comparison.require_compiled("update")
    monkeypatch.undo()
    return simplify(comparison.graphs[0].statements)


def loops_in(statements):
    return [each for each in statements if isinstance(each, Repeat)]


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * ("torch" in name)) for name in STEPS])
def test_a_users_step_is_one_loop_forward_and_one_backward(monkeypatch, name):
    torch.manual_seed(0)
    loops = loops_in(train(monkeypatch, Cell(STEPS[name]), 6))
    assert [list(loop.steps) for loop in loops] == [[0, 1, 2, 3, 4, 5], [5, 4, 3, 2, 1, 0]]


def test_the_work_of_compiling_does_not_grow_with_the_sequence(monkeypatch):
    torch.manual_seed(0)
    short, long = (
        train(monkeypatch, RecurrentEncoder(Encoder(3, [8], "tanh"), 8, "normal", 8), steps) for steps in (5, 200)
    )
    assert len(short) == len(long)
    # The gradient of the recurrent weights is one product after the loop, so each step has only that of the state.
    assert [sum(isinstance(each, Product) for each in loop.body) for loop in loops_in(long)] == [1, 1]


def test_a_step_that_uses_a_value_computed_before_it_is_unrolled(monkeypatch):
    class Scaled(Regressor):
        def update(self, obs, stored, restart):
            weight, inputs = self.model.mix.weight.tanh(), self.model.encode(obs)
            features, _ = loop_over(lambda x, state: twice((x + state @ weight).tanh()), [inputs], stored[0])
            self.optimizer.step(loss := features.square().mean())
            return {"loss": loss}

    torch.manual_seed(0)
    assert loops_in(train(monkeypatch, Cell(None), 4, Scaled)) == []

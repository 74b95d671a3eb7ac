"""Each executor against the eager one: the same batches must give the same weights and optimiser state."""

import copy
import itertools

import numpy as np
import pytest
import torch
from torch import nn

from ding_like.config import load_config
from ding_like.executor import Executor
from ding_like.executor.compiled import CompiledExecutor
from ding_like.executor.cuda_graph import CudaGraphExecutor
from ding_like.policy.acting import is_plain
from ding_like.recipes import train
from ding_like.utils import POLICY_REGISTRY
from ding_like.utils.tree import tree_leaves
from tests.compiled_configs import CONFIGS
from tests.executor.stand_ins import CapturedOnCpu, Regressor, needs_gpu

EXECUTORS = [CompiledExecutor, CapturedOnCpu, pytest.param(CudaGraphExecutor, marks=needs_gpu)]
TRACING = [pytest.param(CompiledExecutor, marks=pytest.mark.slow), *EXECUTORS[1:]]
"""The same, where test_algorithms.py does the compiling for `make test`."""


def trained_with_batches(monkeypatch, config, overrides):
    """Return a policy from a short eager run, and the batches that it learned from."""
    cfg = load_config(config, ["runtime.executor=eager", "runtime.progress=false", *overrides])
    kind, batches = POLICY_REGISTRY.get(cfg.policy.type), []
    with monkeypatch.context() as patch:
        learn = kind.learn
        patch.setattr(kind, "learn", lambda self, batch: batches.append(batch.copy()) or learn(self, batch))
        return train(cfg), batches


def assert_parity(monkeypatch, config, executor, overrides=(), steps=128):
    on_gpu = ["policy.cuda=true"] if executor is CudaGraphExecutor else []
    budget = "max_train_iter=40" if "data" in config else f"max_env_step={steps}"
    reference, batches = trained_with_batches(monkeypatch, config, [budget, *overrides, *on_gpu])
    ours, first_weights = copy.deepcopy(reference), copy.deepcopy(reference.model.state_dict())
    ours.executor = executor()
    kwargs = {"eps": 0.5} if ours.epsilon_greedy else {}
    for number, batch in enumerate(batches):
        outputs = []
        for policy in (reference, ours):
            policy.set_env_step(20 * number)  # A rate baked in at its first value would show.
            learned = policy.learn(batch)
            acted = policy.explore(batch[:2].arrays["obs"], **kwargs)
            outputs.append({"learn": learned[-1] if isinstance(learned, list) else learned, "act": acted})
        for key, expected in outputs[0].items():
            assert expected.keys() == outputs[1][key].keys()
            for name in expected:
                for a, b in zip(tree_leaves(expected[name]), tree_leaves(outputs[1][key][name]), strict=True):
                    np.testing.assert_allclose(b, a, rtol=2e-3, atol=2e-4, err_msg=f"{key}.{name}")
    expected_steps = {"update", "act"} if is_plain(ours, "explore") else {"update"}  # MOPP plans eagerly.
    assert {name.split()[0] for name in ours.executor.is_compiled} - {"advantages"} == expected_steps
    assert all(ours.executor.is_compiled.values())
    assert ours.update_count >= 40
    expected, found = reference.state_dict(), ours.state_dict()
    assert any("second_moment" in key for key in expected)
    for key, value in expected.items():
        if isinstance(value, torch.Tensor):
            # A single missed update would move a weight by the learning rate, 3e-4 or more.
            tolerance = 1e-3 * float(value.abs().max()) if "moment" in key else 3e-5
            torch.testing.assert_close(
                found[key], value, rtol=0, atol=tolerance, msg=lambda text, key=key: f"{key}: {text}"
            )
    assert max((ours.model.state_dict()[key] - first).abs().max() for key, first in first_weights.items()) > 1e-3


@pytest.mark.parametrize("executor", TRACING)
@pytest.mark.parametrize("algorithm", CONFIGS)
def test_policies_match_eager(monkeypatch, algorithm, executor):
    assert_parity(monkeypatch, CONFIGS[algorithm], executor)


@pytest.mark.slow
@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize(
    ("algorithm", "overrides"),
    [
        ("ppo", ["env.env_id=Pendulum-v1", "policy.model.activation=tanh", "policy.model.share_encoder=false"]),
        ("dqn", ["env.env_id=Blackjack-v1", "policy.learn.target_update_freq=null", "policy.model.norm_type=LN"]),
    ],
    ids=["continuous-tanh", "one-hot-soft-target"],
)
def test_other_settings_match_eager(monkeypatch, algorithm, overrides, executor):
    assert_parity(monkeypatch, CONFIGS[algorithm], executor, overrides)


class OwnNetwork(nn.Module):
    """Products of every awkward size, with a convolution, batch statistics, a plain tensor and a shared layer."""

    def __init__(self):
        super().__init__()
        self.convolve, self.norm = nn.Conv1d(1, 2, 3, bias=False), nn.BatchNorm1d(2)
        widths = [10, 300, 67, 16, 3, 9, 9]
        self.layers = nn.ModuleList(nn.Linear(a, b, bias=b != 16) for a, b in itertools.pairwise(widths))
        self.offset = torch.linspace(0, 1, 9)

    def forward(self, x):
        x = self.norm(self.convolve(x[:, None])).flatten(1)
        for layer in [*self.layers, self.layers[-1]]:
            x = torch.tanh(3 * layer(x))
        return x + self.offset


@pytest.mark.slow
def test_a_users_own_network_is_compiled():
    torch.manual_seed(0)
    reference = Regressor(OwnNetwork())
    ours, executor, rng = copy.deepcopy(reference), CompiledExecutor(), np.random.default_rng(0)
    for _ in range(3):
        ours.load_state_dict(reference.state_dict())
        x = rng.standard_normal((7, 263), np.float32).T  # Not contiguous, and deeper than one panel of the products.
        expected, found = (
            each.run(owner, "update", (x,), {}, True) for each, owner in [(Executor(), reference), (executor, ours)]
        )
        np.testing.assert_allclose(found["prediction"], expected["prediction"], atol=1e-4)
        torch.testing.assert_close(ours.optimizer.first_moment, reference.optimizer.first_moment, rtol=1e-3, atol=1e-5)
        torch.testing.assert_close(ours.model.norm.running_var, reference.model.norm.running_var)
    assert list(executor.is_compiled.values()) == [True]

"""Compiled moves: padded batches, and one compiled policy for all frozen opponents."""

import copy
from argparse import Namespace

import numpy as np
import pytest
import torch
from torch import nn

from ding_like.envs import GameManager
from ding_like.executor import Executor
from ding_like.executor.compiled import CompiledExecutor
from ding_like.league import League
from ding_like.league.padding import Padding
from ding_like.league.shared_policy import SharedPolicy
from ding_like.policy.probing import random_observations
from tests.entry.support import rows_of, succeed, write_config
from tests.league.games import collect, config, first_mover_wins, policy_of, started
from tests.league.test_runs import nim_config
from tests.policy.support import Net, bound, make, perturb
from tests.recipes.same_run import assert_same_run


class Counting(Executor):
    """Eager, but asks to be treated as an executor that traces."""

    traces = True

    def __init__(self):
        super().__init__()
        self.sizes = []

    def run(self, owner, method, inputs, constants, training):
        self.sizes.append(len(inputs[0]["action_mask"] if isinstance(inputs[0], dict) else inputs[0]))
        return super().run(owner, method, inputs, constants, training)


@pytest.mark.parametrize("name", ["ppo", "r2d2"])
def test_a_padded_batch_gets_its_own_rows_moves_and_states_in_two_sizes(name):
    policy, executor, rng = bound(name, "discrete"), Counting(), np.random.RandomState(0)
    kwargs = {"eps": 0.5} if policy.epsilon_greedy else {}
    padding = Padding(policy, executor)
    for rows in (1, 16, 17, 40):
        obs = random_observations(policy, rng, rows)
        state = {"state": rng.randn(rows, policy.state_size).astype(np.float32)} if policy.state_size else {}
        found, expected = padding.move(policy, obs, rows, 40, None, **state), policy.exploit(obs, **state)
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-6)
        explored = padding.move(policy, obs, rows, 40, kwargs, **state)
        assert obs["action_mask"][np.arange(rows), explored["action"]].all()
        assert all(len(explored[key]) == rows for key in policy.data_spec.recorded)
    assert executor.sizes == [16] * 4 + [40] * 4


def test_nothing_is_padded_eagerly_or_at_a_loss_or_for_a_users_explore():
    policy, obs = make("ppo"), np.zeros((20, 3), np.float32)
    assert Padding(policy, Counting()).move(policy, obs, 20, 64, {}) is not None
    assert Padding(policy, Executor()).move(policy, obs, 20, 64, {}) is None
    assert Padding(policy, Counting()).move(policy, obs, 20, 10**6, {}) is None
    policy.explore = lambda obs: {}
    assert Padding(policy, Counting()).move(policy, obs, 20, 64, {}) is None


class Tempered(Net):
    def __init__(self):
        super().__init__(None)
        self.temperature, self.scales, self.shift = 1.0, [np.ones(2)], torch.zeros(2)
        self.layers, self.squash, self.cfg = [self.layer], nn.LeakyReLU(), Namespace(gain=1.0)

    def forward(self, obs):
        output = self.squash(self.layers[0](obs))
        return {
            "logit": output[:, :2] * float(self.scales[0][0]) / self.temperature + self.shift,
            "value": output[:, 2] * self.cfg.gain,
        }


CHANGES = {
    "number": lambda model: setattr(model, "temperature", 2.0),
    "array": lambda model: setattr(model, "scales", [np.full(2, 2.0)]),
    "tensor": lambda model: setattr(model, "shift", torch.ones(2)),
    "list in place": lambda model: model.scales.insert(0, np.full(2, 2.0)),
    "array in place": lambda model: model.scales[0].fill(2),
    "tensor in place": lambda model: model.shift.add_(1),
    "config in place": lambda model: setattr(model.cfg, "gain", 2.0),
    "setting of a layer": lambda model: setattr(model.squash, "negative_slope", 0.5),
    "layer": lambda model: setattr(model, "squash", nn.Tanh()),
    "hook": lambda model: model.layer.register_forward_hook(lambda *given: given[2] * 2),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_shared_policy_acts_only_for_opponents_that_differ_in_their_weights_alone(change):
    first, obs = make("ppo", Tempered()).requires_grad_(False), np.ones((3, 3), np.float32)
    shared, other = SharedPolicy(first, Counting()), copy.deepcopy(first)
    for player in (first, other, other):
        perturb(other)
        shared.refresh([first, other])
        found = shared.move(player, obs, 3, 3, None)
        np.testing.assert_equal(found, player.exploit(obs))
    CHANGES[change](other.model)
    shared.refresh([first, other])
    assert shared.move(other, obs, 3, 3, None) is None and shared.move(first, obs, 3, 3, None) is not None


def test_a_pool_of_any_size_costs_one_trace(monkeypatch):
    owners, prepare = [], CompiledExecutor.prepare
    monkeypatch.setattr(
        CompiledExecutor,
        "prepare",
        lambda self, owner, *rest, **more: owners.append(owner) or prepare(self, owner, *rest, **more),
    )
    cfg = config("runtime.executor=compiled", "league.snapshot_freq=1", "league.self_share=0", n_sample=16)
    league = League(cfg, policy_of(cfg).collect_mode)
    collector = started(cfg, league, GameManager([first_mover_wins] * 4))
    for train_iter in range(6):
        perturb(league.policy.model)
        batch = collect(collector, train_iter=train_iter).trajectories
        expected = league.policy.exploit(batch.arrays["obs"])["logit"]
        is_new = batch.arrays["collect_train_iter"] == train_iter
        np.testing.assert_allclose(batch.arrays["logit"][is_new], expected[is_new], atol=1e-5)
    assert len(league.snapshots) == 6 and len(owners) == 2 and league.policy in owners


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ppo", "r2d2"])
def test_a_compiled_league_resumes_exactly(name, monkeypatch, caplog):
    monkeypatch.setattr("ding_like.rollout.evaluation.WORTH_COMPILING", 1)
    start = ("train", write_config(nim_config(name, 800)), "league.snapshot_freq=1", "env.n_evaluator_episode=3")
    start += ("policy.obs_norm=true", "runtime.executor=compiled")
    succeed(*start, "exp_name=alone")
    succeed(*start, "exp_name=stopped", "max_env_step=500")
    stopped_at = rows_of("stopped", "eval")[-1]["env_step"]
    succeed("resume", "stopped", "max_env_step=800")
    assert_same_run("alone", "stopped", stopped_at)
    assert "eagerly" not in caplog.text

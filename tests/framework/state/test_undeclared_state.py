"""State that a middleware does not declare is saved or reported, never lost in silence."""

import io
import logging
from collections import Counter

import numpy as np
import pytest
import torch
from torch import nn

from ding_like.data import DequeBuffer
from ding_like.framework import ding_init
from ding_like.framework import middleware as stock
from tests.framework.state.test_user_state import Holds, go, resumed, straight
from tests.framework.support import collecting, config, counters, policy_for, result, run, train, weights


class Learns(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Linear(2, 2)
        self.optimiser = torch.optim.Adam(self.parameters(), 0.1)
        self.schedules = [torch.optim.lr_scheduler.StepLR(self.optimiser, 2, 0.5)]

    def forward(self, ctx):
        self.optimiser.zero_grad()
        self.net(torch.randn(4, 2)).square().mean().backward()
        self.optimiser.step()
        self.schedules[0].step()


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("held", [False, True])
def test_a_networks_own_optimiser_and_scheduler_go_on_exactly(held):
    def make():
        return Holds(lambda self, ctx: self.net[0](ctx), net=nn.Sequential(Learns())) if held else Learns()

    assert weights(resumed(make, at=3, until=6)[0].net) == weights(straight(make, 6)[0].net)
    assert "inexact_resume" not in result()


def test_an_optimiser_that_is_made_late_is_reported():
    class Late(nn.Module):
        def forward(self, ctx):
            self.optimiser = torch.optim.SGD([nn.Parameter(torch.ones(1))], 0.1)

    resumed(Late)
    assert "Late.optimiser does not exist yet" in " ".join(result()["inexact_resume"])


class Moments:
    __slots__ = ("mean",)

    def __init__(self):
        self.mean = np.zeros(2)


@pytest.mark.parametrize("base", [object, nn.Module])
@pytest.mark.parametrize(
    ("make", "change"),
    [
        (int, lambda self: setattr(self, "n", self.n + 1)),
        (Counter, lambda self: self.n.update("a")),
        (Moments, lambda self: self.n.mean.fill(1)),
        (lambda: [torch.zeros(())], lambda self: self.n[0].add_(1)),
        (lambda: np.random.default_rng(0), lambda self: self.n.random()),
        (lambda: [Learns()], lambda self: self.n[0](None)),
    ],
)
def test_an_attribute_that_changed_is_reported_by_name(base, make, change, caplog):
    class Mine(base):
        def __init__(self):
            super().__init__()
            self.n, self.constant = make(), [np.ones(2)]

        def __call__(self, ctx):
            change(self)

    resumed(Mine)
    assert "A resume of this run will be inexact. Mine.n changed" in caplog.text
    [reason] = result()["inexact_resume"]
    assert reason.startswith("Mine.n changed during the run")


def test_a_closure_variable_that_changed_is_reported_by_name():
    def make():
        calls, step = 0, 1

        def count(ctx):
            nonlocal calls
            calls += step

        return count

    resumed(make)
    assert result()["inexact_resume"][0].startswith("calls (in count) changed")


def test_what_is_saved_elsewhere_or_only_written_to_is_not_reported(caplog):
    class Looks(stock.final_ctx_saver):
        def __init__(self, **held):
            super().__init__("run")
            vars(self).update(held, file=io.StringIO(), log=logging.getLogger("mine"))

        def on_start(self, ctx):
            self.began_at = ctx.total_step

        def on_iteration_end(self, ctx):
            self.file.write("a line")
            self.log.debug("a line")

    ding_init(cfg := config())
    policy, buffer, env = policy_for(cfg), DequeBuffer(100), counters()
    looks = Looks(cfg=cfg, net=policy.model, weights=list(policy.parameters()), rows=buffer, envs=env)
    learning = stock.data_pusher(cfg, buffer), stock.OffPolicyLearner(cfg, policy.learn_mode, buffer)
    run(*collecting(cfg, policy, env), *learning, looks, max_step=3)
    assert "inexact" not in caplog.text


def test_a_reward_model_without_a_state_dict_is_watched(caplog):
    class Bonus:
        calls = 0

        def estimate(self, batch):
            self.calls += 1

    ding_init(cfg := config())
    policy, buffer = policy_for(cfg), DequeBuffer(100)
    learning = stock.data_pusher(cfg, buffer), stock.OffPolicyLearner(cfg, policy.learn_mode, buffer, Bonus())
    run(*collecting(cfg, policy, counters()), *learning)
    assert "Bonus.calls changed" in caplog.text


def test_an_executors_reasons_reach_the_result_and_outlast_the_next_resume():
    class FallsBack:
        def __init__(self):
            self.policy = policy_for(config())

        def __call__(self, ctx):
            if ctx.total_step == 1:
                self.policy.executor.inexact.append("update now runs eagerly")

    resumed(FallsBack, at=1, until=2)
    assert result()["inexact_resume"] == ["update now runs eagerly"]
    go(FallsBack, 3, "runtime.resume=true")
    assert result()["inexact_resume"] == ["update now runs eagerly"]


def test_the_stock_pipeline_has_nothing_to_report(caplog):
    train(config("policy.obs_norm=true", "policy.priority=true", "max_env_step=40"))
    assert caplog.text == ""

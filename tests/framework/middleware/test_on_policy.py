import pytest
import torch
from torch import nn

from ding_like.data import DequeBuffer
from ding_like.framework import middleware as stock
from tests.framework.support import Watch, collecting, config, counters, policy_for, run

PLAIN = ("policy.discount_factor=0.9", "policy.collect.gae_lambda=0.8", "policy.learn.value_norm=false")


class KnownValues(nn.Module):
    """Every value is 2, but that of the observation 2 is `final`."""

    def __init__(self, final=2.0):
        super().__init__()
        self.final, self.logit = final, nn.Parameter(torch.zeros(2))

    def forward(self, obs):
        return self.logit.expand(len(obs), 2), torch.where(obs[:, 0] == 2, self.final, 2.0)


def estimate(env, *between, n_sample=3, final=2.0, buffer=None):
    cfg = config(*PLAIN, f"policy.collect.n_sample={n_sample}", kind="ppo")
    policy = policy_for(cfg, KnownValues(final))
    ctx = run(*collecting(cfg, policy, env), *between, stock.gae_estimator(cfg, policy.collect_mode, buffer))
    assert ctx.trajectories is None
    return ctx.train_data


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        # A step within an episode has the error 1 + 0.9 * 2 - 2 = 0.8, and gamma * lambda is 0.72.
        ("terminated", [0.8 + 0.72 * -1, 1 - 2, 0.8]),
        ("both", [0.08, -1, 0.8]),
        ("truncated", [0.8 + 0.72 * 3.5, 1 + 0.9 * 5 - 2, 0.8]),
    ],
)
def test_advantages_at_an_episodes_end(ending, expected):
    batch = estimate(counters({"length": 2, "ending": ending}), final=5.0)
    assert batch.adv.tolist() == pytest.approx(expected, abs=1e-5)
    assert (batch.value.tolist(), batch.traj_flag.tolist()) == ([2, 2, 2], [False, True, True])


def test_advantages_do_not_run_into_the_next_env():
    batch = estimate(counters({"length": 9}, {"length": 9, "rewards": (100,)}), n_sample=4)
    assert batch.adv.tolist() == pytest.approx([0.8 * 1.72, 0.8, 99.8 * 1.72, 99.8])


def test_advantages_stop_where_a_middleware_dropped_a_row():
    def drop_third(ctx):
        ctx.trajectories = [row for row in ctx.trajectories if row.obs != 2]

    assert estimate(counters({"length": 9}), drop_third, n_sample=4).adv.tolist() == pytest.approx([1.376, 0.8, 0.8])


def test_with_a_buffer_the_steps_go_there():
    buffer = DequeBuffer(9)
    assert estimate(counters({"length": 2}), buffer=buffer) is None
    assert [item.data.adv.item() for item in buffer] == pytest.approx([0.08, -1, 0.8], abs=1e-5)


def test_the_trainer_counts_every_minibatch_and_a_falling_rate_never_wastes_a_collection():
    settings = ("policy.collect.n_sample=8", "policy.learn.epoch_per_collect=3", "max_env_step=16")
    cfg = config(*settings, "policy.learn.learning_rate={start: 0.01, end: 0}", kind="ppo")
    policy = policy_for(cfg)
    watch = Watch(lambda ctx: (ctx.train_iter, len(ctx.train_output), ctx.train_output[0]["cur_lr"]))
    learning = stock.gae_estimator(cfg, policy.collect_mode), stock.multistep_trainer(policy.learn_mode)
    run(*collecting(cfg, policy, counters()), *learning, watch, max_step=2)
    # 3 epochs of 8 / 4 minibatches, at the rates of steps 0 and 8.
    assert watch.seen == [(6, 6, pytest.approx(0.01)), (12, 6, pytest.approx(0.005))]

"""An off-policy algorithm's normalisers follow the data as it is pushed."""

import pytest

from ding_like.data import DequeBuffer
from ding_like.framework import middleware as stock
from ding_like.model.moments import RunningMoments
from ding_like.utils import Batch
from tests.framework.support import Watch, collecting, config, counters, policy_for, run, train

NORMALISED = ("policy.obs_norm=true", "policy.reward_norm=true", "policy.discount_factor=0", "env.kwargs.length=4")


def seen_by(policy):
    """The count and mean of the observations, then those of the rewards."""
    modules = (*policy.preprocess.modules(), *policy.reward_scaler.modules())
    return [number.item() for each in modules if isinstance(each, RunningMoments) for number in (each.count, each.mean)]


def shape(ctx):
    """Replace the observations 0 to 3, of mean 1.5, and the rewards of 1."""
    batch = Batch.of(ctx.episodes or ctx.trajectories).copy()
    batch.obs += 10
    batch.reward *= 100
    ctx.trajectories, ctx.episodes = batch, None


@pytest.mark.parametrize("more", [(), ("policy.collect.n_episode=1",)])
def test_the_statistics_are_those_of_the_shaped_data(more):
    policy, _ = train(config(*NORMALISED, *more), shape, max_step=2)
    assert seen_by(policy) == [8, 11.5, 8, 100]


@pytest.mark.parametrize("way", ["two pushers", "own", "own and stock", "own, and no learner"])
def test_a_collection_counts_once_however_it_is_pushed(way):
    cfg, buffer = config(*NORMALISED), DequeBuffer(100)
    policy = policy_for(cfg)

    def own(ctx):
        buffer.push(ctx.trajectories)

    def lend(ctx):
        batch = ctx.trajectories
        other_pusher(ctx)
        ctx.trajectories = batch

    pusher, other_pusher = stock.data_pusher(cfg, buffer), stock.data_pusher(cfg, DequeBuffer(100))
    watch = Watch(lambda ctx: seen_by(policy)[0])
    learning = stock.OffPolicyLearner(cfg, policy.learn_mode, buffer), watch
    rest = {
        "two pushers": (lend, pusher, *learning),
        "own": (own, *learning),
        "own and stock": (own, pusher, *learning),
    }
    run(*collecting(cfg, policy, counters({"length": 4})), shape, *rest.get(way, [own]), max_step=2)
    assert seen_by(policy) == [8, 11.5, 8, 100]
    assert watch.seen == ([4, 8] if way in rest else [])


def test_each_of_two_collectors_counts():
    cfg = config(*NORMALISED)
    policy = policy_for(cfg)
    run(*(each for _ in range(2) for each in (*collecting(cfg, policy, counters({"length": 4})), shape)))
    assert seen_by(policy) == [8, 11.5, 8, 100]

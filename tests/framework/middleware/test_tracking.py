"""An off-policy algorithm's normalisers follow the data as it is pushed."""

import numpy as np
import pytest

from ding_like.data import DequeBuffer
from ding_like.framework import middleware as stock
from ding_like.model.moments import RunningMoments
from ding_like.policy.normalisers import RewardScaler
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


@pytest.mark.parametrize("way", ["merged", "merged without ids", "pushed in turn", "pushed, and then merged", "own"])
def test_each_row_of_two_collectors_counts_once_as_it_is_pushed(way):
    cfg, buffer = config(*NORMALISED), DequeBuffer(100)
    policy, kept = policy_for(cfg), {}

    def keep(ctx):
        kept["first"] = ctx.trajectories.copy()

    def merge(ctx):
        ctx.trajectories = Batch.concatenate([kept["first"], ctx.trajectories])
        if way == "merged without ids":
            del ctx.trajectories.arrays["env_data_id"]

    def swap(ctx):
        ctx.trajectories, kept["first"] = kept["first"], ctx.trajectories

    first, second = (collecting(cfg, policy, counters({"length": 4})) for _ in range(2))
    push, again = (stock.data_pusher(cfg, buffer) for _ in range(2))
    pipelines = {
        "pushed in turn": (keep, *second, swap, shape, push, swap, shape, again),
        "pushed, and then merged": (keep, shape, push, *second, merge, shape, again),
        "own": (keep, *second, merge, shape, lambda ctx: buffer.push(ctx.trajectories)),
    }
    run(*first, *pipelines.get(way, (keep, *second, merge, shape, push)), max_step=2)
    assert seen_by(policy) == [16, 11.5, 16, 100]


class Bonus:
    def estimate(self, batch):
        batch.reward += 49


def add_bonus(ctx):
    Bonus().estimate(ctx.train_data)


@pytest.mark.parametrize("way", ["reward model", "in each round", "after the fetcher", "own draw", "shuffled"])
def test_rewards_that_change_after_the_draw_count_as_they_are_learned_from(way):
    cfg, buffer = config(*NORMALISED, "policy.learn.batch_size=3"), DequeBuffer(100)
    view = (policy := policy_for(cfg)).learn_mode

    def draw(ctx):
        ctx.train_data = buffer.draw(3, np.random.default_rng(0), gamma=0)

    def shuffle(ctx):
        ctx.train_data = ctx.train_data[[2, 0]]

    learning = {
        "reward model": [stock.OffPolicyLearner(cfg, view, buffer, Bonus())],
        "in each round": [stock.OffPolicyLearner(cfg, view, buffer).use(add_bonus)],
        "after the fetcher": [stock.offpolicy_data_fetcher(cfg, buffer), add_bonus, stock.trainer(cfg, view)],
        "own draw": [draw, stock.reward_estimator(cfg, Bonus()), stock.trainer(cfg, view)],
        "shuffled": [stock.OffPolicyLearner(cfg, view, buffer).use(shuffle)],
    }
    run(*collecting(cfg, policy, counters({"length": 4})), stock.data_pusher(cfg, buffer), *learning[way], max_step=2)
    assert seen_by(policy) == [8, 1.5, *([8, 1] if way == "shuffled" else [6, 50])]


def test_drawn_rows_add_up_to_returns_until_one_ends_an_episode():
    scaler, rows = RewardScaler(0.9), {"reward": [1, 2, 99, 4], "discount": [0.5, 0.25, 1, 0.5]}
    batch = Batch(rows, truncated=[False, True, False, False], in_loss=[True, True, False, True])
    scaler.observe_draw(batch)  # 1, 2 + 0.5 * 1, and 4.
    (resumed := RewardScaler(0.9)).load_state_dict(scaler.state_dict())
    resumed.observe_draw(batch[:1])  # 1 + 0.5 * 4.
    assert (resumed.moments.count, resumed.moments.mean) == (4, (1 + 2.5 + 4 + 3) / 4)

"""From the collector, through the pusher and the buffer, to the fetcher and the learner."""

from pathlib import Path

import numpy as np
import pytest

from ding_like.data import DequeBuffer
from ding_like.data.buffer.middleware import PriorityExperienceReplay
from ding_like.envs import BaseEnvManagerV2
from ding_like.framework import middleware as stock
from ding_like.utils import Batch, PipelineError
from tests.envs.toy_envs import CounterEnv
from tests.framework.support import Watch, collecting, config, counters, policy_for, rows, run, train, weights


class RicherLater(CounterEnv):
    """Pays 1 then 4 in its first episode, and 100 a step afterwards."""

    def reset(self, **keywords):
        self.rewards = (100,) if self.seeds else (1, 4)
        return super().reset(**keywords)


def drawn(envs, *overrides, max_step=1, size=100, gamma=0.5):
    """Collect from each manager, and return the distinct rows that the fetcher then draws, in the order stored."""
    cfg = config("policy.learn.batch_size=1", f"policy.discount_factor={gamma}", "policy.nstep=3", *overrides)
    policy, buffer = policy_for(cfg), DequeBuffer(size)
    filling = [each for env in envs for each in (*collecting(cfg, policy, env), stock.data_pusher(cfg, buffer))]
    assert run(*filling, max_step=max_step).trajectories is None
    watch = Watch(lambda ctx: ctx.train_data[0])
    run(stock.nstep_reward_enhancer(cfg), stock.offpolicy_data_fetcher(cfg, buffer), watch, max_step=200)
    return [row for _, row in sorted({int(row.index): row for row in watch.seen}.items())]


def targets(found, bootstrap=8):
    return [float(row.reward + row.discount * bootstrap) for row in found]


@pytest.mark.parametrize(("ending", "target"), [("truncated", 1 + 0.9 * 10), ("terminated", 1), ("both", 1)])
def test_only_a_time_limit_bootstraps(ending, target):
    [row] = drawn([counters({"length": 1, "ending": ending})], "policy.collect.n_sample=1", gamma=0.9)
    assert (targets([row], bootstrap=10), row.next_obs.item()) == ([pytest.approx(target)], 1)


@pytest.mark.parametrize(
    ("ending", "ignore_done", "expected"),
    [
        ("terminated", False, [1 + 0.5 * 4, 4]),
        ("truncated", False, [1 + 0.5 * 4 + 0.25 * 8, 4 + 0.5 * 8]),
        ("terminated", True, [5, 8]),
    ],
)
def test_a_window_ends_with_its_episode(ending, ignore_done, expected):
    found = drawn([BaseEnvManagerV2([lambda: RicherLater(2, ending)])], f"policy.learn.ignore_done={ignore_done}")
    assert targets(found[:2]) == expected
    assert [row.next_obs.item() for row in found[:2]] == [2, 2]


@pytest.mark.parametrize(("max_step", "expected"), [(1, 1 + 0.5 * 8), (3, 1 + 0.5 + 0.25 + 0.125 * 8)])
def test_a_window_grows_over_pauses_in_collection(max_step, expected):
    assert targets(drawn([counters({"length": 9})], "policy.collect.n_sample=1", max_step=max_step))[0] == expected


def test_a_window_never_joins_the_newest_row_to_the_oldest():
    found = drawn([counters({"length": 20, "rewards": range(8)})], max_step=2, size=5)
    assert [row.obs.item() for row in found] == [3, 4, 5, 6, 7]
    assert targets(found, bootstrap=0) == [3 + 4 / 2 + 5 / 4, 4 + 5 / 2 + 6 / 4, 5 + 6 / 2 + 7 / 4, 6 + 7 / 2, 7]


@pytest.mark.parametrize("managers", [1, 2])
def test_a_window_never_mixes_envs(managers):
    poor, rich = {"length": 20, "rewards": (1,)}, {"length": 20, "rewards": (100,)}
    envs = [counters(poor, rich)] if managers == 1 else [counters(poor), counters(rich)]
    assert set(targets(drawn(envs, max_step=2), bootstrap=0)) == {1, 1.5, 1.75, 100, 150, 175}


def test_replay_and_logs_hold_raw_values_under_normalisation():
    cfg = config("policy.obs_norm=true", "policy.reward_norm=true", "env.kwargs.length=10", "max_env_step=20")
    policy, buffer = train(cfg)
    assert [(item.data.obs.item(), item.data.reward.item()) for item in buffer] == [(n % 10, 1) for n in range(20)]
    assert [row["episode_return"] for row in rows("episode")] == [10, 10]
    # Exactly the 20 collected observations, 0 to 9 twice: none from evaluation, and none twice.
    moments = {key.rpartition(".")[2]: np.ravel(value)[0] for key, value in weights(policy.preprocess).items()}
    assert moments == pytest.approx({"count": 20, "mean": 4.5, "var": 8.25})


@pytest.mark.parametrize("episodes", [False, True])
def test_a_users_bonus_reaches_the_buffer(episodes):
    def bonus(ctx):
        for transition in ctx.episodes[0] if episodes else ctx.trajectories:
            transition.reward += 0.5

    _, buffer = train(config(*["policy.collect.n_episode=1"] * episodes), bonus, max_step=1)
    assert [item.data.reward.item() for item in buffer] == [1.5] * (3 if episodes else 4)


def filled(reward, count=8):
    buffer, zeros = DequeBuffer(count), np.zeros((count, 1), np.float32)
    buffer.push(Batch(obs=zeros, next_obs=zeros, action=[0] * count, reward=[reward] * count, done=[True] * count))
    return buffer


def test_the_learner_waits_for_a_batch_and_then_makes_its_rounds():
    cfg, buffer = config("policy.learn.batch_size=8", "policy.learn.update_per_collect=3"), DequeBuffer(100)
    policy, watch = policy_for(cfg), Watch(lambda ctx: (ctx.train_iter, len(ctx.train_output), ctx.train_data is None))
    learning = stock.data_pusher(cfg, buffer), stock.OffPolicyLearner(cfg, policy.learn_mode, buffer)
    run(*collecting(cfg, policy, counters()), *learning, watch, max_step=3)
    assert watch.seen == [(0, 0, True), (3, 3, False), (6, 3, False)]


def test_fetcher_and_trainer_together_equal_the_learner():
    def outcome(split):
        cfg, buffer = config("policy.priority=true"), filled(1)
        policy = policy_for(cfg)
        policy.load_state_dict(start)
        if split:
            run(stock.offpolicy_data_fetcher(cfg, buffer), stock.trainer(cfg, policy.learn_mode), max_step=3)
        else:
            run(stock.OffPolicyLearner(cfg, policy.learn_mode, buffer), max_step=3)
        return weights(policy), [item.meta["priority"] for item in buffer]

    start = policy_for(config()).state_dict()
    learned, priorities = outcome(split=True)
    assert (learned, priorities) == outcome(split=False)
    assert set(priorities) != {1}


@pytest.mark.parametrize("split", [True, False])
def test_reordered_rows_are_refused_before_they_get_each_others_priorities(split):
    def learn_in(order):
        def select(ctx):
            ctx.train_data = ctx.train_data[np.array(order)]

        cfg, buffer = config("policy.priority=true"), filled(1)
        view = policy_for(cfg).learn_mode
        if split:
            run(stock.offpolicy_data_fetcher(cfg, buffer), select, stock.trainer(cfg, view))
        else:
            run(stock.OffPolicyLearner(cfg, view, buffer).use(select))
        return {item.meta["priority"] for item in buffer}

    assert learn_in([0, 1, 2, 3]) != {1}
    with pytest.raises(PipelineError, match="in their order"):
        learn_in([3, 2, 1, 0])


@pytest.mark.parametrize(("size", "warnings"), [(7, 1), (8, 0)])
def test_a_collection_that_overflows_the_buffer_is_warned_of_once(size, warnings, caplog):
    cfg = config("policy.collect.n_sample=8")
    run(*collecting(cfg, policy_for(cfg), counters({}, {})), stock.data_pusher(cfg, DequeBuffer(size)), max_step=2)
    assert caplog.text.count("8 transitions does not fit a buffer of 7") == len(caplog.records) == warnings


def test_priorities_go_to_the_rows_that_were_drawn():
    def learn(ctx):
        ctx.train_output = {"priority": 10.0 + ctx.train_data.index}

    buffer = filled(1)
    ctx = run(stock.offpolicy_data_fetcher(config("policy.priority=true"), buffer), learn)
    expected = [10 + index if index in ctx.train_data.index else 1 for index in range(8)]
    assert [item.meta["priority"] for item in buffer] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("shares", "rewards"), [((0.75, 0.25), [1, 1, 1, 2]), ((1, 0), [1] * 4), ((1, 1), [1, 1, 2, 2])]
)
def test_a_list_of_buffers_shares_one_batch(shares, rewards):
    fetcher = stock.offpolicy_data_fetcher(config(), list(zip((filled(1), filled(2)), shares, strict=True)))
    assert run(fetcher).train_data.reward.tolist() == rewards


def test_a_dict_of_buffers_gives_a_dict_of_batches_which_a_trainer_refuses():
    cfg = config()
    fetcher = stock.offpolicy_data_fetcher(cfg, {"a": filled(1), "b": filled(2)})
    assert {key: part.reward.tolist() for key, part in run(fetcher).train_data.items()} == {"a": [1] * 4, "b": [2] * 4}
    with pytest.raises(PipelineError, match="dict of batches"):
        run(fetcher, stock.trainer(cfg, policy_for(cfg).learn_mode))


def test_a_reward_model_changes_the_batch_and_not_the_buffer():
    class Doubler:
        def estimate(self, batch):
            batch.reward *= 2

    cfg, buffer = config(), filled(1)
    ctx = run(stock.OffPolicyLearner(cfg, policy_for(cfg).learn_mode, buffer, Doubler()), max_step=2)
    assert (ctx.train_data.reward.tolist(), {item.data.reward.item() for item in buffer}) == ([2] * 4, {1})


@pytest.mark.parametrize("warns", [False, True])
def test_a_shortage_skips_the_trainer(warns, caplog):
    cfg, buffer = config("policy.learn.batch_size=8"), DequeBuffer(100)
    policy = policy_for(cfg)
    fetching = stock.data_pusher(cfg, buffer), stock.offpolicy_data_fetcher(cfg, buffer, warns)
    ctx = run(*collecting(cfg, policy, counters()), *fetching, stock.trainer(cfg, policy.learn_mode))
    assert (ctx.train_data, ctx.train_output, ctx.train_iter) == (None, None, 0)
    assert ("skipping the update" in caplog.text) == warns
    assert "No update happened: the buffer holds 4 transitions" in caplog.text


def test_a_learner_on_another_buffer_than_the_pushers_is_told(caplog):
    cfg = config("policy.collect.n_sample=1")
    policy = policy_for(cfg)
    learning = stock.data_pusher(cfg, DequeBuffer(9)), stock.OffPolicyLearner(cfg, policy.learn_mode, DequeBuffer(9))
    run(*collecting(cfg, policy, counters()), *learning, max_step=110)
    assert caplog.text.count("Give data_pusher the same buffer") == 1


def test_an_action_due_every_100_steps_fires_10_times_in_1002():
    cfg, buffer = config("policy.collect.n_sample=3"), DequeBuffer(10)
    saving = stock.data_pusher(cfg, buffer), stock.buffer_saver(cfg, buffer, every_envstep=100)
    ctx = run(*collecting(cfg, policy_for(cfg), counters({}, {}, {})), *saving, max_step=334)
    saved = sorted(int(path.stem.removeprefix("data_envstep_")) for path in Path("run/replaybuffer").iterdir())
    assert (ctx.env_step, saved) == (1002, [102, 201, 300, 402, 501, 600, 702, 801, 900, 1002])


def test_the_buffer_saver_can_replace_one_file():
    cfg, buffer, loaded = config(), DequeBuffer(10), DequeBuffer(10)
    saving = stock.data_pusher(cfg, buffer), stock.buffer_saver(cfg, buffer, 4, replace=True)
    run(*collecting(cfg, policy_for(cfg), counters()), *saving, max_step=2)
    [path] = Path("run/replaybuffer").iterdir()
    loaded.load_data(path)
    assert len(loaded) == 8


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda cfg: stock.data_pusher(cfg, []), "takes a DequeBuffer"),
        (lambda cfg: stock.offpolicy_data_fetcher(cfg, DequeBuffer(3)), "never holds a batch of 4"),
        (lambda cfg: stock.offpolicy_data_fetcher(cfg, [filled(1), filled(2)]), "shares"),
        (lambda cfg: stock.offpolicy_data_fetcher(cfg, [(filled(1), 0)]), "shares"),
        (lambda cfg: stock.nstep_reward_enhancer(config(kind="ppo")), "Remove nstep_reward_enhancer"),
        (lambda cfg: stock.buffer_saver(cfg, filled(1), 0), "every_envstep"),
        (lambda cfg: stock.trainer(cfg, policy_for(cfg).learn_mode, log_freq=0), "log_freq"),
        (lambda cfg: stock.OffPolicyLearner(cfg, policy_for(cfg).learn_mode, filled(1), 100), "estimate"),
        (lambda cfg: stock.OffPolicyLearner(cfg, policy_for(config(kind="ppo")).learn_mode, filled(1)), "on-policy"),
        (lambda cfg: stock.gae_estimator(cfg, policy_for(cfg).collect_mode), "learns from replay"),
    ],
)
def test_wrong_arguments_are_refused_when_built(make, message):
    with pytest.raises(PipelineError, match=message):
        make(config())


@pytest.mark.parametrize(
    ("weighted", "flags", "warns"),
    [
        (True, (), True),
        (False, (), False),
        (True, ("priority", "priority_IS_weight"), False),
        (None, ("priority",), False),
    ],
)
def test_importance_weights_that_the_loss_ignores_are_warned_of(weighted, flags, warns, caplog):
    cfg, buffer = config(*(f"policy.{flag}=true" for flag in flags)), filled(1)
    if weighted is not None:
        buffer.use(PriorityExperienceReplay(buffer, IS_weight=weighted))
    run(stock.OffPolicyLearner(cfg, policy_for(cfg).learn_mode, buffer), max_step=2)
    assert caplog.text.count("policy.priority_IS_weight") == warns
    assert {item.meta["priority"] for item in buffer} != {1}


def test_the_learners_own_middleware_surrounds_each_update_and_may_skip_it():
    def around(ctx):
        before = ctx.train_iter
        if len(seen) == 1:
            ctx.train_data = None
        yield
        seen.append(ctx.train_iter - before)

    cfg, seen = config("policy.learn.update_per_collect=3"), []
    run(stock.OffPolicyLearner(cfg, policy_for(cfg).learn_mode, filled(1)).use(around))
    assert seen == [1, 0, 1]

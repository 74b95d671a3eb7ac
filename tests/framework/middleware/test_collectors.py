import functools
import math

import numpy as np
import pytest
import torch
from gymnasium import spaces

from ding_like.config import load_config
from ding_like.data import DequeBuffer
from ding_like.envs import BaseEnvManagerV2, create_env_manager
from ding_like.framework import OnlineRLContext
from ding_like.framework import middleware as stock
from ding_like.policy import PPOPolicy
from ding_like.rollout import roll_out
from ding_like.utils import ConfigError, PipelineError
from tests.envs.toy_envs import CounterEnv
from tests.framework.support import Watch, collecting, config, counters, policy_for, run, train


def collect(env, *overrides, max_step=1, cfg=None, **keywords):
    """Return the context of each iteration."""
    cfg, watch = cfg or config(*overrides), Watch(lambda ctx: ctx)
    run(*collecting(cfg, policy_for(cfg), env, **keywords), watch, max_step=max_step)
    return watch.seen


def column(batch, name):
    return batch.arrays[name].ravel().tolist()


@pytest.mark.parametrize("n_sample", [1, 6])
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("ending", ["terminated", "truncated"])
def test_rows_hold_the_true_final_observation_of_an_env_that_rewrites_one_array(n_sample, nested, ending):
    cfg = config(f"policy.collect.n_sample={n_sample}", f"env.kwargs.nested={nested}")
    contexts = collect(counters({"nested": nested, "ending": ending}), cfg=cfg, max_step=6 // n_sample)
    rows = [row for ctx in contexts for row in ctx.trajectories]
    pairs = [tuple((row[key]["count"] if nested else row[key]).item() for key in ("obs", "next_obs")) for row in rows]
    assert pairs == [(0, 1), (1, 2), (2, 3)] * 2
    assert [bool(row[ending]) for row in rows] == [False, False, True] * 2
    assert sum(int(row.terminated) + int(row.truncated) for row in rows) == 2
    assert (contexts[-1].env_step, contexts[-1].env_episode) == (6, 2)


def test_one_envs_end_never_resets_another_and_rows_come_env_after_env():
    [ctx] = collect(counters({"length": 2}, {"length": 3}), "policy.collect.n_sample=12")
    assert column(ctx.trajectories, "obs") == [0, 1, 0, 1, 0, 1, 0, 1, 2, 0, 1, 2]
    assert ctx.trajectory_end_idx == [5, 11]
    # Env 0 makes the odd steps, and ends at its 2nd, 4th and 6th; env 1 ends at its 3rd and 6th.
    ends = [(each["env_step"], each["episode_return"], each["episode_length"]) for each in ctx.finished_episodes]
    assert ends == [(3, 2, 2), (6, 3, 3), (7, 2, 2), (11, 2, 2), (12, 3, 3)]
    assert len(set(column(ctx.trajectories, "env_data_id"))) == 5
    assert (ctx.obs.tolist(), ctx.action.shape, "logit" in ctx.inference_output) == ([[1], [2]], (2,), True)


def test_a_collection_is_rounded_up_to_whole_steps_and_episodes_go_on():
    first, second = collect(counters(*[{"length": 9}] * 3), max_step=2)  # 4 samples take 2 steps of 3 envs.
    assert (column(first.trajectories, "obs"), column(second.trajectories, "obs")) == ([0, 1] * 3, [2, 3] * 3)
    assert (first.env_step, second.env_step) == (6, 12)


def test_a_transition_has_the_usual_fields_and_float_rewards():
    cfg, ctx = config(), OnlineRLContext(train_iter=7)
    run(*collecting(cfg, policy_for(cfg), counters({"rewards": (0, 0.5, np.array([2.0]))})), ctx=ctx)
    assert (ctx.trajectories.reward.tolist(), ctx.trajectories.reward.dtype) == ([0, 0.5, 2, 0], torch.float32)
    row = ctx.trajectories[2]
    assert (row.action.shape, row.action.dtype, row.env_data_id.shape) == ((1,), torch.int64, (1,))
    assert (row.reward.tolist(), row.done.tolist(), row.collect_train_iter.tolist()) == ([2], True, [7])


@pytest.mark.parametrize("n_sample", [1, 3])
def test_a_middleware_that_changes_the_rows_does_not_reach_the_envs(n_sample):
    def scribble(ctx):
        seen.extend(column(ctx.trajectories, "obs"))
        ctx.trajectories.next_obs.fill_(-1)
        ctx.obs.fill_(-1)

    cfg, seen = config(f"policy.collect.n_sample={n_sample}"), []
    run(*collecting(cfg, policy_for(cfg), counters({"length": 9})), scribble, max_step=6 // n_sample)
    assert seen == [0, 1, 2, 3, 4, 5]


def test_the_policy_forgets_an_episode_before_its_next_action():
    cfg, env, calls = config("policy.collect.n_sample=10"), counters({"length": 2}, {"length": 9}), []
    policy = policy_for(cfg)
    policy.reset = lambda ids: calls.append((ids, len(env.env_ref.actions)))
    run(*collecting(cfg, policy, env))
    assert calls == [([0], 2), ([0], 4)]


def test_only_the_first_collection_warms_up_and_it_does_so_uniformly():
    cfg, env = config("policy.other.eps={start: 0, end: 0}"), counters({"length": 1})
    first, second = collect(env, cfg=cfg, random_collect_size=400, max_step=2)
    assert (len(first.trajectories), len(second.trajectories)) == (400, 4)
    assert np.mean(column(first.trajectories, "action")) == pytest.approx(0.5, abs=0.1)  # Four deviations.
    assert len(set(column(second.trajectories, "action"))) == 1


def test_warm_up_actions_are_stored_on_the_policys_scale():
    class Wide(CounterEnv):
        def step(self, action):
            outcome = super().step(action.copy())
            action[:] = 99  # An env may do as it likes with its argument.
            return outcome

    env = BaseEnvManagerV2([functools.partial(Wide, action_space=spaces.Box(0, 10, (1,)))])
    cfg = config("policy.model.obs_shape=1", "policy.model.action_shape=1", kind="sac", env_id=None)
    contexts = collect(env, cfg=cfg, random_collect_size=8, max_step=2)
    stored = np.concatenate([ctx.trajectories.arrays["action"] for ctx in contexts])
    np.testing.assert_allclose(5 + 5 * stored, env.env_ref.actions, atol=1e-5)


@pytest.mark.parametrize("in_config", [False, True])
def test_a_warm_up_longer_than_the_budget_says_so_and_stops_at_the_budget(in_config, caplog):
    cfg, buffer = config(*["max_env_step=20"] * in_config), DequeBuffer(100)
    policy = policy_for(cfg)
    ctx = run(
        *collecting(cfg, policy, counters(), random_collect_size=50),
        stock.data_pusher(cfg, buffer),
        stock.OffPolicyLearner(cfg, policy.learn_mode, buffer),
        stock.termination_checker(max_env_step=20),
        max_step=9,
    )
    assert caplog.text.count("No update will happen") == 1
    assert (ctx.env_step, ctx.train_iter) == (20, 0)


def test_an_unfinished_episode_keeps_its_beginning():
    env = counters({"length": 2}, {"length": 5})
    contexts = collect(env, "policy.collect.n_episode=1", collector=stock.EpisodeCollector, max_step=3)
    assert [[column(episode, "obs") for episode in ctx.episodes] for ctx in contexts] == [
        [[0, 1]],
        [[0, 1]],
        [[0, 1, 2, 3, 4]],
    ]
    assert (contexts[-1].env_step, contexts[-1].env_episode, contexts[-1].trajectories) == (10, 3, None)


def test_an_episode_collector_warms_up_for_whole_steps():
    settings = {"collector": stock.EpisodeCollector, "random_collect_size": 10}
    [ctx] = collect(counters(), "policy.collect.n_episode=1", **settings)
    assert (len(ctx.episodes), ctx.env_step) == (3, 10)


def test_an_episode_collector_says_when_no_episode_ends(caplog):
    settings = ("policy.collect.n_episode=1", "env.max_eval_episode_steps=10")
    collect(counters({"length": 30}), *settings, collector=stock.EpisodeCollector)
    assert caplog.text.count("has waited 10 steps") == 1


@pytest.mark.parametrize(
    ("kind", "expected"), [("linear", [1, 0.6, 0.2, 0.2]), ("exp", [0.2 + 0.8 * math.exp(-n / 2) for n in range(4)])]
)
def test_epsilon_follows_env_steps_and_is_removed_in_the_second_half(kind, expected):
    cfg = config(f"policy.other.eps={{type: {kind}, start: 1, end: 0.2, decay: 8}}")
    watch = Watch(lambda ctx: ctx.collect_kwargs["eps"])
    ctx = run(*collecting(cfg, policy_for(cfg), counters()), watch, max_step=4)  # At steps 0, 4, 8 and 12.
    assert (watch.seen, ctx.collect_kwargs) == (pytest.approx(expected), {})


def test_the_masker_makes_the_collector_greedy():
    cfg = config("policy.collect.n_sample=50")
    collector = stock.StepCollector(cfg, policy_for(cfg).collect_mode, counters({"length": 1}))
    ctx = run(stock.eps_greedy_handler(cfg), stock.eps_greedy_masker(), collector)
    assert len(set(column(ctx.trajectories, "action"))) == 1


def test_parallel_envs_and_successive_episodes_start_differently():
    watch = Watch(lambda ctx: ctx.trajectories[ctx.trajectories.episode_step == 0].obs.tolist())
    train(config("env.collector_env_num=2", "policy.collect.n_sample=200", env_id="CartPole-v1"), watch, max_step=1)
    assert len(set(map(tuple, watch.seen[0]))) == len(watch.seen[0]) > 3


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda cfg, p: stock.StepCollector(cfg, p.eval_mode, counters()), PipelineError, "takes policy.collect_mode"),
        (lambda cfg, p: stock.StepCollector(cfg, p.collect_mode, CounterEnv()), PipelineError, "an env manager"),
        (lambda cfg, p: stock.StepCollector(cfg.policy, p.collect_mode, counters()), PipelineError, "whole config"),
        (lambda cfg, p: stock.EpisodeCollector(cfg, p.collect_mode, counters()), ConfigError, "n_episode"),
        (lambda cfg, p: stock.eps_greedy_handler(config(kind="ppo")), PipelineError, "Remove eps_greedy_handler"),
        (
            lambda cfg, p: stock.StepCollector(cfg, p.collect_mode, counters({"action_space": spaces.Box(0, 1)})),
            ConfigError,
            "needs discrete actions",
        ),
    ],
)
def test_wrong_arguments_are_refused_when_built(make, error, message):
    cfg = config()
    with pytest.raises(error, match=message):
        make(cfg, policy_for(cfg))


def test_a_policy_may_fill_the_same_array_at_each_step():
    env, actions = counters({}), {"action": np.zeros(1, np.int64)}
    env.launch()

    def act(obs):
        actions["action"] ^= 1
        return actions

    assert roll_out(env, act, 3, ["action"]).batch.arrays["action"].tolist() == [1, 0, 1]
    env.close()


def test_a_separate_critic_still_values_each_collected_row():
    cfg = load_config("cartpole_ppo", ["policy.collect.n_sample=20", "runtime.executor=eager"])
    policy, watch = PPOPolicy(cfg.policy), Watch(lambda ctx: ctx.trajectories)
    run(stock.StepCollector(cfg, policy.collect_mode, create_env_manager(cfg.env, "collector")), watch, max_step=1)
    torch.testing.assert_close(watch.seen[0].value, policy.model(watch.seen[0].obs)["value"])


def test_a_second_collector_plays_other_episodes_unless_the_script_seeded_it():
    def first_observations(seed):
        cfg, pipeline, watch = config(env_id="CartPole-v1"), [], Watch(lambda ctx: ctx.trajectories.obs[0].tolist())
        for _ in range(2):
            envs = create_env_manager(cfg.env, "collector")
            if seed is not None:
                envs.seed(seed)
            pipeline += [*collecting(cfg, policy_for(cfg), envs), lambda ctx: watch(ctx)]
        run(*pipeline)
        return watch.seen

    unseeded, seeded = first_observations(None), first_observations(3)
    assert unseeded[0] != unseeded[1] and seeded[0] == seeded[1]

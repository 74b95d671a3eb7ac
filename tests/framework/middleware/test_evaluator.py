import gymnasium
import pytest

from ding_like.envs import BaseEnvManagerV2
from ding_like.framework import middleware as stock
from ding_like.rollout import evaluation
from ding_like.utils import PipelineError
from tests.envs.toy_envs import CounterEnv
from tests.framework.support import Watch, collecting, config, counters, policy_for, result, rows, run, train, weights


def evaluator(env, *overrides):
    cfg = config(*overrides)
    return stock.interaction_evaluator(cfg, policy_for(cfg).eval_mode, env)


def updating(*strides):
    def update(ctx):
        ctx.train_iter += strides[ctx.total_step]

    return update


def test_short_episodes_are_not_favoured():
    ctx = run(evaluator(counters({"length": 1}, {"length": 10}), "env.n_evaluator_episode=4"))
    assert ctx.eval_output["episode_return"] == [1, 1, 10, 10]
    assert (ctx.eval_value, ctx.eval_value_min, ctx.eval_value_max, ctx.eval_value_std) == (5.5, 1, 10, 4.5)
    assert (ctx.last_eval_value, ctx.last_eval_iter) == (5.5, 0)
    assert ctx.eval_output["episode_info"][-1]["count"] == 10
    assert ctx.eval_output["output"]["action"].shape == (2,)


@pytest.mark.parametrize(("episodes", "returns"), [(5, [1, 1, 2, 2, 3]), (1, [1])])
def test_exactly_the_episodes_asked_for_are_played(episodes, returns):
    env = counters({"length": 1}, {"length": 2}, {"length": 3})
    assert sorted(run(evaluator(env, f"env.n_evaluator_episode={episodes}")).eval_output["episode_return"]) == returns


def test_an_env_that_never_ends_is_cut_and_the_run_says_so(caplog):
    ctx = run(evaluator(counters({"length": 10**9}), "env.max_eval_episode_steps=7", "env.n_evaluator_episode=2"))
    assert (ctx.eval_output["episode_return"], ctx.eval_output["cut_episodes"]) == ([7, 7], 2)
    assert "2 evaluation episodes were cut" in caplog.text


def test_a_declared_time_limit_wins_over_the_cap():
    env = BaseEnvManagerV2([lambda: gymnasium.wrappers.TimeLimit(CounterEnv(10**9), 12)])
    ctx = run(evaluator(env, "env.max_eval_episode_steps=7"))
    assert (ctx.eval_value, ctx.eval_output["cut_episodes"]) == (12, 0)


def test_it_runs_first_then_by_updates_and_at_the_end_but_never_twice_for_one_count():
    watch = Watch(lambda ctx: ctx.train_iter if ctx.eval_value == 3 else None)
    strides = updating(0, 0, 7, 7, 0, 7, 2)
    ctx = run(evaluator(counters(), "policy.eval.evaluator.eval_freq=10"), watch, strides, max_step=7)
    assert watch.seen == [0, None, None, None, 14, None, 21, 23]
    assert ctx.last_eval_iter == 23


def test_only_a_policy_that_has_trained_stops_the_run_on_reaching_the_stop_value():
    settings = ("env.stop_value=3", "policy.eval.evaluator.eval_freq=1")
    ctx = run(evaluator(counters(), *settings), updating(0, 1, 1, 1), max_step=4)
    assert (ctx.stop_reason, ctx.total_step) == ("stop_value", 2)


def test_keywords_reach_the_policy():
    cfg, given = config(), []
    policy = policy_for(cfg)
    greedy = policy.greedy
    policy.greedy = lambda obs, temperature: given.append(temperature) or greedy(obs)
    run(stock.interaction_evaluator(cfg, policy.eval_mode, counters(), temperature=0.5))
    assert given == [0.5] * 3


def test_sharing_a_manager_with_the_collector_is_refused():
    cfg, env = config(), counters()
    policy = policy_for(cfg)
    with pytest.raises(PipelineError, match="Give each its own"):
        run(stock.interaction_evaluator(cfg, policy.eval_mode, env), *collecting(cfg, policy, env))


def outcome(name, *overrides, env_id="CartPole-v1"):
    settings = ("max_env_step=40", "policy.random_collect_size=8", "policy.obs_norm=true", f"exp_name={name}")
    policy, _ = train(config(*settings, "policy.eval.evaluator.eval_freq=3", *overrides, env_id=env_id))
    return weights(policy), [row["episode_return_mean"] for row in rows("eval", name)]


def test_one_seed_gives_one_run():
    first = outcome("a")
    assert first == outcome("b")
    assert first[0] != outcome("c", "seed=1")[0]
    assert len(first[1]) == 4  # After 0, 3, 6 and 9 updates.


def test_evaluation_does_not_disturb_training_even_on_an_env_that_uses_global_randomness():
    walk = ("env.kwargs.noise=global", "env.max_eval_episode_steps=5")
    on, _ = outcome("on", *walk, env_id="tests.envs.toy_envs:WalkEnv")
    off, scores = outcome("off", *walk, "env.n_evaluator_episode=0", env_id="tests.envs.toy_envs:WalkEnv")
    assert on == off
    assert (scores, result("off")["eval_value"]) == ([], None)


def test_a_compiled_evaluation_scores_as_an_eager_one_and_leaves_training_alone(monkeypatch):
    def scored(name, worth_compiling):
        monkeypatch.setattr(evaluation, "WORTH_COMPILING", worth_compiling)
        settings = (
            f"exp_name={name}",
            "runtime.executor=compiled",
            "max_env_step=24",
            "env.kwargs.max_episode_steps=9",
        )
        policy, _ = train(config(*settings, "policy.eval.evaluator.eval_freq=2", kind="ppo", env_id="Pendulum-v1"))
        return weights(policy), policy.executor.state_dict(), [row["episode_return_mean"] for row in rows("eval", name)]

    played, play = [], stock.interaction_evaluator._play
    monkeypatch.setattr(
        stock.interaction_evaluator, "_play", lambda self, executor: played.append(executor) or play(self, executor)
    )
    *eager, expected = scored("eager", 10**6)
    assert played == [None] * 4
    *compiled, found = scored("compiled", 27)  # The third evaluation reaches it.
    assert played[4:6] == [None] * 2 and list(played[6].state_dict()["steps"].values()) == [True]
    assert compiled == eager and found == pytest.approx(expected, rel=1e-5)


def test_a_resumed_evaluator_knows_how_much_it_has_played():
    first, second = evaluator(counters({"length": 5})), evaluator(counters({"length": 5}))
    run(first)
    second.carryover.load_state_dict(first.carryover.state_dict())
    assert second.carryover.calls == 5

"""Whole training runs, stopped and resumed within one process."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest

from ding_like.framework import Task, task
from ding_like.utils.storage import pack
from tests.framework import support
from tests.framework.support import Watch, config, crash_at, events, policy_for, result, rows, train, weights

RESUME = "runtime.resume=true"
NORMALISED = ("policy.obs_norm=true", "policy.reward_norm=true", "env.collector_env_num=2")
OPPONENTS = []
CASES = {
    "dqn": ("dqn", "CartPole-v1", "policy.priority=true", "policy.nstep=3", "policy.random_collect_size=8"),
    "dqn_episodes": ("dqn", "CartPole-v1", "policy.collect.n_episode=1"),
    "ppo": ("ppo", "CartPole-v1"),
    "sac": ("sac", "Pendulum-v1", "policy.random_collect_size=8", "env.kwargs.max_episode_steps=15"),
}


def listed(tree):
    if isinstance(tree, dict):
        return {key: listed(branch) for key, branch in tree.items()}
    return tree.tolist() if hasattr(tree, "tolist") else tree


def outcome(policy, buffer):
    kept = {key: getattr(task.ctx, key) for key in ("env_step", "env_episode", "train_iter", "total_step")}
    return listed(pack({"policy": policy.state_dict(), "buffer": buffer and buffer.state_dict(), "ctx": kept}))


def without_time(folder):
    return [{key: value for key, value in row.items() if key != "time"} for row in rows(folder=folder)]


def noisy_bonus(ctx):
    for batch in ctx.episodes or [ctx.trajectories]:
        batch.arrays["reward"] += np.random.random()


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize("case", CASES)
def test_96_steps_equal_48_and_48_more(case):
    kind, env_id, *overrides = CASES[case]

    def go(*more):
        return outcome(*train(config(*NORMALISED, *overrides, *more, kind=kind, env_id=env_id), noisy_bonus))

    unbroken = go("max_env_step=96", "exp_name=unbroken")
    assert go("max_env_step=48") != unbroken
    assert go("max_env_step=96", RESUME) == unbroken
    assert unbroken["ctx"]["env_episode"] >= 2
    assert "inexact_resume" not in result()


class AsksThePolicy(gymnasium.Env):
    """As a hand-made opponent would. It has no `state_dict`, so a resume replays its steps."""

    observation_space, action_space = gymnasium.spaces.Box(0, 99, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        OPPONENTS[-1].explore(np.zeros((1, 1), np.float32), eps=1.0)
        return np.float32([self.steps]), float(action), self.steps == 7, False, {}


def test_an_env_that_calls_the_policy_does_not_use_up_its_noise_when_it_is_replayed(monkeypatch):
    monkeypatch.setattr(support, "policy_for", lambda cfg: OPPONENTS.append(policy_for(cfg)) or OPPONENTS[-1])

    def go(*more):
        return outcome(*train(config("env.n_evaluator_episode=0", *more, env_id=f"{__name__}:AsksThePolicy")))

    unbroken = go("max_env_step=48", "exp_name=unbroken")
    go("max_env_step=24")
    assert go("max_env_step=48", RESUME) == unbroken


def test_epsilon_the_budget_and_the_buffer_go_on_with_no_second_warm_up():
    settings = ("policy.other.eps={type: linear, start: 1.0, end: 0.1, decay: 1000}", "max_env_step=1000")
    settings += ("policy.collect.n_sample=100", "policy.random_collect_size=300")
    train(config(*settings), max_step=3)  # 300 + 100 + 100 steps.
    watch = Watch(lambda ctx: (ctx.collect_kwargs["eps"], len(ctx.trajectories)))
    _, buffer = train(config(*settings, RESUME), watch)
    assert watch.seen[0] == (pytest.approx(1.0 - 0.9 * 500 / 1000), 100)
    assert (len(watch.seen), len(buffer), result()["env_step"]) == (5, 1000, 1000)


def test_an_env_that_cannot_be_restored_starts_an_episode_of_its_own(caplog):
    def go(*more, max_step):
        settings = ("env.kwargs.noise=entropy", "env.n_evaluator_episode=0", *more)
        return train(config(*settings, env_id="tests.envs.toy_envs:WalkEnv"), max_step=max_step)[1]

    go(max_step=1)
    buffer = go(RESUME, max_step=2)
    assert "This resume is inexact. Env 0 was reset" in caplog.text
    assert "Env 0 was reset" in result()["inexact_resume"][0]
    drawn = buffer.draw(500, np.random.default_rng(0), nstep=3, gamma=0.5).arrays
    # Two runs of four rows. Had they been joined, rows 2 and 3 would have windows of three too.
    discounts = dict(zip(drawn["index"].tolist(), drawn["discount"].tolist(), strict=True))
    assert [discounts[index] for index in range(8)] == [0.125, 0.125, 0.25, 0.5] * 2


def test_logs_written_after_the_snapshot_are_not_repeated():
    settings = ("policy.collect.n_sample=10", "policy.eval.evaluator.eval_freq=5")
    train(config(*settings, "max_env_step=200", "exp_name=unbroken"))
    train(config(*settings, "max_env_step=100"))
    with pytest.raises(ZeroDivisionError):
        train(config(*settings, "max_env_step=200", RESUME), crash_at(16))
    assert rows()[-1]["env_step"] == 159
    assert not Path("run/result.json").exists()
    train(config(*settings, "max_env_step=200", RESUME))
    assert without_time("run") == without_time("unbroken")
    assert sorted(times := [row["time"] for row in rows()]) == times
    # Updates 1, 5, 10, 15 and 20, each after 10 more steps.
    assert [event.step for event in events().Scalars("basic/train_total_loss")] == [10, 50, 100, 150, 200]


def test_resuming_a_finished_run_changes_nothing():
    first, _ = train(config("max_env_step=12"))
    before = result(), rows()
    second, _ = train(config("max_env_step=12", RESUME))
    assert (result(), rows()) == before
    assert weights(first) == weights(second)


def test_a_task_inside_a_middleware_leaves_the_runs_folder_and_snapshots_alone():
    def inner(ctx):
        with Task().start() as own:
            own.use(lambda ctx: None).run(max_step=1)

    unbroken, _ = train(config("exp_name=unbroken", "max_env_step=24"))
    with pytest.raises(ZeroDivisionError):
        train(config("max_env_step=24", "runtime.snapshot_seconds=0"), inner, crash_at(3))
    resumed, _ = train(config("max_env_step=24", RESUME), inner, crash_at(0))
    assert weights(resumed) == weights(unbroken)

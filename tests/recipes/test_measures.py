"""Measures in whole runs: batches, logs, resumes and scripts."""

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ding_like.config import load_config
from ding_like.envs import BaseEnvManagerV2, create_env_manager
from ding_like.framework import OnlineRLContext
from ding_like.framework import middleware as mw
from ding_like.policy import PPOPolicy
from tests.entry.support import TINY, TINY_PPO, rows_of, snapshot_of, succeed, write_config
from tests.envs.metered_envs import KEYS, Plant, measures_of
from tests.recipes.same_run import assert_same_run

PLANT = {"env_id": "tests.envs.metered_envs:Plant", "collector_env_num": 2, "n_evaluator_episode": 4, "info_keys": KEYS}
BATCHED = PLANT | {"env_id": "tests.envs.metered_envs:BatchedPlant", "evaluator_env_num": 3}
SEEN = {"rows": [], "episodes": [], "drawn": 0, "evaluations": []}


def watch(ctx):
    SEEN["rows"].append(ctx.trajectories.copy().arrays)
    SEEN["episodes"] += ctx.finished_episodes
    SEEN["evaluations"] += [ctx.eval_output] if ctx.eval_output else []
    yield
    if ctx.train_data is not None:
        rows = ctx.train_data.arrays
        assert rows["cost"].tolist() == (rows["action"] * (rows["episode_step"] + 1) / 4).tolist()
        SEEN["drawn"] += 1


def config(base, env, watched=False):
    SEEN.update(rows=[], episodes=[], drawn=0, evaluations=[])
    middleware = [{"use": f"{__name__}:watch", "after": "collector"}] * watched
    return write_config(base, env=env, middleware=middleware, runtime={"executor": "eager"})


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize(
    ("base", "env", "executor"),
    [
        (TINY, PLANT, "eager"),
        (TINY_PPO, BATCHED, "eager"),
        (TINY_PPO, BATCHED, "compiled"),
        (TINY, BATCHED, "compiled"),
    ],
)
def test_measures_reach_batches_episodes_and_logs(base, env, executor):
    succeed("train", config(base, env, watched=True), f"runtime.executor={executor}")
    ids, actions, ends = (
        np.concatenate([each[key] for each in SEEN["rows"]]) for key in ("env_data_id", "action", "terminated")
    )
    expected = [measures_of(actions[ids == each].tolist()) for each in ids[ends]]
    logged = [
        {key: np.nan if row[key] is None else row[key] for key in expected[0]} for row in rows_of("run", "episode")
    ]
    assert sorted(str(list(map(float, each.values()))) for each in expected) == sorted(
        str(list(each.values())) for each in logged
    )
    assert len(logged) > 10 and SEEN["drawn"] and "info" not in rows_of("run", "episode")[0]
    assert [each["info"]["is_success"] for each in SEEN["episodes"]] == [row["is_success"] for row in logged]

    heat, row = SEEN["evaluations"][0]["measures"]["heat"], rows_of("run", "eval")[0]
    assert len(heat) == 4 and (row["heat_mean"], row["heat_min"]) == (np.mean(heat), min(heat))
    events = EventAccumulator("run").Reload()
    assert events.Scalars("basic/eval_heat_mean")[0].value == row["heat_mean"]
    mean_cost = np.mean([each["cost"] for each in logged])
    assert events.Scalars("basic/collect_cost_mean")[-1].value == pytest.approx(mean_cost)


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(
    ("base", "env", "more"),
    [
        (TINY, PLANT, []),
        (TINY_PPO, PLANT, ["env.manager.type=subprocess"]),
        (TINY_PPO, BATCHED, ["runtime.executor=compiled"]),
        (TINY, PLANT, ["runtime.executor=compiled", "policy.collect.n_sample=2"]),
    ],
)
def test_a_resumed_run_has_the_same_measures(base, env, more):
    train = "train", config(base, env), *more
    succeed(*train, "exp_name=alone")
    succeed(*train, "exp_name=stopped", "max_env_step=32")
    assert "'cost'" in repr(snapshot_of("stopped")["state"]["StepCollector.env"])
    succeed("resume", "stopped", "max_env_step=64")
    assert_same_run("alone", "stopped", 32)


def test_a_run_with_a_buffer_can_take_up_a_measure():
    succeed("train", config(TINY, PLANT | {"info_keys": {}}), "max_env_step=32")
    assert list(rows_of("run", "episode")[-1]) == ["kind", "env_step", "episode_return", "episode_length", "is_success"]
    succeed("resume", "run", "max_env_step=64", "env.info_keys.heat=max")
    assert rows_of("run", "episode")[-1]["heat"] < 0 and rows_of("run", "eval")[-1]["heat_mean"] < 0


def test_a_scripts_own_manager_takes_the_configs_keys():
    cfg = load_config(config(TINY_PPO, PLANT))
    collector = mw.StepCollector(cfg, PPOPolicy(cfg.policy).collect_mode, BaseEnvManagerV2([Plant]))
    collector(ctx := OnlineRLContext())
    first = ctx.finished_episodes[0]
    assert first["cost"] == ctx.trajectories.cost[: first["episode_length"]].sum() and first["info"]["note"] == "done"


@pytest.mark.slow
def test_a_fused_evaluation_has_the_measures_of_one_that_steps_from_python():
    cfg = load_config(config(TINY_PPO, BATCHED | {"n_evaluator_episode": 20}), ["runtime.executor=compiled"])
    policy = PPOPolicy(cfg.policy)
    evaluator = mw.interaction_evaluator(cfg, policy.eval_mode, create_env_manager(cfg.env, "evaluator"))
    evaluator.on_start(OnlineRLContext())
    stepped = evaluator.evaluate(OnlineRLContext()).measures
    fused = evaluator.fused.evaluate(evaluator.env, 20, 100, evaluator.seed).measures
    np.testing.assert_equal(fused, stepped)
    assert len(np.unique(fused["level"])) > 2

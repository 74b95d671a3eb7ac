"""`policy.eval.best` picks the best checkpoint."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

from ding_like.config.schema.best import BestConfig
from ding_like.framework import middleware as stock
from ding_like.utils.errors import ConfigError
from tests.entry.support import TINY_PPO, refused, rows_of, succeed, write_config
from tests.framework.middleware.test_savers import checkpoint, stamp_in, stamping
from tests.framework.support import config, policy_for, run

#             Evaluation:   1    2    3    4    5
RETURNS, COSTS, RISKS = [-9, -1, -5, -7, -2], [4, 1, 3, 5, math.nan], [0.4, 0.3, 0.1, 0.0, 0.2]


def evaluating(ctx):
    step = ctx.total_step
    ctx.eval_value = RETURNS[step]
    # The second episode is the riskier, and only in the fourth evaluation by much.
    spread = 0.5 if step == 3 else 0.0
    measures = {"cost": [COSTS[step]] * 2, "risk": [RISKS[step] - spread, RISKS[step] + spread]}
    ctx.eval_output = {"measures": measures | ({"is_success": [1, 0]} if step == 2 else {}), "mine": step % 4}


def best_by(best):
    policy = policy_for(config(f"policy.eval.best={json.dumps(best)}"))
    run(stamping(policy), evaluating, stock.CkptSaver(policy, "run"), max_step=5)
    return stamp_in("eval")


@pytest.mark.parametrize(
    ("best", "evaluation"),
    [
        ({"minimize": "cost"}, 2),
        ({"maximize": "cost"}, 4),
        ({"minimize": "return"}, 1),
        ({"maximize": "is_success"}, 3),
        ({"minimize": "is_success"}, 2),  # Of four equals, the one with the best return.
        ({"maximize": "mine"}, 4),
        ({"subject_to": "risk <= 0.2"}, 5),
        ({"subject_to": "risk < 0.2"}, 3),
        ({"minimize": "cost", "subject_to": "risk <= 0.2"}, 3),
        ({"maximize": "cost", "subject_to": "risk_max <= 0.2"}, 3),
        ({"minimize": "risk", "subject_to": ["cost <= 4", "return >= -4"]}, 2),
    ],
)
def test_the_best_keeps_the_bounds_and_then_goes_by_its_measure(best, evaluation, caplog):
    assert best_by(best) == evaluation and "No evaluation" not in caplog.text


def test_if_no_evaluation_keeps_the_bounds_the_nearest_is_kept_and_the_run_says_so(caplog):
    assert best_by({"subject_to": "cost >= 6"}) == 4
    assert "No evaluation satisfied cost >= 6. The best checkpoint is the closest, with cost at 5." in caplog.text


def test_no_gain_makes_up_for_a_broken_bound():
    objective = BestConfig(minimize="a", subject_to=["b <= 0", "c > -1e-1"]).objective
    rows = [dict(zip("abc", row, strict=True)) for row in np.random.default_rng(0).normal(size=(200, 3)) * [1e6, 1, 1]]
    within = [row for row in rows if row["b"] <= 0 and row["c"] > -0.1]
    ranked = sorted(rows, key=lambda row: objective.rank(row.get), reverse=True)
    assert ranked[: len(within)] == sorted(within, key=lambda row: row["a"])


@pytest.mark.parametrize(
    ("best", "words"),
    [
        ({"minimize": "cots"}, "names 'cots'.* Did you mean 'cost'"),
        ({"minimize": "cost", "maximize": "risk"}, "Keep one"),
        ({"subject_to": "risk = 0"}, "as in 'cost <= 10'"),
    ],
)
def test_a_bad_objective_is_refused(best, words):
    with pytest.raises(ConfigError, match=words):
        best_by(best)


def test_a_resume_keeps_the_best_and_another_objective_judges_afresh():
    env = TINY_PPO["env"] | {"env_id": "tests.recipes.trained.heater:Heater", "info_keys": {"cost": "sum"}}
    evaluation = {"evaluator": {"eval_freq": 1}, "best": {"minimize": "cost"}}
    policy = TINY_PPO["policy"] | {"eval": evaluation, "learn": TINY_PPO["policy"]["learn"] | {"learning_rate": 0.01}}
    file = write_config(TINY_PPO, env=env, policy=policy)
    assert "env.info_keys.comfort=sum" in refused("train", file, "policy.eval.best.minimize=comfort")
    succeed("train", file)
    succeed("resume", "run", "max_env_step=128")
    rows = rows_of("run", "eval")
    cheapest = min(rows, key=lambda row: row["cost_mean"])
    # Heating pays, so the cheapest came before the resume, and is not the one with the best return.
    assert cheapest["env_step"] < 64 and cheapest != max(rows, key=lambda row: row["episode_return_mean"])
    assert checkpoint("eval")["eval_measures"] == {"cost": cheapest["cost_mean"]}
    succeed("resume", "run", "max_env_step=144", "policy.eval.best=null")
    assert checkpoint("eval")["env_step"] >= 128 and len(list(Path("run/ckpt").glob("eval_until_*"))) == 1


@pytest.mark.parametrize("best", ["minimize=cost", "maximize=is_success", "subject_to=return_min > 0"])
def test_a_run_that_is_scored_on_its_data_refuses_measures_before_it_trains(best):
    Path("log.csv").write_text("obs,action,reward,terminated\n" + "0.5,0.25,1,0\n0.25,0.5,1,1\n" * 4)
    options = "data.path=log.csv", "max_train_iter=1", "policy.learn.batch_size=2", f"policy.eval.best.{best}"
    assert "scored on its data" in refused("train", "bc", *options)

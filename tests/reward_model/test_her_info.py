import numpy as np
import pytest

from ding_like.reward_model import HerRewardModel
from ding_like.reward_model.goal_info import as_rows
from tests.entry.support import rows_of, succeed, write_config
from tests.recipes.same_run import assert_same_run
from tests.reward_model.goal_envs import Effort, Reach

HER = {
    "version": 1,
    "max_env_step": 48,
    "env": {"env_id": "tests.reward_model.goal_envs:Effort", "collector_env_num": 2, "n_evaluator_episode": 1},
    "policy": {
        "type": "ddpg",
        "random_collect_size": 8,
        "model": {"actor_head_hidden_size": 8, "critic_head_hidden_size": 8},
        "collect": {"n_sample": 8},
        "learn": {"batch_size": 32, "update_per_collect": 1},
        "other": {"her": {"her_replay_k": 4}},
    },
    "runtime": {"executor": "eager"},
    "middleware": [{"use": f"{__name__}:check_rewards", "after": "fetcher"}],
}


def check_rewards(ctx):
    if ctx.train_data is not None:
        rows = ctx.train_data.arrays
        is_away = np.linalg.norm(rows["next_obs"]["achieved_goal"] - rows["next_obs"]["desired_goal"], axis=1) > 0.1
        steps = rows["episode_step"] + 1
        cost = rows["action"][:, 0].clip(-1, 1) ** 2 + steps / 8 + 2 * (steps == 4)
        np.testing.assert_allclose(rows["reward"], -cost - is_away, atol=1e-5)
        ctx.info_for_logging["on_goal"] = (~is_away).sum()


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(("form", "manager"), [("rows", "base"), ("columns", "subprocess")])
def test_relabelled_rewards_use_each_steps_own_info_and_resume_exactly(form, manager):
    train = "train", write_config(HER), f"env.kwargs.form={form}", f"env.manager.type={manager}"
    succeed(*train, "exp_name=alone")
    assert sum(row["on_goal"] for row in rows_of("alone", "info")) > 10
    succeed(*train, "exp_name=stopped", "max_env_step=32")
    succeed("resume", "stopped", "max_env_step=48")
    assert_same_run("alone", "stopped", 32)


@pytest.mark.parametrize("form", ["rows", "columns"])
def test_only_the_entries_that_the_rule_reads_are_stored(form):
    assert HerRewardModel({}, env=Effort(form)).goals.info_to_store() == {"bump": (), "fees/toll": (), "push": (2,)}


def test_an_env_whose_rule_reads_no_info_is_not_stepped():
    assert HerRewardModel({}, env=(env := Reach())).goals.info_to_store() == {} and "steps" not in vars(env)


def test_an_entry_that_a_step_did_not_give_is_left_out_of_its_info():
    assert as_rows({"bump": np.array([np.nan, 2.0])}, 2).tolist() == [{}, {"bump": 2.0}]

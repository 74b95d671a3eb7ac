"""Whole runs on a simulator that fails now and then."""

import json

import numpy as np
import pytest

import ding_like
from ding_like.data import load_dataset
from tests.entry.support import TINY, TINY_PPO, rows_of, slow, succeed, write_config
from tests.envs.flaky_envs import check_rows

ENV = {
    "env_id": "tests.envs.flaky_envs:Flaky",
    "kwargs": {"chance": 0.1},
    "collector_env_num": 2,
    "n_evaluator_episode": 2,
    "manager": {"max_faults": 1000},
}
CHECK = [{"use": "tests.recipes.test_flaky:check_collection", "after": "collector"}]


def check_collection(ctx):
    batches = ctx.episodes if ctx.trajectories is None else [ctx.trajectories]
    for batch in batches:
        assert len(batch)
        check_rows(batch.arrays)
        assert ctx.episodes is None or batch.arrays["terminated"][-1] or batch.arrays["truncated"][-1]
    if ctx.trajectories is not None:
        assert ctx.trajectory_end_idx[-1] == len(ctx.trajectories) - 1
        ctx.info_for_logging["rows"] = len(ctx.trajectories)


def weights(run):
    state = ding_like.load_policy(f"{run}/ckpt/final.pth.tar").policy.model.state_dict()
    return {name: each.numpy() for name, each in state.items()}


@pytest.mark.parametrize(
    ("config", "overrides"),
    [
        (TINY_PPO, []),
        (TINY, ["policy.nstep=3", "env.collector_env_num=1", "policy.collect.n_sample=1", "max_env_step=24"]),
        *slow(
            (TINY_PPO, ["policy.collect.n_episode=3"]),
            (TINY_PPO, ["runtime.executor=compiled"]),
            (TINY_PPO, ["env.manager.type=subprocess", "env.kwargs.how=die"]),
            (TINY, ["env.env_id=tests.envs.flaky_envs:vector"]),
            (TINY, ["policy.type=r2d2", "policy.learn_unroll_len=3", "policy.collect.n_sample=2"]),
        ),
    ],
)
def test_a_run_learns_from_real_steps_logs_its_faults_and_resumes_exactly(config, overrides):
    file = write_config(config, env=ENV, middleware=CHECK, exp_name="run", max_env_step=64)
    budget = next((each for each in overrides if each.startswith("max_env_step")), "max_env_step=64")
    rest = [each for each in overrides if each != budget]
    succeed("train", file, *rest, budget, "exp_name=whole")
    succeed("train", file, *rest, "max_env_step=12")
    succeed("resume", "run", budget)
    np.testing.assert_equal(weights("run"), weights("whole"))
    faults = rows_of("whole", "fault")
    assert faults == rows_of("run", "fault")
    assert [row["env_faults"] for row in faults] == list(range(1, len(faults) + 1)) != []
    assert all(row["episode_length"] == 5 for row in rows_of("whole", "episode"))
    assert all("env_faults" in row for row in rows_of("whole", "eval"))
    if counted := rows_of("whole", "info"):
        assert sum(row["rows"] for row in counted) == counted[-1]["env_step"]


def test_eval_and_collect_outlast_faults_too():
    pytest.importorskip("h5py")
    succeed("train", write_config(env=ENV, max_env_step=16))
    assert json.loads(succeed("eval", "run", "--episodes", "9", "--json"))["replaced_episodes"] > 0
    succeed("collect", "run", "--steps", "60", "--out", "data")
    columns = load_dataset("data").columns
    assert len(columns["reward"]) == 60
    np.testing.assert_array_equal(columns["next_obs"], columns["obs"] + [0, 1])

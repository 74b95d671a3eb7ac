"""Runs on a real Ray. They share one file, and so one Ray."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from ding_like.config import load_config, save_config
from tests.distributed import parts, seed_runs
from tests.distributed.lab import listening_addresses
from tests.distributed.parts import DQN, LEDGER, assert_counted_once, assert_same_policy, entry, ledger_of
from tests.entry.support import TINY_PPO, result_of, rows_of, succeed, write_config
from tests.envs.metered_envs import KEYS
from tests.processes import python
from tests.recipes.given.support import learn_in_a_cells_class
from tests.recipes.test_flaky import ENV as FLAKY
from tests.reward_model.test_her_info import HER

HERE = Path(__file__).parent
SCALED = ["policy.obs_norm=true", "policy.reward_norm=true"]
OFTEN = "policy.eval.evaluator.eval_freq=4"
NO_EVALUATOR = "env.n_evaluator_episode=0"
slow = pytest.mark.slow


@slow
@pytest.mark.parametrize("config", [TINY_PPO, parts.TINY], ids=["ppo", "dqn"])
def test_one_collector_without_lag_is_the_run_of_one_process(lab, config):
    middleware = [entry("Drift"), entry("report_cost", "evaluator")]
    train = ["train", write_config(config, max_env_step=160, middleware=middleware), *SCALED, OFTEN]
    succeed(*train, "exp_name=alone")
    output = lab.succeed(*train, "runtime.collectors=1", "runtime.policy_lag=0")
    assert "Drift runs in each collector" in output
    assert_same_policy("alone", "run")
    assert result_of("run") == result_of("alone")
    assert rows_of("run", "episode") == rows_of("alone", "episode")
    assert rows_of("run", "eval") == rows_of("alone", "eval") and len(rows_of("run", "eval")) == 4
    assert [-row["cost"] for row in rows_of("run", "info")] == [
        r["episode_return_mean"] for r in rows_of("run", "eval")
    ]
    best = [parts.read_checkpoint(Path(run, "ckpt/eval.pth.tar")) for run in ("alone", "run")]
    torch.testing.assert_close(best[0]["model"], best[1]["model"], rtol=0, atol=0)


@slow
def test_faults_of_envs_are_survived_and_logged_as_in_one_process(lab):
    save_config(TINY_PPO | {"env": FLAKY | {"kwargs": {"at": np.array([8])}}}, "flaky.yaml")
    train = ["train", "flaky.yaml"]
    succeed(*train, "exp_name=alone")
    lab.succeed(*train, "runtime.collectors=1", "runtime.policy_lag=0")
    assert_same_policy("alone", "run")
    for kind in ("fault", "eval"):
        assert rows_of("run", kind) == rows_of("alone", kind) != []
    assert load_config("run/config.yaml").env.kwargs.at.tolist() == [8]


@slow
@pytest.mark.parametrize(
    ("config", "env", "name"),
    [
        (TINY_PPO, {"env_id": "tests.envs.metered_envs:LockedPlant", "info_keys": KEYS}, "cost"),
        (HER, {"info_keys": {"fees/toll": "sum"}}, "fees/toll"),
    ],
    ids=["ppo", "her"],
)
def test_entries_of_info_reach_the_learner(lab, config, env, name):
    train = ["train", write_config(config, env=config["env"] | env), "runtime.snapshot_seconds=0"]
    succeed(*train, "exp_name=alone")
    lab.succeed(*train, "exp_name=run", "runtime.collectors=1", "runtime.policy_lag=0")
    assert_same_policy("alone", "run")
    for kind, key in (("episode", name), ("eval", f"{name}_mean")):
        assert rows_of("run", kind) == rows_of("alone", kind) and key in rows_of("run", kind)[0]


@slow
def test_a_remote_evaluators_measures_pick_the_best_checkpoint(lab):
    env = TINY_PPO["env"] | {"env_id": "tests.recipes.trained.heater:Heater", "info_keys": {"cost": "sum"}}
    settings = "policy.eval.best.minimize=cost", "policy.eval.evaluator.eval_freq=1", "policy.learn.learning_rate=0.01"
    lab.succeed("train", write_config(TINY_PPO, env=env, max_env_step=128), *settings, "runtime.collectors=1")
    rows = rows_of("run", "eval")
    cheapest = min(rows, key=lambda row: row["cost_mean"])
    assert cheapest != max(rows, key=lambda row: row["episode_return_mean"])
    best = parts.read_checkpoint(Path("run/ckpt/eval.pth.tar"))
    assert (best["train_iter"], best["eval_measures"]) == (cheapest["train_iter"], {"cost": cheapest["cost_mean"]})


@slow
def test_rounds_repeat_however_slow_a_collector_and_across_the_death_of_learner_and_evaluator(lab):
    common = [entry("Drift", noise=0.1), LEDGER]
    settings = [*SCALED, OFTEN, "policy.priority=true", "policy.nstep=3", "policy.random_collect_size=48"]
    lab.succeed("train", write_config(DQN, middleware=common), *settings, "exp_name=calm")
    troubles = [entry("dawdle", node=2, seconds=0.05), entry("Crash", "learner", nodes=[0], env_step=176)]
    troubles.append(entry("Crash", "evaluator", nodes=[1], env_step=250))
    config = write_config(DQN, middleware=[*common, *troubles])
    output = lab.succeed("train", config, *settings, "runtime.snapshot_seconds=0")

    assert "A learner has died" in output and "The evaluator has died" in output
    assert_same_policy("calm", "run")
    assert rows_of("run") == rows_of("calm") and result_of("run") == result_of("calm")
    assert_counted_once("run")
    # 20 collections of 16, each with one update once the 48 steps of warm-up are in.
    assert result_of("run")["train_iter"] == 18
    # From the start of the round before: two updates for the first collector, and three for the second.
    assert ledger_of("run")["lags"][-4:] == [2, 3, 2, 3]
    assert rows_of("run", "train")[0]["policy_lag"] == 0


@slow
def test_a_dead_collector_is_replaced_and_no_step_counts_twice(lab):
    config = write_config(DQN, middleware=[entry("Crash", nodes=[3], env_step=100), LEDGER])
    output = lab.succeed("train", config, "runtime.snapshot_seconds=0", "max_env_step=1700", NO_EVALUATOR)
    assert "Collector 1 has died" in output
    assert_counted_once("run")
    assert rows_of("run", "train")[-1]["collector_restarts"] == 1
    assert max(ledger_of("run")["lags"]) == 3  # The successor acts with current weights.


@pytest.mark.slow
def test_a_script_gets_default_roles_and_its_keys_events_and_models_cross(lab):
    lab.succeed("launch", HERE / "script.py", "--collectors", 2, "plain")
    check_script_run()
    addresses = list(listening_addresses(psutil.Process(lab.process.pid).children(recursive=True)))
    assert len(addresses) >= 2 and all(address.is_loopback for address in addresses)


@slow
@pytest.mark.parametrize("variation", ["guarded", "crash"])
def test_a_script_may_name_its_roles_and_outlives_its_learner(lab, variation):
    lab.succeed("launch", HERE / "script.py", "--collectors", 2, variation, "runtime.snapshot_seconds=0")
    check_script_run()


def check_script_run():
    assert [path.name for path in Path().glob("run*")] == ["run"]
    assert_counted_once("run")
    assert (result_of("run")["env_step"], result_of("run")["train_iter"]) == (128, 8)
    assert [row["train_iter"] for row in rows_of("run", "eval")] == [0, 3, 6, 8]
    for number, row in enumerate(rows_of("run", "info")):
        assert row["who"] == str([2] * 8 + [3] * 8) and row["node"] == 2.5
        assert (row["visits"], row["level"], row["bias"]) == (number + 1, number, number)
    # The evaluator keeps this key, and its first result is taken after three updates.
    assert [row["grade"] for row in rows_of("run", "info")] == ["none"] * 3 + ["passed"] * 5
    assert "inexact_resume" not in result_of("run")
    (after,) = map(json.loads, Path("after.jsonl").read_text().splitlines())
    assert not after["is_active"]
    assert {(node, *labels) for node, labels in after["heard"]} == {
        (node, "collector", "distributed", f"node.{node}") for node in (2, 3)
    }
    assert {path.name: path.read_text() for path in Path().glob("taught*")} == {f"taught{n}": "8" for n in (1, 2, 3)}


@slow
def test_an_actors_exception_shows_its_own_traceback(lab):
    output = lab.fail("train", write_config(DQN, middleware=[entry("divide_by_zero")]), "runtime.collectors=1")
    assert "in collector 0" in output and "ctx.quotient = 1 / (ctx.env_step < 100)" in output
    assert output.rstrip().endswith("ZeroDivisionError: division by zero")


@slow
def test_training_in_a_collector_is_refused(lab):
    output = lab.fail("launch", HERE / "script.py", "--collectors", 1, "untrained")
    assert "In collector 0: A middleware trains here" in output and "Role.LEARNER" in output


@slow
def test_a_collector_that_always_dies_ends_the_run(lab):
    config = write_config(DQN, middleware=[entry("Crash", nodes=[2], env_step=0, always=True)])
    assert "Collector 0 died 5 times in a row" in lab.fail("train", config, "runtime.collectors=1")


@slow
@pytest.mark.parametrize("is_free", [False, True])
def test_a_replacement_that_finds_no_room_ends_the_run_which_then_resumes(lab, is_free):
    settings = ["runtime.collectors=1", f"runtime.free_running={is_free}", NO_EVALUATOR]
    output = lab.fail("train", write_config(DQN, middleware=[entry("LoseMachine")]), *settings)
    assert "Collector 0 found no machine with 1 CPUs and 0 GPUs free in 1 s" in output
    lab.succeed("resume", "run")
    assert result_of("run")["env_step"] == 320


@slow
def test_a_learner_that_finds_no_room_says_so(lab):
    status, output = lab.call(parts.train_in_full_cluster, write_config(DQN), "runtime.start_timeout=1")
    assert status != 0 and "The learner found no machine" in output and "raise runtime.start_timeout" in output


@slow
def test_a_collector_whose_env_hangs_is_replaced(lab):
    settings = [f"env.env_id={parts.__name__}:HangsOnce", "env.manager.step_timeout=2", NO_EVALUATOR]
    assert "Collector 0 has died" in lab.succeed("train", write_config(DQN), *settings)


@slow
@pytest.mark.parametrize("algorithm", ["impala", "rainbow"])
def test_a_free_run_does_not_wait_for_a_slow_collector(lab, algorithm):
    policy = {"type": algorithm, "learn": {"update_per_collect": 2, "batch_size": 4}}
    policy |= {"unroll_len": 4, "collect": {"n_sample": 4}} if algorithm == "impala" else {"collect": {"n_sample": 16}}
    middleware = [entry("dawdle", node=3, seconds=1), LEDGER]
    config = write_config(DQN, policy=policy, middleware=middleware, max_env_step=1600)
    lab.succeed("train", config, "runtime.free_running=true")
    assert_counted_once("run")
    assert result_of("run")["train_iter"] == 200
    slow_rows = [episode for episode, *_ in ledger_of("run")["rows"] if episode >= 2**44]
    assert 0 < len(slow_rows) < 400
    assert rows_of("run", "train")[-1]["policy_lag"] == ledger_of("run")["lags"][-1] > 0


@slow
def test_episodes_and_env_workers_and_another_number_of_collectors(lab):
    settings = ["policy.collect.n_episode=3", "env.manager.type=subprocess", "env.collector_env_num=1", NO_EVALUATOR]
    lab.succeed("train", write_config(TINY_PPO, middleware=[LEDGER]), *settings, "runtime.collectors=1")
    lab.succeed("resume", "run", "runtime.collectors=2", "max_env_step=300")
    assert_counted_once("run")
    result = result_of("run")
    assert result["env_episode"] == 3 * (result["total_step"] + 1)
    assert result["inexact_resume"] == ["The run had 1 collectors, and now has 2."]
    assert "began with remote collectors" in lab.fail("resume", "run", "runtime.collectors=0")


@slow
def test_a_run_that_finished_mid_round_goes_on_exactly_with_memory_and_rnd_on_a_batched_env(lab):
    policy = {"type": "r2d2", "burnin_step": 2, "learn_unroll_len": 6, "nstep": 2, "random_collect_size": 32}
    policy |= {"collect": {"n_sample": 2}, "learn": {"update_per_collect": 1, "batch_size": 4}}
    policy["other"] = {"eps": {"decay": 200}}
    env = {"type": "batched_cartpole", "collector_env_num": 2, "n_evaluator_episode": 0}
    train = ["train", write_config(DQN, policy=policy, env=env, reward_model={}, middleware=[LEDGER]), *SCALED]
    lab.succeed(*train, "exp_name=calm")
    lab.succeed(*train, "max_env_step=112")
    lab.succeed("resume", "run", "max_env_step=320")
    assert_same_policy("calm", "run")
    assert rows_of("run") == rows_of("calm") and result_of("run") == result_of("calm")
    assert_counted_once("run")


@slow
def test_a_python_config_brings_what_it_registers(lab):
    Path("mine.py").write_text(
        "import gymnasium\nfrom gymnasium.envs.classic_control import CartPoleEnv\n"
        "gymnasium.register('Mine-v0', lambda: CartPoleEnv(), max_episode_steps=5)\n"
        f"main_config = {DQN | {'env': {'env_id': 'Mine-v0', 'n_evaluator_episode': 0}}}\n"
    )
    lab.succeed("train", "mine.py", "runtime.collectors=1")
    assert {row["episode_length"] for row in rows_of("run", "episode")} == {5}


@slow
def test_a_stored_run_goes_on_as_it_did(lab):
    shutil.copytree(HERE.parent / "fixtures/collectors_v2", "run")
    expected = json.loads(Path("run/expected.json").read_text())
    lab.succeed("resume", "run", f"max_env_step={expected['resume_to']}")
    for name, value in parts.final_state("run").items():
        torch.testing.assert_close(
            value, torch.tensor(expected["weights_after_resume"][name], dtype=value.dtype), rtol=0, atol=1e-5
        )


@slow
def test_three_learners_equal_one_on_the_joined_batch(lab):
    python(HERE / "many_policies.py", "one.pt")
    lab.succeed("launch", HERE / "many_policies.py", "--learners", 3, "three.pt")  # They take 2, 3 and 3 of 8.
    one, three = torch.load("one.pt"), torch.load("three.pt")
    assert three.pop("active") and not one.pop("active")
    torch.testing.assert_close(three, one, rtol=1e-3, atol=2e-5)


@slow
def test_learners_and_collectors_together_outlive_a_learner(lab):
    train = ["train", "sac", "env.env_id=Pendulum-v1", "max_env_step=40", "policy.random_collect_size=8", NO_EVALUATOR]
    train += ["policy.learn.batch_size=8", "runtime.collectors=1", "runtime.learners=2", "runtime.snapshot_seconds=0"]
    lab.succeed(*train, "exp_name=calm")
    output = lab.succeed(*train, "exp_name=run", f"middleware=[{{use: '{parts.__name__}:KillOtherLearner'}}]")
    assert "A learner has died" in output
    assert_same_policy("calm", "run")


@slow
def test_an_offline_entry_function_takes_learners(lab):
    one, two = (lab.call(parts.clone_offline, learners) for learners in (1, 2))
    torch.testing.assert_close(two, one, rtol=1e-3, atol=2e-5)
    assert two["stopped"] and two["train_iter"] == 5


@slow
def test_the_seed_trainer_learns_masked_values_within_its_cap(lab):
    result = lab.call(seed_runs.learn_doors)
    assert result["actions"] == [1, 2]
    assert 100 < result["updates"] <= math.ceil(100 * result["seconds"])
    assert result["discount"] == 0.5**3 and result["rows"] > 100
    # The servers began with zeros, so this value came with a refresh. The best return is 1 + 0.5 * 0.5.
    assert result["start_values"][0] == 0 and result["start_values"][-1] > 0.5


@slow
def test_the_seed_trainer_shows_an_envs_error_and_outlives_an_actor(lab):
    assert "In an actor" in (text := lab.call(seed_runs.fail)) and 'raise OSError("The rig is down.")' in text
    assert lab.call(seed_runs.outlive) > 0


@slow
def test_the_seed_trainer_does_not_wait_for_room_without_end(lab):
    assert "2 of 2 processes found no room on the cluster in 1 s" in lab.call(seed_runs.crowded)


@slow
def test_curricula_reach_the_collectors_and_resume_exactly(lab):
    kites = "tests.recipes.test_curriculum"
    schedule = {"size": {"start": 1, "end": 4, "whole": True, "decay": 96}}
    env = {"env_id": f"{kites}:Kite", "collector_env_num": 2, "n_evaluator_episode": 1, "schedule": schedule}
    middleware = [{"use": f"{kites}:Harder"}, {"use": f"{kites}:calm_evaluation", "before": "evaluator"}]
    train = ["train", write_config(TINY_PPO, env=env, middleware=middleware, max_env_step=96)]
    succeed(*train, "exp_name=alone")
    lab.succeed(*train, "runtime.collectors=1", "runtime.policy_lag=0", "max_env_step=48")
    assert "exact" not in lab.succeed("resume", "run", "max_env_step=96")
    assert_same_policy("alone", "run")
    for kind in ("episode", "info"):
        assert rows_of("run", kind) == rows_of("alone", kind) != []
    assert {row["episode_return_mean"] for row in rows_of("run", "eval")} == {-22.0}


@slow
def test_an_env_class_that_no_node_can_import_is_sent_to_them(lab):
    learn_in_a_cells_class("alone", {})
    lab.call(learn_in_a_cells_class, "run", {"collectors": 1, "policy_lag": 0})
    assert_same_policy("alone", "run")


@slow
def test_a_stored_encoder_reaches_the_other_processes(lab):
    policy = TINY_PPO["policy"] | {"model": {"encoder": torch.nn.Linear(4, 5)}}
    save_config(load_config(TINY_PPO | {"policy": policy}), "own.yaml")
    succeed("train", "own.yaml", "exp_name=alone")
    lab.succeed("train", "own.yaml", "runtime.collectors=1", "runtime.policy_lag=0")
    assert_same_policy("alone", "run")
    assert [file.name for file in Path("run").glob("*.pt")] == [file.name for file in Path().glob("*.pt")] != []

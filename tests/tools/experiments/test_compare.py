import json
from pathlib import Path

import numpy as np
import pytest

from ding_like.tools.experiments.curves import CurveReader, Measure
from ding_like.tools.experiments.intervals import iqm
from tests.entry.support import refused, succeed
from tests.paths import ROOT
from tests.tools.experiments.support import write_group, write_run


def compared(*arguments):
    return json.loads(succeed("compare", *arguments, "--json"))


def scores(*arguments):
    return [run["score"] for config in compared(*arguments)["configs"] for run in config["runs"]]


def test_the_iqm_drops_a_quarter_from_each_end():
    # The mean would be 25.4 and the median 7.
    assert iqm(np.array([100, 1, 2, 7, 17])) == pytest.approx((2 + 7 + 17) / 3)
    assert iqm(np.array([1, 2, 9])) == 4


def test_configs_get_their_iqm_intervals_and_differing_keys():
    write_group("runs/a", [0, 10], policy={"rate": 1, "same": 2}, runtime={"threads": 1})
    write_group("runs/b", [30, 30, 30], policy={"rate": 3, "same": 2, "new": None}, runtime={"threads": 4})
    report = compared("runs")
    a, b = report["configs"]
    # A quarter of the resamples of [0, 10] are [0, 0], and a quarter [10, 10].
    assert (a["name"], a["iqm"], a["interval"], a["difference"]) == ("a", 5, [0, 10], None)
    assert (b["name"], b["interval"], b["difference"], b["difference_interval"]) == ("b", [30, 30], 25, [20, 30])
    assert report["differing_keys"] == ["policy.rate"] and b["settings"] == {"policy.rate": 3}
    lines = [line.split() for line in succeed("compare", "runs").splitlines()]
    assert ["b", "3", "30", "30", "to", "30", "+25", "+20", "to", "+30"] in lines and ["policy.rate", "1", "3"] in lines


def test_the_interval_is_the_central_95_percent():
    # The IQM of a resample is its middle three. It is 90 with four or five draws of 90, a chance of 0.7%, and 60 with
    # three, 5.1%. So the 97.5th percentile is 60, where the extremes would give 90.
    write_group("a", [0, 0, 0, 0, 90])
    assert compared("a")["configs"][0]["interval"] == [0, 60]


def test_final_best_and_mean_and_a_run_that_stopped_early_keeps_its_value():
    write_run("a/seed0", {0: 0, 20: 10, 100: 4}, max_env_step=100)
    write_run("a/seed1", {0: 0, 50: 8}, 1, "stop_value", max_env_step=100)
    assert scores("a") == [4, 8] and scores("a", "--score", "best") == [10, 8]
    assert scores("a", "--score", "mean") == pytest.approx([(20 * 5 + 80 * 7) / 100, (50 * 4 + 50 * 8) / 100])
    assert scores("a", "--at", 60) == [7, 8] and scores("a", "--x", "time", "--at", 6) == [7, 8]


def test_unfinished_runs_are_compared_where_all_have_been(caplog):
    write_run("a/seed0", {0: 0, 100: 10})
    write_run("a/seed1", {0: 0, 40: 8}, 1, "interrupted")
    write_run("a/seed2", {0: 0}, 2, None)
    with Path("a/seed1/metrics.jsonl").open("a") as log:
        log.write('{"kind": "eval", "env_step": 50, "episode_return_mean": 9')
    assert scores("a") == [4, 8] and "compared at 40 env steps" in caplog.text and "seed2 is left out" in caplog.text
    assert scores("a", "--at", 50) == [5]
    assert "lower --at" in refused("compare", "a/seed1", "--at", 50)


def test_rows_are_sorted_by_step_and_null_and_damaged_ones_are_skipped():
    write_run("a", {100: 3, 0: 1, 70: None, 50: 2}, rows=[{"kind": "train", "env_step": 200, "note": "eval"}])
    reader = CurveReader(Path("a"), Measure("eval.episode_return_mean", "env_step"))
    assert [each.tolist() for each in reader.read()] == [[0, 50, 100], [1, 2, 3]]
    with Path("a/metrics.jsonl").open("a") as log:
        log.write('{"kind": "eval", \0\n{"kind": "eval", "env_step": 100, "episode_return_mean": 7}\n')
    assert reader.read().y.tolist() == [1, 2, 7] and reader.damaged == 1


def test_runs_without_evaluations_use_their_episodes_and_offline_runs_their_updates():
    episodes = [{"kind": "episode", "env_step": step, "episode_return": step} for step in (1, 2, 6)]
    write_run("online", {}, rows=episodes)
    assert scores("online") == [3] and scores("online", "--smooth", 2) == [4]
    write_run("offline", {0: 1, 10: 5}, axis="train_iter")
    assert compared("offline")["x"] == "train_iter" and scores("offline") == [5]
    assert "only time and train_iter" in refused("compare", "offline", "--x", "env_step")


@pytest.mark.parametrize(("run", "metric"), [("league_v2", "info.elo"), ("language_v2", "train.training/loss")])
def test_real_logs_of_self_play_and_language_models_are_read(run, metric):
    folder, (kind, key) = ROOT / "tests/fixtures" / run / "run", metric.split(".")
    rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    assert scores(folder, "--metric", metric) == [[row[key] for row in rows if row["kind"] == kind][-1]]


def test_groups_are_named_after_their_folders_or_as_asked():
    for seed in (9, 10):
        write_run(f"runs/ppo_seed{seed}", {0: seed}, seed, rate=1)
    write_run("runs/rate=2", {0: 0}, rate=2)
    configs = compared("runs", "runs/ppo_seed9")["configs"]
    assert [(each["name"], len(each["runs"])) for each in configs] == [("ppo", 2), ("rate=2", 1)]
    configs = compared("x=1=runs/ppo_seed9", "other=runs/ppo_seed10", "fast=runs/rate=2")["configs"]
    assert [each["name"] for each in configs] == ["x=1", "other", "fast"]


def test_like_names_are_told_apart_and_keys_of_one_algorithm_are_only_counted():
    write_group("old/a", [1, 2], policy={"type": "ppo", "clip": 1, "rate": 1})
    write_run("new/a", {0: 0}, policy={"type": "dqn", "nstep": 3, "rate": 2})
    *_, header, kind, rate, _, note = succeed("compare", "old", "new").splitlines()
    assert (header.split(), kind.split()[0]) == (["config", "old/a", "new/a"], "policy.type")
    assert rate.split() == ["policy.rate", "1", "2"] and note.endswith("--json lists: 2")


def test_a_repeated_seed_does_not_count_as_another_run():
    write_run("runs/a", {0: 0, 100: 1}, seed=0, stop_reason=None)
    write_run("runs/a_again", {0: 0, 100: 4}, seed=0)
    write_run("runs/b", {0: 0, 100: 8}, seed=1)
    assert [[run["score"] for run in each["runs"]] for each in compared("runs")["configs"]] == [[4, 8], [1]]


def test_other_envs_are_warned_of(caplog):
    write_run("a", {0: 0}, env={"env_id": "A"})
    write_run("b", {0: 0}, env={"env_id": "B"})
    succeed("compare", ".")
    assert "differ in env.env_id" in caplog.text


def test_mistakes_are_named():
    write_run("runs/first", {0: 0}, rows=[{"kind": "train", "env_step": 1, "total_loss": 1}])
    Path("empty").mkdir()
    assert "Did you mean 'runs/first'?" in refused("compare", "runs/frist")
    assert "empty holds no run" in refused("compare", "empty")
    assert "Did you mean 'train.total_loss'?" in refused("compare", "runs", "--metric", "total_loss")
    assert "Did you mean 'train.total_loss'?" in refused("compare", "runs", "--metric", "train/total_loss")


def test_without_a_budget_on_the_axis_a_mean_spans_the_longest_run_of_all():
    write_run("fast", {0: 0, 20: 10}, stop_reason="stop_value", rate=1, max_env_step=100)
    write_run("slow", {0: 0, 100: 10}, stop_reason="stop_value", rate=2, max_env_step=100)
    # Each over its own time, both would score 5. The fast one has 2 s at a mean of 5, and 8 s at 10.
    assert scores("fast", "slow", "--score", "mean", "--x", "time") == [9, 5]

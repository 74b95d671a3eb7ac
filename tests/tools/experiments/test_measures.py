"""`compare`, `plot` and `sweep` by other measures than the return."""

import json
from pathlib import Path

import pytest

from ding_like.config.files.readers import read_file
from ding_like.tools.experiments.plotting import figure_of
from tests.entry.support import refused, succeed, write_config
from tests.tools.experiments.support import use_stand_in, write_run

BY_COST = ("--metric", "cost", "--minimize", "--subject-to", "risk <= 0.1")


def write_runs(**config):
    """`cheap` ends the cheapest, but out of bounds."""
    curves = {
        "cheap": [(9, 0), (4, 0.1), (1, 0.5)],
        "safe": [(9, 0), (3, 0.3), (5, 0)],
        "dear": [(9, 0), (8, 0), (7, 0)],
    }
    for name, points in curves.items():
        rows = [
            {"kind": "eval", "env_step": 50 * place, "episode_return_mean": -cost, "cost_mean": cost, "risk_mean": risk}
            for place, (cost, risk) in enumerate(points)
        ]
        write_run(f"runs/{name}", {}, rows=rows, note=name, **config)


def compared(*options):
    report = json.loads(succeed("compare", "runs", *options, "--json"))
    return report.get("best"), {each["name"]: each["iqm"] for each in report["configs"]}


def test_compare_ranks_by_a_measure_within_bounds():
    write_runs()
    assert compared("--metric", "cost", "--minimize") == ("cheap", {"cheap": 1, "dear": 7, "safe": 5})
    assert compared(*BY_COST) == ("safe", {"cheap": 1, "dear": 7, "safe": 5})
    # Each run's best is its cheapest point that keeps the bound.
    assert compared(*BY_COST, "--score", "best") == ("cheap", {"cheap": 4, "dear": 7, "safe": 5})
    # The mean risks are 0.175, 0 and 0.15.
    assert compared(*BY_COST, "--score", "mean") == ("dear", {"cheap": 4.5, "dear": 8, "safe": 5})
    lines = [" ".join(line.split()) for line in succeed("compare", "runs", *BY_COST).splitlines()]
    assert lines[0] == "Final eval.cost_mean, subject to risk <= 0.1" and "cheap 1 1 0.5 0" in lines
    assert "The lowest within bounds is safe." in lines
    assert "No config is within bounds." in succeed("compare", "runs", "--subject-to", "risk > 1")
    assert "Did you mean 'cost'?" in refused("compare", "runs", "--metric", "cots")
    assert "in quotes" in refused("compare", "runs", "--subject-to", "risk")


def test_compare_and_plot_go_by_what_picked_the_runs_checkpoints():
    write_runs(policy={"eval": {"best": {"minimize": "cost", "subject_to": "risk <= 0.1"}}})
    assert compared() == compared("--metric", "cost") == compared(*BY_COST)
    for spelling in ("cost_mean", "eval.cost_mean"):
        assert compared("--metric", spelling, "--score", "best") == compared("--score", "best")
    assert compared("--metric", "return") == (None, {"cheap": -1, "dear": -7, "safe": -5})
    pytest.importorskip("matplotlib")
    cost, risk = figure_of(["runs/safe"]).axes
    assert (cost.get_ylabel(), cost.lines[0].get_ydata().tolist()) == ("Evaluation cost", [9, 3, 5])
    assert [list(line.get_ydata()) for line in risk.lines] == [[0, 0.3, 0], [0.1, 0.1]]


def test_an_evaluation_that_reports_no_success_has_had_none():
    write_run("runs/a", {0: 0, 100: 0}, rows=[{"kind": "eval", "env_step": 50, "is_success_mean": 1}])
    assert compared("--metric", "is_success", "--score", "mean")[1] == {"a": 0.5}


def test_a_sweep_takes_the_best_trial_within_bounds(monkeypatch):
    pytest.importorskip("optuna")
    use_stand_in(monkeypatch)
    Path("space.yaml").write_text("policy.discount_factor: [0.1, 0.6, 0.9, 0.5]")
    sweep = "sweep", write_config(max_env_step=100, runtime={"executor": "eager"}), "space.yaml", "--jobs", "1"
    # The stand-in's cost is 1 minus the discount, and its return 100 times the discount.
    assert "Did you mean 'cost'?" in refused(*sweep, "--metric", "cost", "--minimize", "--subject-to", "cots < 1")
    options = "--metric", "cost", "--minimize", "--subject-to", "return <= 70"
    output = succeed(*sweep, *options)
    assert "trial 2: scores 0.1, return 90, out of bounds" in output and "The best is trial 1" in output
    assert read_file(Path("run/best.yaml"))[0]["policy"]["discount_factor"] == 0.6
    assert "The best is trial 1" in succeed(*sweep, *options)
    assert "another --subject-to" in refused(*sweep, *options[:-1], "return <= 80")
    output = succeed(*sweep, "exp_name=other", "policy.eval.best.subject_to=cost >= 2")
    assert "No trial has met cost >= 2" in output and "The best is trial 0" in output

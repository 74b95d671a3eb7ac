"""The folder of several seeds, or of a sweep: moved, deleted, shared with the user's files, or oddly named."""

import json
import os
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from ding_like.config import load_config
from ding_like.config.files.readers import read_file
from ding_like.framework.settings.warm_start import adopt_warm_start
from ding_like.tools.experiments import jobs
from tests.entry.support import TINY, command, refused, result_of, succeed, write_config
from tests.tools.experiments.support import calls, use_stand_in, write_group


@pytest.fixture(params=["seeds", pytest.param("sweep", marks=pytest.mark.slow)])
def two_runs(request, monkeypatch):
    """A command for two runs, one at a time, and their folders' names."""
    use_stand_in(monkeypatch)
    if request.param == "seeds":
        return ["train", write_config(), "--seeds", "0-1", "--jobs", 1], ["seed0", "seed1"]
    return sweep("[0.5, 0.9]"), ["trial_000", "trial_001"]


def sweep(values):
    pytest.importorskip("optuna")
    Path("space.yaml").write_text(f"policy.discount_factor: {values}")
    return ["sweep", write_config(max_env_step=100), "space.yaml", "--jobs", 1, "--no-prune"]


def during_the_run(monkeypatch, name, event):
    """Let `event` befall the folder while that run is under way, and give the name to someone else."""
    Path("orders.json").write_text(json.dumps({name: "lag"}))
    wait = jobs.Pool.wait

    def meddle(pool):
        if Path("orders.json").exists() and Path("run", name, "metrics.jsonl").exists():
            Path("orders.json").unlink()
            event()
            Path("run").mkdir()
        return wait(pool)

    monkeypatch.setattr(jobs.Pool, "wait", meddle)


def test_the_runs_go_on_where_their_folder_was_moved(two_runs, monkeypatch):
    arguments, names = two_runs
    during_the_run(monkeypatch, names[0], lambda: Path("run").rename("moved"))
    assert "run was moved" in succeed(*arguments)
    assert [result_of(f"moved/{name}")["stop_reason"] for name in names] == ["max_env_step"] * 2
    assert not any(Path("run").iterdir())


def test_no_run_starts_once_the_folder_is_deleted(two_runs, monkeypatch):
    arguments, names = two_runs
    during_the_run(monkeypatch, names[0], lambda: shutil.rmtree("run"))
    assert "run is gone" in refused(*arguments)
    assert len(calls()) == 1 and not any(Path("run").iterdir())


@pytest.mark.parametrize(("overrides", "discount"), [([], 0.5), (["policy.discount_factor=0.8"], 0.8)])
def test_seeds_start_warm_as_one_run_does(monkeypatch, overrides, discount):
    use_stand_in(monkeypatch)
    succeed("train", config := write_config(max_env_step=16), "exp_name=first", "policy.discount_factor=0.5")
    succeed("train", config, "--seeds", "0", "init_from=first", *overrides)
    adopt_warm_start(cfg := load_config(calls()[0]["source"], ["seed=0"]))
    assert cfg.policy.discount_factor == discount


def test_a_users_config_in_a_runs_folder_is_not_deleted(monkeypatch):
    use_stand_in(monkeypatch)
    Path("run/seed0").mkdir(parents=True)
    (mine := Path("run/seed0/config.yaml")).write_text("seed: 3\n")
    assert not jobs.can_resume(mine.parent) and mine.read_text() == "seed: 3\n"


@pytest.mark.slow
def test_an_edit_of_the_best_config_outlasts_a_better_trial(monkeypatch):
    use_stand_in(monkeypatch)
    succeed(*(arguments := sweep("{low: 0.1, high: 0.9}")), "--trials", 1)
    best = Path("run/best.yaml")
    best.write_text(edited := best.read_text().replace("threads: null", "threads: 4"))
    assert succeed(*arguments, "--trials", 6).count("the best so far") >= 1
    assert [path.read_text() for path in Path("run").glob("best_*.yaml")] == [edited]
    assert read_file(best)[0]["runtime"]["threads"] is None


@pytest.mark.parametrize("kind", ["optuna", "other"])
def test_a_sweep_leaves_the_users_own_database_alone(kind):
    arguments = sweep("[0.5]")
    Path("run").mkdir()
    if kind == "optuna":
        pytest.importorskip("optuna").create_study(storage="sqlite:///run/study.db", study_name="mine")
    else:
        with closing(sqlite3.connect("run/study.db")) as database:
            database.execute("CREATE TABLE patients (name)")
    before = Path("run/study.db").read_bytes()
    assert "is not a sweep's" in refused(*arguments)
    assert Path("run/study.db").read_bytes() == before


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse such names.")
@pytest.mark.slow
def test_a_sweep_and_a_plot_take_a_name_that_is_not_utf8(monkeypatch):
    pytest.importorskip("matplotlib")
    use_stand_in(monkeypatch)
    Path(name := os.fsdecode(b"\xfcbung")).mkdir()
    monkeypatch.chdir(name)
    assert "The best is trial 0" in succeed(*sweep("[0.5]"))
    write_group(name, [1, 2])
    succeed("plot", name, "--out", f"{name}.svg")
    assert r"\udcfcbung" in Path(f"{name}.svg").read_text()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse such names.")
def test_seeds_train_in_an_oddly_named_folder_with_an_env_that_changes_directory(tmp_path):
    config = write_config(env=TINY["env"] | {"env_id": "tests.integration.test_moved_folder:Wandering"})
    name, variables = os.fsdecode(b"\xfcbung"), {"SIMULATOR": str(tmp_path / "sim"), "PYTHONIOENCODING": "utf-8"}
    command("train", config, "--seeds", "0", f"exp_name={name}", **variables)
    command("resume", name, "max_env_step=80", **variables)
    assert result_of(f"{name}/seed0")["env_step"] == 80 and not any(Path("sim").iterdir())

import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from ding_like.config.files.readers import read_file
from tests.entry.support import invoke, refused, result_of, rows_of, succeed, write_config
from tests.tools.experiments.support import calls, use_stand_in
from tests.tools.experiments.test_seeds import started, wait_until_gone

optuna = pytest.importorskip("optuna")


def command(values, *more):
    Path("space.yaml").write_text(f"policy.discount_factor: {values}")
    return "sweep", write_config(max_env_step=100, runtime={"executor": "eager"}), "space.yaml", "--jobs", "1", *more


def trials():
    return optuna.load_study(study_name="sweep", storage=f"sqlite:///{Path.cwd()}/run/study.db").trials


def test_a_trial_below_the_median_is_pruned_and_the_best_config_is_written(monkeypatch):
    use_stand_in(monkeypatch)
    Path("orders.json").write_text('{"trial_005": "lag"}')
    output = succeed(*command([0.5, 0.9, 0.6, 0.7, 0.8, 0.1]))
    # The training rows had reached 90%, but only the evaluations count.
    assert "trial 5: pruned at 50%" in output and "The best is trial 1, which scores 90 " in output
    *complete, pruned = trials()
    assert [each.value for each in complete] == [50, 90, 60, 70, 80] and pruned.state.name == "PRUNED"
    assert pruned.intermediate_values == pytest.approx({1: 1, 2: 2, 3: 3, 4: 4, 5: 5})
    assert read_file(Path("run/best.yaml"))[0] == {"policy": {"discount_factor": 0.9}, "runtime": {"threads": None}}


def test_a_continued_sweep_finishes_the_open_trial_and_draws_new_points(monkeypatch):
    use_stand_in(monkeypatch)
    Path("orders.json").write_text('{"trial_001": "interrupt"}')
    sweep = command("{low: 0.1, high: 0.9}", "--trials", 3, "--minimize", "--score", "mean")
    assert invoke(*sweep).exit_code == 143
    Path("orders.json").unlink()
    assert "another max_env_step" in refused(*sweep, "max_env_step=7")
    succeed(*sweep)
    first, stopped, continued, last = (float(call["policy.discount_factor"]) for call in calls())
    assert stopped == continued and calls()[2]["runtime.resume"] == "True" and len({first, stopped, last}) == 3
    # A line from 0 to 100 times the discount has half that as its mean.
    assert [each.value for each in trials()] == pytest.approx([50 * first, 50 * stopped, 50 * last])
    assert read_file(Path("run/best.yaml"))[0]["policy"]["discount_factor"] == min(first, stopped, last)
    assert "another space for policy.discount_factor" in refused(*command([0.1, 0.9], *sweep[5:]))


def test_a_failed_trial_spares_the_rest_and_a_misspelt_metric_loses_nothing(monkeypatch):
    use_stand_in(monkeypatch)
    Path("orders.json").write_text('{"trial_001": "fail"}')
    assert "Did you mean 'train.loss'?" in refused(*command([0.1, 0.2, 0.3], "--metric", "train.los"))
    output = succeed(*command([0.1, 0.2, 0.3]))
    assert "trial 1: failed: the env is on fire." in output and "2 complete, 0 pruned, 1 failed" in output
    assert [call["folder"] for call in calls()] == ["trial_000", "trial_001", "trial_002"]


def test_a_sweep_in_which_nothing_starts_gives_up_and_frees_its_folder(monkeypatch):
    use_stand_in(monkeypatch)
    Path("orders.json").write_text(json.dumps({f"trial_{number:03d}": "fail" for number in range(20)}))
    assert "The last 5 trials failed" in refused(*command("{low: 0.1, high: 0.9}"))
    assert len(calls()) == 5 and not Path("run/study.db").exists()


def test_other_commands_point_into_a_sweep_and_its_study_outlives_the_trials_folders(monkeypatch):
    use_stand_in(monkeypatch)
    sweep = command([0.1, 0.9, 0.5])
    assert "ding-like train run/best.yaml --seeds 1-5 exp_name=run_best\n" in succeed(*sweep)
    assert "the best is run/trial_001" in refused("eval", "run")
    assert "repeat its `ding-like sweep`" in refused("resume", "run")
    assert "holds a sweep" in refused("train", "tiny.json", "--seeds", "0")
    for folder in Path("run").glob("trial_*"):
        shutil.rmtree(folder)
    succeed(*sweep)
    assert [each.value for each in trials()] == [10, 90, 50]


def test_mistakes_are_refused_before_anything_is_written():
    assert "needs an end" in refused(*command([0.1, 0.2], "max_env_step=null"))
    assert "turns off" in refused(*command([0.1, 0.2], "env.n_evaluator_episode=0"))
    assert "on the command line" in refused(*command([0.1, 0.2], "policy.discount_factor=1"))
    assert not Path("run").exists()
    Path("run").mkdir()
    Path("run/best.yaml").write_text("mine")
    assert "holds best.yaml, but no sweep" in refused(*command([0.1, 0.2]))


@pytest.mark.slow
def test_a_killed_sweep_continues_and_its_best_config_repeats_the_best_trial():
    sweep = command([0.5, 0.9], "max_env_step=3000")
    process, children = started(*sweep, until=["run/trial_001/metrics.jsonl"])
    for pid in (process.pid, *(child.pid for child in children)):
        os.kill(pid, signal.SIGKILL)
    process.wait()
    wait_until_gone(children)
    assert "trial 1: continues" in succeed(*sweep)
    values = [result_of(f"run/trial_00{number}")["eval_value"] for number in (0, 1)]
    assert [each.value for each in trials()] == values
    succeed("train", "run/best.yaml")
    assert rows_of("runs/best_seed0") == rows_of(f"run/trial_00{values.index(max(values))}")

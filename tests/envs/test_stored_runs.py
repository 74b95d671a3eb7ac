"""Stored runs, most of them on envs which are read differently today. The figures are those of their release."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import ding_like
from ding_like.entry.cli import main
from tests.envs.support import slow
from tests.paths import FIXTURES


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    shutil.copytree(FIXTURES / "user_envs_v2", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


def run(*arguments):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def score(source):
    return json.loads(run("eval", source, "--json", "--episodes", "1").splitlines()[-1])["return_mean"]


def returns(folder):
    rows = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
    return [row["episode_return"] for row in rows if row["kind"] == "episode"]


def test_a_policy_that_learned_under_huge_bounds_keeps_them():
    assert abs(ding_like.load_policy("vast")(np.float32([1]))[0]) > 1e15
    assert score("vast") == pytest.approx(0.007064, rel=1e-3)
    run("resume", "vast", "max_env_step=16")
    run("resume", "vast", "max_env_step=24")  # From a snapshot of today's.
    assert returns("vast") == pytest.approx([-0.534866, 1.714906, 0.279755, -2.104534], rel=1e-3)
    assert score("vast") == pytest.approx(0.014176, rel=1e-2)


def test_sac_goes_on_under_the_huge_bounds_that_a_new_run_is_refused():
    run("resume", "squashed", "max_env_step=16")
    run("resume", "squashed", "max_env_step=24")
    assert returns("squashed") == pytest.approx([0.755694, -2.181031, -0.562251, -0.516468], rel=1e-3)
    assert abs(ding_like.load_policy("squashed/ckpt/final.pth.tar")(np.float32([1]))[0]) > 1e15
    refused = CliRunner().invoke(main, ["train", "squashed/config.yaml", "exp_name=new"])
    assert "stand for infinity" in refused.output and not Path("new/config.yaml").exists()


def test_a_run_with_a_normaliser_and_an_unused_mask_goes_on_and_takes_new_arguments():
    assert score("gated") == 5
    run("resume", "gated", "max_env_step=24", "env.env_wrapper.0.kwargs.scale=3")
    assert returns("gated") == [5, 15, 15, 15]
    assert score("gated") == 15


@pytest.mark.parametrize(
    "name",
    [
        "workers",
        "workers_own_state",
        "vector_replayed",
        "vector_own_state",
        "vector_numpy",
        "batched",
        *slow("envpool"),
    ],
)
def test_a_run_of_each_manager_goes_on_as_it_did_in_the_release(name):
    """Each was stopped in mid-episode at step 48. `expected.json` has the episodes of the release's own resume."""
    if name == "envpool":
        pytest.importorskip("envpool")
    zipfile.ZipFile(FIXTURES / "managers_v2.zip").extractall()
    run("resume", name, "max_env_step=96")
    run("resume", name, "max_env_step=144")  # From a snapshot of today's.
    rows = map(json.loads, Path(name, "metrics.jsonl").read_text().splitlines())
    episodes = [
        [row["env_step"], row["episode_return"], row["episode_length"]] for row in rows if row["kind"] == "episode"
    ]
    assert episodes == json.loads(Path("expected.json").read_text())[name]


def test_a_run_whose_env_class_reads_keys_named_like_later_settings_needs_no_edit():
    zipfile.ZipFile(FIXTURES / "own_env_keys_v2.zip").extractall()
    assert score("own_keys") == 43
    run("resume", "own_keys", "max_env_step=12")
    run("resume", "own_keys", "max_env_step=16")  # From a config of today's.
    assert returns("own_keys") == [43] * 5
    assert score("own_keys") == 43
    assert not list(Path("own_keys/ckpt").glob("eval_until*"))  # Its scores mean what they did.
    alone = ("own_keys/ckpt/final.pth.tar", "env.import_names=[tariff_env]", "env.schedule=[0, 0, 0]")
    assert json.loads(run("eval", *alone, "--json", "--episodes", "1").splitlines()[-1])["return_mean"] == 36


def test_a_run_with_measures_a_schedule_and_faults_goes_on_as_if_it_had_not_stopped():
    """It was stopped in mid-episode, just after a change of both settings."""
    zipfile.ZipFile(FIXTURES / "steered_v3.zip").extractall()
    run("resume", "steered", "max_env_step=64")
    rows = map(json.loads, Path("steered/metrics.jsonl").read_text().splitlines())
    kept = (row for row in rows if row["kind"] in ("episode", "fault"))
    logged = [[row["env_step"], row.get("cost"), row.get("env_faults")] for row in kept]
    assert logged == json.loads(Path("expected.json").read_text())

"""What earlier releases stored must keep opening. Never remake these fixtures: a new format version adds its own."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import ding_like
from ding_like.entry.cli import main
from tests.entry.support import rows_of, succeed

RUNS = sorted((Path(__file__).parent / "fixtures").glob("run_v*"))


def test_each_algorithm_has_a_stored_run():
    assert {run.name for run in RUNS} >= {"run_v1_dqn", "run_v1_ppo", "run_v1_sac", "run_v2_images", "run_v2_r2d2"}


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)
def test_a_stored_checkpoint_acts_as_it_did(run):
    expected, act = json.loads((run / "expected.json").read_text()), ding_like.load_policy(run / "ckpt/final.pth.tar")
    output = act.policy.exploit(np.array(expected["obs"], np.float32))
    for key, values in expected["output"].items():
        np.testing.assert_allclose(output[key], values, atol=1e-5)


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)
def test_a_stored_snapshot_goes_on_as_it_did(run):
    expected = json.loads((run / "expected.json").read_text())
    shutil.copytree(run, "run")
    done = CliRunner().invoke(main, ["resume", "run", f"max_env_step={expected['resume_to']}"])
    assert done.exit_code == 0, done.output
    weights = ding_like.load_policy("run/ckpt/final.pth.tar").policy.model.state_dict()
    for name, values in expected["weights_after_resume"].items():
        np.testing.assert_allclose(weights[name], values, atol=1e-5, err_msg=name)


@pytest.mark.parametrize(("name", "extra"), [("league_v2", "pettingzoo"), ("language_v2", "peft")])
def test_a_stored_run_of_another_kind_goes_on_as_it_did(name, extra):
    pytest.importorskip(extra)
    shutil.copytree(Path(__file__).parent / "fixtures" / name, ".", dirs_exist_ok=True)
    expected, config = json.loads(Path("expected.json").read_text()), Path("run/config.yaml")
    config.write_text(config.read_text().replace("HERE", str(Path.cwd())))
    succeed("resume", "run", f"max_env_step={expected['resume_to']}")
    assert rows_of("run", expected["kind"])[-1] == pytest.approx(expected["row"], abs=1e-4)

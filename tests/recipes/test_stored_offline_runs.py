"""Runs that an earlier release began on logs which a new run refuses or reads otherwise, and guessed bounds.

`logs_v2.zip` holds each log, and three updates of td3_bc on it. A snapshot refuses data with any other value.
"""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from ding_like.config import load_config
from ding_like.data import Dataset, create_dataset, load_dataset, offline_data_save_type
from ding_like.entry.cli import main
from ding_like.tools.data_info import open_dataset
from ding_like.tools.estimating import estimate
from ding_like.utils.errors import DataError
from tests.paths import FIXTURES

DIFFERENCES = {
    "paid": "have unusual rewards",
    "meter": "float32 has steps of 0.5",
    "rates": "more than one rate",
    "jitter": "other transitions",
    "clock": "other transitions",
    "vector": "other transitions",
    "setpoint": "would act in Box(101300.0, 101400.0",
}


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    zipfile.ZipFile(FIXTURES / "logs_v2.zip").extractall()


@pytest.mark.usefixtures("stored")
@pytest.mark.parametrize("log", DIFFERENCES)
def test_a_stored_run_resumes_on_its_own_reading_and_says_so(log, caplog):
    with pytest.raises(SystemExit, match="0"):
        main(["resume", f"runs/{log}", "max_train_iter=4"])
    assert json.loads(Path(f"runs/{log}/result.json").read_text())["train_iter"] == 4
    assert DIFFERENCES[log] in caplog.text
    assert load_config(f"runs/{log}/config.yaml").data.reader_version == 1


@pytest.mark.usefixtures("stored")
def test_the_command_that_began_a_run_resumes_it_but_begins_no_other():
    settings = ["data.path=meter.csv", "exp_name=runs/meter"]
    assert len(create_dataset(load_config("td3_bc", [*settings, "runtime.resume=true"]))) == 72
    with pytest.raises(DataError, match="round_to_float32"):
        create_dataset(load_config("runs/meter/config.yaml", ["exp_name=runs/other"]))


@pytest.mark.usefixtures("stored")
def test_a_stored_run_whose_log_reads_alike_takes_the_latest_rules(caplog):
    cfg = load_config("runs/meter/config.yaml", ["runtime.resume=true", "data.round_to_float32=true"])
    assert cfg.data.reader_version == 2 and "reader_version" not in caplog.text


@pytest.mark.usefixtures("stored")
def test_an_estimate_reads_only_the_runs_own_log_by_its_rules():
    # This policy takes four numbers, as each decimal comma parted one in two.
    assert np.isfinite(estimate(Path("runs/vector"), overrides=["ope.fqe.updates=1"])["estimate"])
    run = {"data": {"path": "meter.csv", "reader_version": 1}}
    assert open_dataset("vector.csv", [], run).observation_space.shape == (2,)


@pytest.mark.parametrize(
    ("seen", "bounds"),
    [
        ((-1.98, 1.99), (-2, 2)),
        ((17.3, 23.8), (17, 24)),
        ((101_312.5, 101_394.5), (101_300, 101_400)),
        ((-50.23, -49.81), (-50.3, -49.8)),
        ((101_300.5, 101_400.5), (101_300, 101_500)),
        ((101_300.5, 101_400.25), (101_300, 101_410)),
    ],
)
def test_guessed_bounds_stay_near_the_logged_range_and_survive_writing(seen, bounds, tmp_path):
    dataset = Dataset.from_columns({"obs": np.zeros((3, 1)), "action": np.array([*seen, seen[0]])[:, None]})
    for each in (dataset, load_dataset(offline_data_save_type(dataset, tmp_path / "log.pkl"))):
        assert (each.action_space.low, each.action_space.high) == tuple(np.float32(bounds))

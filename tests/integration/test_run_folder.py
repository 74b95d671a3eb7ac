"""Short forms of the trials that kill a run, fill its disk, damage its snapshots and share its folder."""

import random
import resource
import shutil
import sys
import zipfile
from pathlib import Path

import filelock
import kills
import numpy as np
import pytest
import run_folder
import snapshot_cost
import torch
from trials import TrialFailed, outcome_of, require_same_run

from ding_like.framework.snapshot import read_snapshot, snapshot_files, write_snapshot
from ding_like.utils import CheckpointError
from ding_like.utils.storage import load_file, save_file
from tests.entry.support import files_of, refused, succeed, write_config

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The trials use Linux's limits and /proc.")


@pytest.mark.slow
def test_runs_that_are_killed_at_random_end_as_an_unbroken_one(tmp_path):
    counts = kills.trial("cartpole_rainbow", kills.RUNS["cartpole_rainbow"], 4, tmp_path, random.Random(0))
    assert counts["Kills"] == 4


@pytest.mark.slow
@pytest.mark.parametrize("name", run_folder.TRIALS)
def test_a_fault_of_the_folder_in_real_processes(name, tmp_path):
    succeed(*run_folder.TRAIN, "exp_name=unbroken")
    run_folder.TRIALS[name](tmp_path, tmp_path / "unbroken")


@pytest.mark.slow
def test_an_installed_wheel_runs_a_config_a_script_and_a_page(capsys):
    import installed

    installed.main(["cartpole_bc", "dizoo.examples.ppo", "docs/how-to/resume.md"])
    assert "All 3 ended with status 0" in capsys.readouterr().out


def test_the_trials_notice_a_doubled_row_a_lost_event_and_another_weight():
    succeed("train", write_config())
    expected = outcome_of(Path("run"))
    require_same_run(expected, copy := Path(shutil.copytree("run", "copy")))
    rows = (copy / "metrics.jsonl").read_text().splitlines(keepends=True)
    (copy / "metrics.jsonl").write_text("".join([*rows, rows[-1]]))
    next(copy.glob("events.*")).unlink()
    content = torch.load(copy / "ckpt/final.pth.tar")
    next(iter(content["model"].values())).view(torch.int32)[0] ^= 1
    torch.save(content, copy / "ckpt/final.pth.tar")
    with pytest.raises(TrialFailed, match=r"in /ckpt/final.pth.tar/model/\S+, TensorBoard, metrics.jsonl$"):
        require_same_run(expected, copy)


def test_a_save_that_runs_out_of_room_gives_the_reason_and_the_run_resumes_from_the_one_before():
    succeed("train", write_config(), "exp_name=unbroken")
    succeed("train", write_config(), "max_env_step=32")
    before, limits = snapshot_files(Path("run")), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        # The array is beyond the file's buffer, so the write fails inside torch, which has words of its own for it.
        with pytest.raises(CheckpointError, match=r"Cannot write run/snapshot/\d+\.pt: File too large\. Check"):
            write_snapshot(Path("run"), {"array": np.ones(10**6)}, before[-1])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert sorted(Path("run/snapshot").iterdir()) == before
    succeed("resume", "run", "max_env_step=64")
    first, second = (torch.load(f"{run}/ckpt/final.pth.tar")["model"] for run in ("unbroken", "run"))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_no_flipped_bit_in_the_index_of_an_array_changes_what_is_read():
    array = np.arange(7.0, 57.0)
    save_file("sound.pt", "test", 1, {"array": array})
    data, opened = Path("sound.pt").read_bytes(), 0
    name = data.rindex(b"archive/data/0")  # An entry of the index is 46 bytes, and then the name.
    for at in range(name - 46, name):
        for bit in range(8):
            Path("damaged.pt").write_bytes(run_folder.flipped(data, at, bit))
            try:
                assert load_file("damaged.pt", "test", 1)["array"].tolist() == array.tolist(), (at - name, bit)
                opened += 1
            except CheckpointError as error:
                assert "damaged.pt is damaged" in str(error)
    assert 0 < opened < 46 * 8  # Some fields, such as the date, mean nothing.


def test_a_snapshot_with_a_flipped_bit_in_any_record_gives_way_to_the_one_before():
    newest = None
    for step in (1, 2):
        newest = write_snapshot(Path("run"), {"total_step": step, "array": np.ones(9)}, newest)
    data, unguarded = newest.read_bytes(), set(run_folder.unguarded_bytes(newest))
    guarded = [at for at in range(len(data)) if at not in unguarded][::7]
    versions = (run_folder.flipped(data, at, at % 8) for at in guarded)
    assert run_folder.open_each(Path("run"), versions) == {"fell back": len(guarded)}
    assert read_snapshot(Path("run"))[0] == newest


def test_records_that_overlap_are_refused_before_any_is_read():
    save_file("file.pt", "test", 1, {"array": np.ones(1000)})
    with zipfile.ZipFile("file.pt", "a") as archive:
        archive.filelist += [archive.getinfo("archive/data/0")] * 3
        archive.comment = b"So that the index is written again."
    with pytest.raises(CheckpointError, match="claims more than the file holds"):
        load_file("file.pt", "test", 1)


def test_an_expanded_tensor_that_we_save_opens_again():
    save_file("file.pt", "test", 1, {"tensor": torch.ones(1).expand(5_000_000)})
    assert load_file("file.pt", "test", 1)["tensor"].sum() == 5_000_000


def test_a_folder_that_is_in_use_is_refused_and_left_alone(monkeypatch):
    succeed("train", write_config())
    acquire = filelock.FileLock.acquire
    monkeypatch.setattr(filelock.FileLock, "acquire", lambda lock, **_: acquire(lock, timeout=0))
    with filelock.FileLock("run/.lock"):
        before = files_of("run")
        assert "Another process is running in" in refused("resume", "run", "max_env_step=128")
        assert files_of("run") == before
    succeed("resume", "run", "max_env_step=128")


def test_a_snapshot_makes_no_second_copy_of_a_full_buffer(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot_cost, "SAVES", 1)
    _, added, held = snapshot_cost.measure(50_000, 100, tmp_path / "run")
    # A copy of `obs` alone would add nearly half.
    assert snapshot_files(tmp_path / "run")[-1].stat().st_size > 0.9 * held > 36e6 and added < held / 4

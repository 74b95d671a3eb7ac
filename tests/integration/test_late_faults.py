"""A disk that fills under the logs, a folder that is taken while we wait for it, and a checkpoint's huge model."""

from pathlib import Path

import bad_file_cases
import pytest

import ding_like
from ding_like.framework import run_folder
from ding_like.framework.metrics import MetricsLog
from ding_like.utils import CheckpointError
from tests.entry.support import refused, write_config


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="There is no /dev/full.")
def test_a_full_disk_under_the_logs_is_named():
    Path("metrics.jsonl").symlink_to("/dev/full")
    log = MetricsLog(Path())
    log.write_row("episode", {})
    for action in (log.state_dict, log.close):
        with pytest.raises(CheckpointError, match=r"Cannot write the logs in .*No space left"):
            action()


def test_a_run_that_began_and_ended_while_we_waited_for_the_lock_is_left_alone(monkeypatch):
    def lock_late(folder, seconds):
        lock = lock_folder(folder, seconds)
        (folder / "result.json").write_text("theirs")
        return lock

    lock_folder = run_folder.FolderLock
    monkeypatch.setattr(run_folder, "FolderLock", lock_late)
    assert "Another process" in refused("train", write_config())
    assert Path("run/result.json").read_text() == "theirs"


def test_a_checkpoint_that_describes_a_far_larger_model_than_it_holds_is_refused():
    def enlarge(content):
        content["policy"]["model"]["encoder_hidden_size_list"] = [4000, 4000]

    with pytest.raises(CheckpointError, match="far larger model"):
        ding_like.load_policy(bad_file_cases.checkpoint(enlarge))

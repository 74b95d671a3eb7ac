"""A run replaces only what it wrote, and copes with what a kill, an editor or an odd name did to that."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ding_like.config import compile_config, load_config, save_config
from ding_like.config.run_folder.folder import shell_word
from ding_like.framework import ding_init, task
from ding_like.framework.metrics import MetricsLog
from ding_like.recipes.runs import undo_start
from ding_like.utils import ConfigError, files
from tests.entry.support import TINY, files_of, refused, rows_of, succeed, write_config
from tests.framework import support

NOTES = "# Why these values.\n" + json.dumps(TINY)
LATIN = os.fsdecode(b"r\xe9sum\xe9 1")


@pytest.fixture(autouse=True)
def stopped_task():
    yield
    task.stop()


def put(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return Path(path)


def run_script(cfg):
    ding_init(cfg)
    support.run(lambda ctx: None)
    return cfg.exp_name


@pytest.mark.parametrize("name", ["config.yaml", "profile.json", "league.json"])
def test_a_new_run_keeps_clear_of_a_users_file(name):
    mine = put(f"run/{name}", NOTES)
    assert f"would overwrite the {name}" in refused("train", write_config())
    assert run_script(load_config(TINY)).startswith("run_")
    assert files_of("run") == {mine: NOTES.encode()}


def test_the_copy_of_another_runs_config_is_the_users_too():
    run_script(load_config(TINY, ["exp_name=first"]))
    before = put("run/config.yaml", Path("first/config.yaml").read_text()).read_bytes()
    assert run_script(load_config("run/config.yaml", ["exp_name=run", "seed=4"])) != "run"
    assert Path("run/config.yaml").read_bytes() == before


def test_a_config_that_the_script_saved_itself_is_no_obstacle():
    (cfg := compile_config(TINY)).max_env_step = 7
    assert run_script(cfg) == "run" and load_config("run/config.yaml").max_env_step == 7
    assert not Path("run/config.yaml").read_text().startswith("#")
    save_config(cfg := load_config(TINY, ["exp_name=other"]), "other/config.yaml")
    assert run_script(cfg) == "other"


def test_compile_config_does_not_save_over_a_users_file():
    mine = put("run/mine.yaml", NOTES)
    with pytest.raises(ConfigError, match=r"would overwrite .*mine\.yaml"):
        compile_config(TINY, save_path="mine.yaml", renew_dir=False)
    assert mine.read_text() == NOTES


def test_a_resume_spares_what_the_user_added():
    succeed("train", write_config())
    edited = "# Raised after the meeting.\n" + Path("run/config.yaml").read_text()
    put("run/config.yaml", edited)
    names = ["events.out.tfevents.1700000000.laptop.77.0", "events.out.tfevents.1700000000.0000", "ckpt/keep.pth.tar"]
    names += ["snapshot/100.pt", "snapshot/20250101.pt", "log/notes.txt"]
    mine = [put(f"run/{name}", name) for name in names]
    succeed("resume", "run", "max_env_step=96")
    assert [path.read_text() for path in mine] == names
    assert [path.read_text() for path in Path("run").glob("config_*.yaml")] == [edited]
    assert load_config("run/config.yaml").max_env_step == 96


def test_another_writers_events_are_not_cut_back():
    theirs = put("events.out.tfevents.1700000000.laptop", "early")
    (log := MetricsLog(Path())).write_summary(1, {"a": 1.0})
    state, ours = log.state_dict(), files_of(".")
    log.write_summary(2, {"a": 2.0})
    log.close()
    log.write_summary(3, {"a": 3.0})
    theirs.write_text("early and late")
    log.load_state_dict(state)
    assert files_of(".") == ours | {theirs: b"early and late"}


def test_a_failed_start_takes_back_only_its_own_files():
    run_script(load_config(TINY))
    mine = put("run/snapshot/notes.txt", "mine")
    undo_start(Path("run"))
    assert files_of("run").keys() - {Path("run/.lock")} == {mine}


def folders_as_kills_leave_them(monkeypatch, start):
    """Copy the folder at each sync up to the first row: with a file written aside, and with it renamed."""
    copies, sync = [], files._sync

    def copy_and_sync(path):
        if not Path("run/metrics.jsonl").exists() and not Path("run/ckpt").exists():
            copies.append(shutil.copytree("run", f"kill{len(copies)}"))
        sync(path)

    with monkeypatch.context() as patch:
        patch.setattr(files, "_sync", copy_and_sync)
        start()
    return copies


def test_after_a_kill_at_the_start_the_same_command_or_a_resume_gives_the_unbroken_run(monkeypatch):
    config = write_config(max_env_step=32)
    copies = folders_as_kills_leave_them(monkeypatch, lambda: succeed("train", config))
    unbroken = rows_of("run")
    stages = [(Path(copy, "config.yaml").exists(), any(Path(copy).glob("snapshot/*.pt"))) for copy in copies]
    assert set(stages) == {(False, False), (True, False), (True, True)}
    for copy, (has_config, has_snapshot) in list(zip(copies, stages, strict=True))[::2]:
        for command, works, advice in (
            (["train", config], not has_snapshot, "ding-like resume run"),
            (["resume", "run"], has_config, "Repeat the command"),
        ):
            shutil.rmtree("run")
            shutil.copytree(copy, "run")
            if works:
                succeed(*command)
                assert rows_of("run") == unbroken and not list(Path("run").rglob("*.partial"))
            else:
                assert advice in refused(*command)


def test_a_script_that_was_killed_at_the_start_begins_again_in_its_folder(monkeypatch):
    cut_off = folders_as_kills_leave_them(monkeypatch, lambda: run_script(load_config(TINY)))[2]
    assert "its script stopped" in refused("resume", cut_off)
    for resume in (False, True):
        shutil.rmtree("run")
        shutil.copytree(cut_off, "run")
        assert run_script(load_config(TINY, [f"runtime.resume={resume}"])) == "run"


def logged_and_resumed(change):
    """Log three rows, take a snapshot, log a fourth, change the file, resume, and log a fifth."""
    (path := Path("metrics.jsonl")).unlink(missing_ok=True)
    log = MetricsLog(Path())
    for number in range(3):
        log.write_row("train", {"number": number})
    state = log.state_dict()
    log._started -= 1
    log.write_row("train", {"number": 3})
    log.close()
    path.write_bytes(found := change(path.read_bytes()))
    log.load_state_dict(state)
    log.write_row("train", {"number": 4})
    log.close()
    return [row["number"] for row in rows_of(".")], found


@settings(max_examples=25)
@given(st.integers(0, 200))
def test_a_log_that_is_cut_anywhere_keeps_its_whole_rows(size):
    numbers, found = logged_and_resumed(lambda text: text[:size])
    assert numbers == [*range(min(found.count(b"}"), 3)), 4]


@pytest.mark.parametrize(
    ("change", "numbers"),
    [
        (lambda text: text.replace(b"\n", b"\r\n"), [0, 1, 2, 4]),
        (lambda text: text.replace(b"\n", b"\r"), [0, 1, 2, 4]),
        (lambda text: text.decode().encode("utf-16"), [0, 1, 2, 4]),
        (lambda text: b"my note\n" + text, [0, 1, 2, 4]),
        (lambda text: text.partition(b"\n")[2], [1, 2, 4]),
    ],
)
def test_an_edited_log_is_kept_and_goes_on_from_the_snapshot(change, numbers, caplog, monkeypatch):
    monkeypatch.setattr("time.monotonic", lambda: 5.0)
    kept, found = logged_and_resumed(change)
    assert kept == numbers and "cut or edited" in caplog.text
    assert [path.read_bytes() for path in Path().glob("metrics_*.jsonl")] == [found]


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse such names.")
def test_a_folder_name_that_is_not_utf8_works():
    assert r"r\udce9sum\udce9 1" in succeed("train", write_config(), f"exp_name={LATIN}")
    succeed("resume", LATIN, "max_env_step=96")
    assert load_config(f"{LATIN}/config.yaml").exp_name == LATIN
    assert r"r\udce9sum" in succeed("compare", LATIN)
    echoed = subprocess.run(["bash", "-c", f"printf %s {shell_word(LATIN)}"], capture_output=True, check=True)
    assert echoed.stdout == os.fsencode(LATIN)


@pytest.mark.parametrize(("failure", "is_fatal"), [(None, False), (errno.ENOTSUP, False), (errno.EIO, True)])
def test_on_macos_the_drives_cache_is_flushed_too(monkeypatch, failure, is_fatal):
    fcntl, asked = pytest.importorskip("fcntl"), []

    def control(descriptor, request):
        asked.append(request)
        if failure:
            raise OSError(failure, os.strerror(failure))

    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
        patch.setattr(fcntl, "fcntl", control)
        try:
            with files.atomic_write("file") as file:
                file.write(b"content")
        except files.CheckpointError:
            pass
    assert (asked, Path("file").exists()) == (([51], False) if is_fatal else ([51, 51], True))

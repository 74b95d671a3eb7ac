"""The cache only saves time: in whatever state it is, a run gets the right code."""

import ctypes
import errno
import multiprocessing
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from ding_like.executor.c import cache, toolchain
from ding_like.executor.c.flags import this_machine
from tests.executor.compilers import REAL, needs_compiler, returning

pytestmark = [needs_compiler, pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")]


@pytest.fixture(autouse=True)
def with_cc(machine):
    machine.install("cc")


def in_another_run(machine, before=lambda: None):
    def run():
        os.setsid()
        before()
        assert machine.start(7) == 7

    child = multiprocessing.get_context("fork").Process(target=run)
    child.start()
    return child


def status_of(child):
    child.join(120)
    return child.exitcode


def on_the_step(action):
    """A compiler that does something first, when it is given the step."""
    return f"if grep -q number step.c; then {action}; fi\n{REAL}"


def test_a_warm_start_runs_no_program(machine, monkeypatch):
    assert machine.start(3) == 3 and machine.start(4) == 4
    assert machine.cache.stat().st_mode & 0o777 == 0o700
    monkeypatch.setattr(subprocess, "Popen", None)
    assert machine.start(3) == 3
    assert not list(machine.temporary.iterdir())


def test_its_place_follows_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    for variable, place in [("DING_LIKE_CACHE", "cache"), ("XDG_CACHE_HOME", "xdg/ding_like")]:
        assert cache.folder() == tmp_path / place
        monkeypatch.delenv(variable)
    assert cache.folder() == tmp_path / "home/.cache/ding_like"


def test_another_compiler_or_processor_gets_entries_of_its_own(machine, monkeypatch):
    machine.start()
    assert machine.calls() == ["cc", "cc"]  # To see that it works, and for the step.
    machine.install("cc", f"# A newer one.\n{REAL}")
    machine.start()
    assert machine.calls() == ["cc", "cc"]
    monkeypatch.setattr(toolchain, "this_machine", lambda: this_machine()._replace(processor="another"))
    machine.start()
    assert machine.calls() == ["cc", "cc"]


@pytest.mark.parametrize(
    "damage",
    [lambda old: b"", lambda old: old[:-1], lambda old: old[:999] + bytes([old[999] ^ 1]) + old[1000:]],
    ids=["emptied", "cut", "one-bit"],
)
def test_damaged_entries_are_compiled_again(machine, damage):
    machine.start()
    for entry in machine.cache.glob("*.bin"):
        entry.write_bytes(damage(entry.read_bytes()))
    machine.calls()
    assert machine.start() == 1 and machine.start() == 1
    assert machine.calls() == ["cc", "cc"]


def test_a_running_step_outlives_the_cache(machine):
    library = toolchain.load(returning(5))
    for entry in machine.cache.glob("*.bin"):
        entry.write_bytes(b"")
    shutil.rmtree(machine.cache)
    assert library.number() == 5 and toolchain.load(returning(6)).number() == 6


@pytest.mark.parametrize("fault", ["open to all", "another's"])
def test_code_that_others_could_have_put_there_is_not_loaded(machine, monkeypatch, caplog, fault):
    machine.start()
    before = {path: path.stat().st_mtime_ns for path in machine.cache.iterdir()}
    if fault == "open to all":
        machine.cache.chmod(0o777)
    else:
        monkeypatch.setattr(os, "getuid", lambda: machine.cache.stat().st_uid + 1)
    machine.calls()
    assert machine.start() == 1 and machine.calls() == ["cc", "cc"]
    assert {path: path.stat().st_mtime_ns for path in machine.cache.iterdir()} == before
    assert caplog.messages == [
        f"Compiled steps are not kept, because other users can write to the cache {machine.cache}. "
        "Set DING_LIKE_CACHE to a private folder."
    ]


def test_a_cache_that_cannot_be_made_costs_only_time(machine, caplog):
    machine.cache.write_text("a file")
    assert machine.start() == 1
    assert len(caplog.messages) == 1 and "cannot be made" in caplog.text


def test_a_full_cache_is_still_read(machine, monkeypatch, caplog):
    machine.start(1)
    machine.calls()
    write = Path.write_bytes

    def over_quota(path, content):
        if machine.cache in path.parents:
            write(path, content[:100])
            raise OSError(errno.EDQUOT, "Disk quota exceeded")
        return write(path, content)

    monkeypatch.setattr(Path, "write_bytes", over_quota)
    assert machine.start(1) == 1 and machine.calls() == []
    assert machine.start(2) == 2 and "cannot be written (Disk quota exceeded)" in caplog.text
    assert len(list(machine.cache.glob("*.bin"))) == 2 and all(path.is_file() for path in machine.cache.iterdir())


@pytest.mark.parametrize("place", ["cache", "temporary"])
def test_either_folder_may_be_mounted_noexec(machine, monkeypatch, place):
    load = ctypes.CDLL

    def refusing(path):
        if getattr(machine, place) in Path(path).parents:
            raise OSError("failed to map segment from shared object")
        return load(path)

    monkeypatch.setattr(ctypes, "CDLL", refusing)
    assert machine.start() == 1


def test_concurrent_runs_compile_once(machine):
    machine.install("cc", on_the_step("sleep 0.3"))
    assert [status_of(run) for run in [in_another_run(machine) for _ in range(3)]] == [0, 0, 0]
    assert machine.calls() == ["cc", "cc"]


def test_a_suspended_run_does_not_hold_up_the_others(machine, monkeypatch):
    monkeypatch.setattr(cache, "_LONGEST_WAIT", 0.1)
    assert cache.fetch("0" * 32, lambda: cache.fetch("0" * 32, lambda: b"code")) == b"code"


def test_a_run_killed_while_compiling_leaves_nothing_in_the_way(machine, tmp_path, monkeypatch):
    machine.install("cc", on_the_step(f"mkdir {tmp_path}/once && echo half > step.out && kill -KILL $PPID && exit"))
    assert status_of(in_another_run(machine)) == -signal.SIGKILL
    monkeypatch.setattr(cache, "_LONGEST_WAIT", -1)  # For ever, if the lock were still held.
    assert machine.start(7) == 7


def test_a_first_ctrl_c_does_not_reach_the_compiler(machine, tmp_path):
    machine.install("cc", on_the_step("kill -s INT -- -$PPID"))  # As the terminal does, to the run's whole group.
    run = in_another_run(machine, lambda: signal.signal(signal.SIGINT, lambda *_: (tmp_path / "asked").touch()))
    assert status_of(run) == 0 and (tmp_path / "asked").exists()
    assert machine.calls() == ["cc", "cc"]


def test_a_second_ctrl_c_ends_the_compiler_and_is_no_failure(machine, tmp_path):
    machine.install("cc", on_the_step(f"sleep 500 & echo $! > {tmp_path}/pid; sleep 0.2; kill -INT $PPID; wait"))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            machine.start()
    finally:
        signal.signal(signal.SIGINT, before)
    with pytest.raises(psutil.NoSuchProcess):
        helper = psutil.Process(int((tmp_path / "pid").read_text()))
        for _ in range(1000):
            if helper.status() == psutil.STATUS_ZOMBIE:
                raise psutil.NoSuchProcess(helper.pid)
            time.sleep(0.01)
    assert not list(machine.cache.glob("*.log")) and not list(machine.temporary.iterdir())


def test_a_signal_to_the_whole_job_is_no_failure(machine, tmp_path):
    machine.install("cc", on_the_step(f"mkdir {tmp_path}/once && kill -TERM $$"))
    assert machine.start() == 1 and machine.calls() == ["cc", "cc", "cc"]


def test_it_keeps_what_was_used_last_and_only_deletes_its_own(machine, monkeypatch):
    monkeypatch.setattr(cache, "MOST_FILES", 6)
    machine.cache.mkdir()
    notes, abandoned, in_use = (machine.cache / name for name in ("notes.bin", f"{'a' * 32}.x", f"{'a' * 32}.y"))
    notes.touch()
    abandoned.mkdir()
    in_use.mkdir()
    os.utime(abandoned, (0, 0))
    built = []
    for number in range(20):
        for name in ("favourite", number):
            cache.fetch(cache.key_of(name), lambda name=name: built.append(name) or b"code")
        for path in {*machine.cache.iterdir()}:  # A minute passes.
            os.utime(path, (path.stat().st_mtime - 60,) * 2)
    assert built == ["favourite", *range(20)]
    assert len({*machine.cache.iterdir()} - {notes, in_use}) == 6
    assert notes.exists() and in_use.exists() and not abandoned.exists()

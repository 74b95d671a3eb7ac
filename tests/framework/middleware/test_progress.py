import contextlib
import os
import random
import re
import sys
from types import SimpleNamespace

import pytest

from ding_like.framework import ding_init
from ding_like.framework import middleware as stock
from ding_like.framework.middleware import progress
from tests.framework.support import config, crash_at, run


@pytest.fixture
def go(monkeypatch):
    """Runs 4 iterations of 3,000 steps and 3 seconds each, with returns of 1, 2, 3 and 4."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "clock", lambda: clock.now)

    def collect(ctx):
        clock.now += 3
        ctx.env_step += 3000
        ctx.finished_episodes = [{"episode_return": ctx.total_step + 1.0}]

    def go(stdout, *also, shown=True):
        ding_init(config(f"runtime.progress={shown}"))
        with contextlib.redirect_stdout(stdout):
            return run(collect, *also, stock.online_logger(), stock.termination_checker(12_000), max_step=99)

    return go


@contextlib.contextmanager
def channel(make):
    """Yield a file to write to, and a list that gets what was written. That must fit in the kernel's buffer."""
    ours, theirs = make()
    received = []
    with os.fdopen(ours, "rb", buffering=0) as reader:
        with os.fdopen(theirs, "w", encoding="utf-8") as writer:
            yield writer, received
        data = b""
        with contextlib.suppress(OSError):  # A closed terminal raises where a pipe gives nothing.
            while chunk := reader.read(4096):
                data += chunk
    received.append(data.decode())


@pytest.fixture
def terminal(monkeypatch):
    for name in ("TTY_COMPATIBLE", "TTY_INTERACTIVE", "FORCE_COLOR", "NO_COLOR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "70")
    return channel(os.openpty)


def test_a_pipe_gets_a_plain_line_every_five_seconds_and_at_the_end(go):
    with channel(os.pipe) as (pipe, received):
        go(pipe)
    assert received[0].splitlines() == [
        "step 6,000  1,000 steps/s  return 1.5  0:00:06 left",
        "step 12,000  1,000 steps/s  return 2.5  0:00:00 left",
        "step 12,000  1,000 steps/s  return 2.5",
    ]


def test_a_terminal_gets_one_line_with_a_bar_that_is_redrawn(go, terminal):
    with terminal as (screen, received):
        go(screen)
    text = re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", received[0])
    assert re.search(r"━ step 3,000  1,000 steps/s  return 1  0:00:09 left *\r", text)
    assert text.count("\n") == 1


def test_an_error_gives_the_cursor_back_and_a_redirected_stderr_keeps_its_text(go, terminal, capsys):
    with terminal as (screen, received), pytest.raises(ZeroDivisionError):
        go(screen, lambda ctx: print("complaint", file=sys.stderr), crash_at(1))
    assert received[0].rindex("\x1b[?25h") > received[0].rindex("\x1b[?25l")
    assert capsys.readouterr().err == "complaint\n" * 2


def test_a_terminal_that_cannot_redraw_gets_lines(go, terminal, monkeypatch):
    monkeypatch.setenv("TERM", "dumb")
    with terminal as (screen, received):
        go(screen)
    assert received[0].startswith("step 6,000  1,000 steps/s")


def test_the_first_import_of_the_bar_does_not_change_the_runs_random_numbers(go, terminal, monkeypatch):
    for name in [name for name in sys.modules if name.partition(".")[0] == "rich"]:
        monkeypatch.delitem(sys.modules, name)
    draws = []
    with terminal as (screen, _):
        go(screen, lambda ctx: draws.append(random.random()))
    assert draws[0] == random.Random(0).random()


def test_progress_can_be_turned_off(go):
    with channel(os.pipe) as (pipe, received):
        go(pipe, shown=False)
    assert received == [""]


def test_a_reader_that_went_away_does_not_end_the_run(go):
    ours, theirs = os.pipe()
    os.close(ours)
    with contextlib.suppress(BrokenPipeError), os.fdopen(theirs, "w") as pipe:  # Closing flushes once more.
        ctx = go(pipe)
    assert ctx.env_step == 12_000

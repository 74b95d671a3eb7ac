"""A closed terminal, a dead reader and a forked child cost a run nothing."""

import contextlib
import io
import multiprocessing
import os
import signal
import sys

import pytest

from ding_like.framework import Task
from ding_like.utils.terminal import forgiving_output
from tests.framework.support import config, result, run, train


@contextlib.contextmanager
def handled_by(number, handler):
    earlier = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, earlier)


def sending(*numbers):
    def send(ctx):
        for number in numbers if ctx.total_step == 1 else ():
            signal.raise_signal(number)

    return send


def abandoned(make):
    reader, writer = make()
    os.close(reader)
    return os.fdopen(writer, "w")


def closed():
    (stream := io.TextIOWrapper(io.BytesIO())).close()
    return stream


@pytest.mark.parametrize(
    "make",
    [lambda: abandoned(os.pipe), lambda: abandoned(os.openpty), closed, lambda: None],
    ids=["pipe", "terminal", "closed", "absent"],
)
def test_no_print_ends_a_run_whose_output_has_gone(make):
    def talk(ctx):
        print("step", flush=True)
        print("complaint", file=sys.stderr, flush=True)

    stream = make()
    with contextlib.redirect_stdout(stream), contextlib.redirect_stderr(stream):
        train(config("max_env_step=12", "runtime.progress=true", "runtime.profile=true"), talk)
        assert sys.stdout is stream
    assert result()["env_step"] == 12
    if stream is not None:
        stream.close()  # This flushes, as Python does at exit.


def test_text_that_the_terminal_cannot_encode_is_escaped():
    stream = io.TextIOWrapper(io.BytesIO(), "ascii")
    with contextlib.redirect_stdout(stream), forgiving_output():
        print("5 µs")
    assert stream.buffer.getvalue() == b"5 \\xb5s\n"


def test_an_interrupt_saves_though_its_notice_cannot_be_written():
    stderr = os.dup(2)
    with abandoned(os.pipe) as pipe:
        os.dup2(pipe.fileno(), 2)
    try:
        with pytest.raises(KeyboardInterrupt):
            train(config(), sending(signal.SIGINT))
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
    assert (result()["stop_reason"], result()["env_step"]) == ("interrupted", 8)


@pytest.mark.parametrize(("names", "status"), [("HUP", 129), ("HUP HUP", 129), ("TERM HUP", 143), ("HUP TERM", 143)])
def test_a_hang_up_saves_and_is_never_a_second_signal(names, status):
    with handled_by(signal.SIGHUP, signal.SIG_DFL):
        with pytest.raises(SystemExit) as raised:
            train(config(), sending(*(signal.Signals[f"SIG{name}"] for name in names.split())))
        assert signal.getsignal(signal.SIGHUP) == signal.SIG_DFL
    assert (raised.value.code, result()["env_step"]) == (status, 8)


@pytest.mark.parametrize("handler", [signal.SIG_IGN, lambda *_: None], ids=["nohup", "own"])
def test_a_hang_up_that_the_program_ignores_or_handles_does_not_stop_it(handler):
    with handled_by(signal.SIGHUP, handler):
        assert run(sending(signal.SIGHUP), max_step=4).stop_reason == "max_step"


def test_an_interrupt_during_an_inner_task_saves_the_outer_one():
    def inner(ctx):
        with Task().start() as own:
            own.use(sending(signal.SIGINT)).run(3)

    with pytest.raises(KeyboardInterrupt):
        train(config(), inner)
    assert (result()["stop_reason"], result()["train_iter"]) == ("interrupted", 1)


def test_a_forked_child_ends_on_sigterm_however_soon_that_comes():
    def fork(ctx):
        child = multiprocessing.get_context("fork").Process(target=signal.pause)
        child.start()
        child.terminate()
        child.join(20)
        statuses.append(child.exitcode)
        child.kill()

    statuses = []
    assert run(fork, max_step=3).stop_reason == "max_step"
    assert statuses == [-signal.SIGTERM] * 3

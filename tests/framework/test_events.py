import threading

import pytest

from ding_like.framework import task


def test_on_once_and_off():
    def always(*args, **kwargs):
        heard.append((args, kwargs))

    heard, first, never = [], [], []
    with task.start():  # Leaving the block waits for the listeners.
        task.emit("a.1", "too early")
        task.on("a.1", always)
        task.once("a.1", lambda value, **_: first.append(value))
        task.on("a.2", never.append)
        task.on("b", never.append)
        task.on("b", always)
        task.emit("a.1", 1, key=2)
        task.emit("a.1", 3, only_local=True)
        task.emit("a.1", "elsewhere", only_remote=True)
        task.off("a.*")
        task.off("b", never.append)
        for event in ("a.1", "a.2", "b"):
            task.emit(event, event)
    assert heard == [((1,), {"key": 2}), ((3,), {}), (("b",), {})]
    assert (first, never) == ([1], [])


def test_emit_does_not_wait_for_listeners():
    released, seen = threading.Event(), []
    with task.start():
        task.on("event", lambda: seen.append(released.wait(10)))
        task.emit("event")
        released.set()
    assert seen == [True]


def test_a_listeners_error_surfaces_at_the_next_emit_or_at_the_end():
    done = threading.Event()
    with pytest.raises(KeyError), task.start():
        task.on("event", lambda: 1 / 0)
        task.on("event", done.set)
        task.emit("event")
        assert done.wait(10)
        with pytest.raises(ZeroDivisionError):
            task.emit("other")
        task.on("last", {}.pop)
        task.emit("last", "missing")


def test_wait_for_returns_the_arguments():
    def keep_emitting():
        while not done.wait(0.005):
            task.emit("event", 1, key=2)

    done, thread = threading.Event(), threading.Thread(target=keep_emitting)
    with task.start():
        thread.start()
        received = task.wait_for("event", timeout=10)
        done.set()
        thread.join()
    assert received == ((1,), {"key": 2})


def test_wait_for_times_out_as_events_are_not_stored():
    with task.start():
        task.emit("event")
        assert task.wait_for("event", timeout=0.01) is None
        with pytest.raises(TimeoutError, match="'event'"):
            task.wait_for("event", timeout=0.01, ignore_timeout_exception=False)

"""A step with side effects, or with reads that cannot be guarded, stays eager."""

import contextvars
import functools
import io
import itertools
import logging
import operator
import random
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.executor.guard.owners import Owner, Record, Slotted, assert_follows

COUNT, TABLE, LOG = 0, {}, []


@pytest.fixture(autouse=True)
def fresh_globals(monkeypatch):
    for name, value in {"COUNT": 0, "TABLE": {"steps": 0}, "LOG": []}.items():
        monkeypatch.setitem(globals(), name, value)


def count_in_a_global(_):
    global COUNT
    COUNT += 1


def counter():
    count = 0

    def advance():
        nonlocal count
        count += 1
        return count

    return advance


EFFECTS = {
    "changes COUNT": (count_in_a_global, lambda self: COUNT),
    "changes LOG": (lambda _: LOG.append(0), lambda self: len(LOG)),
    "changes TABLE": (lambda _: operator.setitem(TABLE, "steps", TABLE["steps"] + 1), lambda self: TABLE["steps"]),
    "changes Record.gain": (
        lambda self: setattr(self.record, "gain", self.record.gain + 1),
        lambda self: self.record.gain,
    ),
    "changes Slotted.gain": (
        lambda self: setattr(self.slots, "gain", self.slots.gain + 1),
        lambda self: self.slots.gain,
    ),
    "changes Owner.array": (lambda self: np.add(self.array, 1, out=self.array), lambda self: self.array.sum()),
    "changes count": (lambda self: self.advance(), lambda self: self.advance() - 1),
    "uses Owner.numbers, a count": (lambda self: next(self.numbers), lambda self: next(self.numbers)),
    "a StringIO": (lambda self: self.file.write("a"), lambda self: self.file.tell()),
    "calls print": (lambda self: print(end="a", file=self.file), lambda self: self.file.tell()),
    "writes to a log": (lambda self: self.logger.error(""), lambda self: self.file.tell()),
}


@pytest.mark.parametrize("reason", EFFECTS)
def test_a_side_effect_happens_once_at_each_call(reason, caplog):
    effect, count = EFFECTS[reason]
    owner = Owner(lambda self: [effect(self), 1][1])
    owner.record, owner.slots, owner.array, owner.advance = Record(0), Slotted(), np.zeros(1), counter()
    owner.numbers, owner.file, owner.logger, owner.slots.gain = itertools.count(), io.StringIO(), logging.Logger(""), 0
    owner.logger.addHandler(logging.StreamHandler(owner.file))
    assert [owner.traced() for _ in range(3)] == [[[1, 2]]] * 3
    assert count(owner) == 3
    (message,) = caplog.messages
    assert message.startswith("Running eagerly, because the model") and reason in message


VARIABLE = contextvars.ContextVar("gain", default=1)
UNGUARDED = {
    "calls time": lambda _: time.time() > 0,
    "calls open": lambda _: len(Path(__file__).read_bytes()),
    "calls stat": lambda _: Path(__file__).stat().st_size,
    "draws random": lambda _: random.random(),
    "draws random numbers": lambda _: np.random.default_rng().random(),
    "a ContextVar": lambda _: VARIABLE.get(),
    "name that cannot be followed": lambda self: functools.reduce(getattr, ["model", "training"], self),
    "a void": lambda self: float(self.row["gain"]),
    "too large to watch": lambda self: self.large[0],
}


@pytest.mark.parametrize("reason", UNGUARDED)
def test_a_read_that_cannot_be_guarded_stays_eager(reason, caplog):
    owner = Owner(UNGUARDED[reason])
    owner.large, owner.row = np.zeros(200_000), np.ones(1, [("gain", float)])[0]
    owner.traced(), owner.traced()
    (message,) = caplog.messages
    assert reason in message and not owner.is_traced()


def test_a_model_cannot_swallow_the_refusal():
    def read(_):
        try:
            return time.time() > 0
        except BaseException:
            return 0

    owner = Owner(read)
    assert owner.traced() == [[1, 2]] and not owner.is_traced()


def test_a_cache_that_the_first_call_fills_is_no_side_effect():
    class Lazy:
        @functools.cached_property
        def gain(self):
            return torch.full((2,), 2.0)

    owner = Owner(lambda self: self.lazy.gain)
    owner.lazy = Lazy()
    assert_follows(owner, lambda: owner.lazy.gain.add_(1))


def test_a_first_call_that_differs_from_the_next_is_kept():
    def read(self):
        if self.is_first:
            self.is_first = False
            self.level.fill_(3)
        return self.level

    owner = Owner(read)
    owner.is_first, owner.level = True, torch.ones(())
    assert [owner.traced(), owner.traced()] == [[[3, 6]]] * 2


def test_tracing_leaves_a_debugger_and_a_signal_alone():
    def handle(number, frame):
        LOG.append(number)

    def debugger(*_):
        return None

    owner = Owner(lambda _: len([each for each in range(3000) if each < 1]))
    earlier, tracer = signal.signal(signal.SIGVTALRM, handle), sys.gettrace()
    try:
        sys.settrace(debugger)
        signal.setitimer(signal.ITIMER_VIRTUAL, 1e-4, 1e-4)
        owner.traced()
        assert sys.gettrace() is debugger
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, earlier), sys.settrace(tracer)
    assert LOG and owner.is_traced()

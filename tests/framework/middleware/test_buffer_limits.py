"""Replay that does not fit: the collection into the buffer, the buffer into memory, or its file into the folder."""

from pathlib import Path

import pytest

from ding_like.data import DequeBuffer
from ding_like.data.buffer import memory
from ding_like.framework import middleware as stock
from ding_like.utils import ConfigError
from tests.framework.support import collecting, config, counters, policy_for, run


def pushing(cfg, buffer, *envs):
    return [*collecting(cfg, policy_for(cfg), counters(*envs)), stock.data_pusher(cfg, buffer)]


def test_a_collection_larger_than_the_buffer_keeps_the_newest_steps_of_each_env():
    buffer = DequeBuffer(4)
    run(*pushing(config("policy.collect.n_sample=8"), buffer, {"length": 9}, {"length": 9}))
    assert [int(item.data.episode_step) for item in buffer] == [2, 3, 2, 3]


def test_a_buffer_beyond_memory_is_refused_only_if_the_run_would_fill_it_that_far(monkeypatch):
    monkeypatch.setattr(memory, "machine_memory", lambda: 10**6)
    run(*pushing(config(), buffer := DequeBuffer(10**6)), stock.termination_checker(1000))
    assert len(buffer) == 4
    with pytest.raises(ConfigError, match=r"will hold 500,000 transitions.*replay_buffer_size"):
        run(*pushing(config(), DequeBuffer(10**6)), stock.termination_checker(500_000))


def test_a_saved_buffer_from_elsewhere_is_kept():
    (folder := Path("run/replaybuffer")).mkdir(parents=True)
    (folder / "data_latest.pt").write_text("theirs")
    cfg, buffer = config(), DequeBuffer(100)
    run(*pushing(cfg, buffer), stock.buffer_saver(cfg, buffer, 1, replace=True), max_step=3)
    assert sorted(file.read_bytes() == b"theirs" for file in folder.iterdir()) == [False, True]


def test_rows_that_grow_after_the_first_push_are_refused_at_the_next_doubling(monkeypatch):
    monkeypatch.setattr(memory, "machine_memory", lambda: 10**6)
    monkeypatch.setattr(DequeBuffer, "nbytes", property(lambda self: self.size * (10 if len(self) < 8 else 10**4)))
    with pytest.raises(ConfigError, match="will hold 1,000 transitions"):
        run(*pushing(config(), buffer := DequeBuffer(10**4)), stock.termination_checker(1000), max_step=9)
    assert len(buffer) == 8

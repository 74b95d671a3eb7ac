import functools

import pytest

from ding_like.data.buffer import memory
from ding_like.data.datasets import store
from ding_like.utils.machine import machine_memory

_measured_once = functools.cache(machine_memory)


@pytest.fixture(autouse=True)
def memory_is_measured_once(monkeypatch):
    """Property tests make thousands of buffers and datasets, and each would read the cgroup files."""
    for module in (memory, store):
        monkeypatch.setattr(module, "machine_memory", _measured_once)

import os

import psutil
import pytest

from ding_like.utils import machine

GB = 10**9


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """Lay out a machine of 64 cores and 100 GB, with these groups and files."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    memory = psutil.virtual_memory()._replace(total=100 * GB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)

    def lay_out(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return machine.usable_cores(), machine.machine_memory()

    return lay_out


def test_a_system_without_cgroups_has_all_its_cores_and_memory(cgroups):
    assert cgroups({}) == (64, 100 * GB)


def test_a_container_with_cgroup_v2(cgroups):
    assert cgroups({"membership": "0::/", "cpu.max": "max 100000", "memory.max": "max"}) == (64, 100 * GB)
    assert cgroups({"cpu.max": "250000 100000", "memory.max": 4 * GB}) == (3, 4 * GB)
    assert cgroups({"cpu.max": "10000 100000", "memory.max": 400 * GB}) == (1, 100 * GB)


def test_a_container_with_cgroup_v1_has_its_group_at_the_root(cgroups):
    groups = {
        "membership": "5:memory:/docker/ab12\n4:cpu,cpuacct:/docker/ab12\n3:cpuset:/",
        "cpu/cpu.cfs_period_us": 50,
    }
    unlimited = {"cpu/cpu.cfs_quota_us": -1, "memory/memory.limit_in_bytes": 2**63 - 4096}
    assert cgroups(groups | unlimited) == (64, 100 * GB)
    assert cgroups({"cpu/cpu.cfs_quota_us": 200, "memory/memory.limit_in_bytes": 2 * GB}) == (4, 2 * GB)


def test_a_scheduled_job_is_bound_by_the_tightest_group_above_it_and_by_no_other(cgroups):
    files = {
        "membership": "0::/jobs/7/step",
        "jobs/7/step/memory.max": "max",
        "jobs/7/step/cpu.max": "800 100",
        "jobs/7/memory.max": 8 * GB,
        "jobs/cpu.max": "1600 100",
        "jobs/memory.max": 50 * GB,
        "jobs/8/memory.max": GB,
    }
    assert cgroups(files) == (8, 8 * GB)


@pytest.mark.skipif(not psutil.LINUX, reason="Only Linux enforces this limit")
def test_a_limit_on_the_address_space_counts(cgroups, monkeypatch):
    monkeypatch.setattr(psutil.Process, "rlimit", lambda self, kind: {psutil.RLIMIT_AS: (3 * GB, -1)}[kind])
    assert cgroups({}) == (64, 3 * GB)

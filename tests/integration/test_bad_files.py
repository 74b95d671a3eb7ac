"""Files that claim too much, and a reader of HDF5 that survives its library."""

import os
import signal
import sys
import time
import zipfile
from contextlib import ExitStack
from pathlib import Path

import bad_file_cases
import bad_files
import h5py
import numpy as np
import psutil
import pytest

import ding_like
from ding_like.config.schema.data import ColumnsConfig
from ding_like.data import load_dataset
from ding_like.data.datasets import hdf5, isolation
from ding_like.data.datasets.headers import map_headers
from ding_like.data.datasets.source import Source
from ding_like.utils.errors import CheckpointError, DataError
from tests.data.datasets import support

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="HDF5 is read in a child process only on Linux.")


@pytest.mark.slow
@pytest.mark.parametrize("name", bad_file_cases.CASES)
def test_a_costly_file_is_answered_in_time(name):
    reading = bad_files.read_case(name)
    # A fork starts with this process's memory, which depends on the tests before.
    assert reading.answer.startswith("refused") and reading.seconds < 5
    assert reading.peak_bytes - psutil.Process().memory_info().rss < 700e6


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("HDF5 unfilled chunks", "'observations' claims the shape (20000000, 16)"),
        ("HDF5 unfilled array", "'observations' claims the shape (20000000, 16)"),
        ("Parquet huge row count", "'obs' claims the shape (1000000000000,)"),
    ],
)
def test_a_dataset_that_claims_too_much_is_refused(name, words):
    assert words in support.refusal(bad_file_cases.CASES[name]())


@pytest.mark.parametrize("name", ["Parquet long lists", "Minari long lists"])
def test_the_entries_of_parquets_lists_count_as_claims(name, monkeypatch):
    monkeypatch.setattr(bad_file_cases, "LIST_ENTRIES", 200_000)
    monkeypatch.setattr("ding_like.data.datasets.arrays._ALWAYS_ALLOWED", 0)
    monkeypatch.setattr("ding_like.data.datasets.arrays.MOST_EXPANSION", 10)
    assert "claims the shape (2000000,)" in support.refusal(bad_file_cases.CASES[name]())


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("huge storage", "is damaged"),
        ("shared lists", "claims more values than the file holds"),
        ("expanded tensor", r"claims the shape \(2000000000,\)"),
    ],
)
def test_a_checkpoint_that_claims_too_much_is_refused(name, words):
    with pytest.raises(CheckpointError, match=words):
        ding_like.load_policy(bad_file_cases.CASES[f"Checkpoint {name}"]())


def test_an_npz_header_is_read_only_so_far_and_only_numpys_compression_is_unpacked():
    assert "expected 1048576 bytes got 16372" in support.refusal(bad_file_cases.npz_with_a_long_header(1))
    with zipfile.ZipFile("other.npz", "w", zipfile.ZIP_BZIP2) as archive:
        for name in ("obs", "actions", "episode_starts"):
            archive.writestr(f"{name}.npy", b"")
    assert "np.savez_compressed" in support.refusal("other.npz")


def test_a_wide_header_takes_time_in_proportion_to_its_width():
    headers, start = [*(f"obs_{index}" for index in range(30_000)), "action"], time.process_time()
    assert len(map_headers(headers, ColumnsConfig())["obs"]) == 30_000
    assert time.process_time() - start < 2  # Searching a list for each number takes several times as long.


def test_a_csv_has_a_limit_on_its_columns_and_on_the_cells_that_are_tried_as_its_header(monkeypatch):
    assert "has 32,769 columns" in support.refusal(bad_file_cases.wide_csv(32_768))
    log = support.text_file("a title,of,four,cells\nobs,action\n1,0.5\n2,0.5\n")
    monkeypatch.setattr("ding_like.data.datasets.tables._MOST_HEADER_CELLS", 3)
    assert "No column is recognised" in support.refusal(log)


def test_flags_that_were_never_written_still_read_as_zeros():
    rows = 100_000
    with h5py.File(support.hdf5(observations=np.ones((rows, 1), "f4"), actions=np.ones((rows, 1), "f4")), "a") as file:
        file.create_dataset("terminals", (rows,), "f4")
    assert len(load_dataset("data.hdf5")) == rows - 1


def test_a_file_on_which_libhdf5_loops_is_refused(monkeypatch):
    monkeypatch.setattr(isolation, "_LEAST_SECONDS", 0.2)
    assert "damaged" in support.refusal(bad_file_cases.hdf5_with_a_damaged_heap())


@pytest.mark.parametrize(
    ("mishap", "words"),
    [
        (os.abort, "the HDF5 library crashed"),
        (lambda: os.kill(os.getpid(), signal.SIGSEGV), "the HDF5 library crashed"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "was killed"),
        (lambda: any(iter(int, 1)), "the HDF5 library did not finish"),
        (lambda: np.ones(2 << 30, np.uint8), "MemoryError"),
    ],
    ids=["abort", "segfault", "killed", "loop", "memory"],
)
def test_whatever_befalls_the_reader_is_a_named_error_and_leaves_no_process(mishap, words, monkeypatch):
    support.write_d4rl(support.episodes_of(), "data")
    children = psutil.Process().children()
    monkeypatch.setattr(isolation, "_LEAST_SECONDS", 0.2)
    monkeypatch.setattr(hdf5, "flat_chunks", lambda arrays: (mishap() for _ in arrays))
    assert words in support.refusal("data")
    assert psutil.Process().children() == children


def test_no_fork_is_a_named_error(monkeypatch):
    def fork():
        raise BlockingIOError(11, "Resource temporarily unavailable")

    monkeypatch.setattr(os, "fork", fork)
    with ExitStack() as files, pytest.raises(DataError, match="Cannot start the process"):
        isolation.isolated(lambda _: Source("d4rl", ()), 0, files)


def test_the_trial_fails_a_crash_a_foreign_error_and_a_slow_answer(monkeypatch):
    Path("file.x").touch()
    for reader, answer in ((lambda _: os.kill(os.getpid(), signal.SIGKILL), "died of SIGKILL"), (int, "raised Value")):
        monkeypatch.setitem(bad_files.READERS, ".x", reader)
        reading = bad_files.read("file.x")
        assert reading.answer.startswith(answer) and not reading.passes
    assert [bad_files.Reading("read", seconds, 0).passes for seconds in (4.9, 5.1)] == [True, False]

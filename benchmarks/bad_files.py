"""Readers on bad files: `python benchmarks/bad_files.py [EXAMPLES] [WORD...]`, where the words pick the cases.

Hypothesis damages a sound file of each format EXAMPLES times, and `bad_file_cases.py` makes the costly ones. Every
file is read in a forked process, and must give a result or a named error within 5 s of CPU time and 1 GB.

The costly files are YAML alias bombs, deeply nested configs, datasets and checkpoints that declare huge arrays, very
wide CSV files, and an HDF5 file on which libhdf5 never returns. Memory is the process's peak, of which about 210 MB are
imported libraries. It needs Linux and the `test` and `offline` extras, and exits with status 1 if a file fails.
"""

import contextlib
import logging
import os
import resource
import signal
import sys
import tempfile
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import pyarrow.compute
import pyarrow.csv  # noqa: F401 (so that no child pays for the import)
from bad_file_cases import CASES, checkpoint, text
from harness import HERE, print_machine, print_table
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from ding_like.config import load_config
from ding_like.data import load_dataset, offline_data_save_type
from ding_like.data.datasets.writers import write_minari
from ding_like.recipes.trained.loading import load_policy
from ding_like.utils.errors import DingError

sys.path.append(str(HERE.parent))
from tests.data.datasets import support

MOST_SECONDS, MOST_BYTES = 5, 10**9
READERS: dict[str, Callable[[str], Any]] = dict.fromkeys((".yaml", ".json", ".toml"), load_config)
READERS[".tar"] = load_policy


@dataclass
class Reading:
    answer: str
    seconds: float
    peak_bytes: int
    """Of the whole process, with the libraries that it has loaded."""

    @property
    def passes(self) -> bool:
        is_clean = self.answer.startswith(("read", "refused"))
        return is_clean and self.seconds <= MOST_SECONDS and self.peak_bytes <= MOST_BYTES


def _answer(path: str) -> str:
    # Well beyond the targets, and only to spare the machine.
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS + 2,) * 2)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 6 * MOST_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    logging.disable()
    warnings.simplefilter("ignore")
    try:
        READERS.get(Path(path).suffix, load_dataset)(path)
    except DingError as error:
        return f"refused: {error}"
    except Exception as error:
        return f"raised {type(error).__name__}: {error}"
    return "read"


def in_child(work: Callable[[], str]) -> Reading:
    reading, writing = os.pipe()
    if not (pid := os.fork()):
        try:
            os.write(writing, work()[:1000].encode(errors="replace"))
        finally:
            os._exit(0)
    os.close(writing)
    _, status, usage = os.wait4(pid, 0)
    with os.fdopen(reading) as pipe:
        answer = f"died of {signal.Signals(os.WTERMSIG(status)).name}" if os.WIFSIGNALED(status) else pipe.read()
    return Reading(answer, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)


def read(path: str) -> Reading:
    return in_child(partial(_answer, path))


def read_case(name: str) -> Reading:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        path = in_child(CASES[name]).answer  # Made apart, as a child starts with its parent's memory.
        if not (path and Path(path).exists()):
            raise RuntimeError(f"The file of the case '{name}' could not be written. Call CASES[name]() to see why.")
        return read(path)


def _dataset(write: Callable[[Any, str], None]) -> str:
    write(support.episodes_of(), "data")
    return "data"


def _own_hdf5() -> str:
    return str(offline_data_save_type(support.columns_of(support.episodes_of()), "data.hdf5"))


def _minari() -> str:
    return str(write_minari(support.columns_of(support.episodes_of()), "set") / "data" / "main_data.hdf5")


SOUND: dict[str, Callable[[], str]] = {
    "YAML": partial(text, "c.yaml", "seed: &n 3\npolicy:\n  type: dqn\n  nstep: *n\n  learn: {learning_rate: 1e-3}\n"),
    "JSON": partial(text, "c.json", '{"seed": 3, "policy": {"type": "dqn", "learn": {"learning_rate": 1e-3}}}'),
    "TOML": partial(text, "c.toml", 'seed = 3\n[policy]\ntype = "dqn"\nlearn.learning_rate = 1e-3\n'),
    "HDF5 of D4RL": partial(_dataset, support.write_d4rl),
    "HDF5 of d3rlpy": partial(_dataset, support.write_d3rlpy_2),
    "HDF5 of ding_like": _own_hdf5,
    "HDF5 of Minari": _minari,
    "npz": partial(_dataset, support.write_imitation),
    "CSV": partial(_dataset, support.write_csv),
    "Parquet": partial(_dataset, support.write_parquet),
    "Checkpoint": checkpoint,
}
_PATCHES = st.binary(min_size=1, max_size=4) | st.sampled_from([bytes(8), b"\xff" * 8, b"\xff\xff\xff\x7f", b"[{&*"])


def read_damaged(name: str, examples: int) -> list[Reading]:
    """Overwrite a file in up to four places, and sometimes cut it off."""
    readings = []
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        path = SOUND[name]()
        sound = Path(path).read_bytes()
        if (answer := read(path).answer) != "read":
            raise RuntimeError(f"The sound {name} file does not open: {answer}")
        # HDF5 files are mostly unused space, so the places are those beside a byte that is set.
        places = st.sampled_from([at for at in range(len(sound)) if any(sound[max(at - 3, 0) : at + 2])])

        @settings(
            max_examples=examples,
            derandomize=True,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(st.lists(st.tuples(places, _PATCHES), min_size=1, max_size=4), st.integers(0, 7), places)
        def attempt(patches: list[tuple[int, bytes]], die: int, end: int) -> None:
            data = bytearray(sound)
            for at, patch in patches:
                data[at : at + len(patch)] = patch
            Path(path).write_bytes(data[:end] if die == 7 else data)
            readings.append(reading := read(path))
            if not reading.passes:
                print(f"{name} with {patches}{f', cut at {end}' * (die == 7)}: {reading}", file=sys.stderr)

        attempt()
    return readings


def _cost(readings: Sequence[Reading]) -> list[str]:
    seconds, peak = max(each.seconds for each in readings), max(each.peak_bytes for each in readings)
    return [f"{seconds:.2f}", f"{peak / 1e6:,.0f}", "yes" if all(each.passes for each in readings) else "NO"]


def main(examples: int, words: Sequence[str]) -> None:
    def chosen(names: Sequence[str]) -> list[str]:
        return [name for name in names if not words or any(word.lower() in name.lower() for word in words)]

    load_config("dqn")  # Its imports and schemas, which every child would otherwise pay for.
    cases = {name: read_case(name) for name in chosen(list(CASES))}
    print_table(
        ["File", "CPU, s", "Peak, MB", "Passes", "Answer"],
        ([name, *_cost([each]), ascii(each.answer)[1:-1][:130]] for name, each in cases.items()),
    )
    damaged = {name: read_damaged(name, examples) for name in chosen(list(SOUND)) if examples}
    print_table(
        ["Damaged", "Files", "Refused", "Stopped libhdf5", "Most CPU, s", "Peak, MB", "All pass"],
        (
            [
                name,
                len(found),
                *(sum(word in each.answer for each in found) for word in ("refused: ", "the HDF5 library")),
                *_cost(found),
            ]
            for name, found in damaged.items()
        ),
    )
    readings = [*cases.values(), *(each for found in damaged.values() for each in found)]
    if not readings:
        raise SystemExit(f"No case has one of the words {', '.join(words)}. Try YAML, HDF5 or Checkpoint.")
    if failed := sum(not each.passes for each in readings):
        raise SystemExit(f"{failed} of {len(readings)} files missed the target.")


if __name__ == "__main__":
    print_machine()
    main(int(sys.argv[1]) if sys.argv[1:] else 200, sys.argv[2:])

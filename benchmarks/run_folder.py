"""Faults of a run's folder: `python benchmarks/run_folder.py [full_disk] [damage] [two_processes]`.

The full disk is a small tmpfs in a mount namespace of the trial's own, which needs `unshare`. Where that is not
allowed, a limit on the size of files stands in for it, and the output says so.

- `full_disk`: the error must be one line that names the file. Given room, the run must resume to identical weights.
- `damage`: the newer snapshot is truncated 200 times, and has one bit flipped 400 times, half of them outside the
  checksummed data. It must fall back to the older snapshot, or open unchanged if the bit was padding or unused. With
  both snapshots damaged, the error must name both.
- `two_processes`: a second `train` or `resume` in the folder must fail, and leave the first run's result unchanged.

It needs Linux and the `test` and `offline` extras, and exits with status 1 if a trial fails.
"""

import logging
import random
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from trials import DING_LIKE, PLAIN, ding_like, exact_values, outcome_of, require, require_same_run, succeed

from ding_like.framework.snapshot import read_snapshot, snapshot_files
from ding_like.utils.storage import pack

TRAIN = ("train", "cartpole_dqn", *PLAIN, "env.n_evaluator_episode=0", "runtime.snapshot_seconds=0")
TRAIN += ("policy.model.encoder_hidden_size_list=[8]", "policy.collect.n_sample=200", "max_env_step=4000")
TRAIN += ("policy.learn.update_per_collect=2", "policy.random_collect_size=200")
_MOUNT = 'mount -t tmpfs -o size="$1" none "$2"'
_ON_TMPFS = _MOUNT + ' || exit; disk=$2 copy=$3; shift 3; "$@"; code=$?; cp -a "$disk/run" "$copy"; exit $code'
_UNSHARE = ("unshare", "--map-root-user", "--mount", "sh", "-c")


def can_mount(folder: Path) -> bool:
    with suppress(FileNotFoundError):
        return not subprocess.run([*_UNSHARE, _MOUNT, "sh", "4096", folder], capture_output=True).returncode
    return False


def train_until_full(folder: Path, run: Path, snapshot_bytes: int) -> tuple[str, subprocess.CompletedProcess[str]]:
    """Train with room for the early snapshots but not for the last, and leave what was written in `run`."""
    (disk := folder / "disk").mkdir(exist_ok=True)
    if can_mount(disk):
        command = [*_UNSHARE, _ON_TMPFS, "sh", 2 * snapshot_bytes, disk, run, *DING_LIKE, *TRAIN]
        return "a full tmpfs", subprocess.run(
            [*map(str, command), f"exp_name={disk / 'run'}"], capture_output=True, text=True
        )
    return "a limit on the size of files", subprocess.run(
        [*DING_LIKE, *TRAIN, f"exp_name={run}"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2 * snapshot_bytes // 3,) * 2),
    )


def require_one_line(done: subprocess.CompletedProcess[str], *words: str) -> str:
    said = done.stderr.strip()
    is_clear = done.returncode == 1 and "\n" not in said and all(word in said for word in words)
    require(is_clear, f"Expected status 1 and one line with {words}, but got {done.returncode} and:\n{said}")
    return said


def full_disk(folder: Path, unbroken: Path) -> None:
    run = folder / "full"
    way, done = train_until_full(folder, run, snapshot_files(unbroken)[-1].stat().st_size)
    said = require_one_line(done, "Cannot write", "snapshot", "No space left" if "tmpfs" in way else "too large")
    path, content = read_snapshot(run)
    require(path == snapshot_files(run)[-1] and content["total_step"], "The previous snapshot does not open.")
    require(not succeed("resume", run), "The resume had something to warn of.")
    require_same_run(outcome_of(unbroken), run)
    print(f"On {way}: {said}\nIt resumed from iteration {content['total_step']}, to the bits of an unbroken run.\n")


def unguarded_bytes(path: Path) -> list[int]:
    """Return the positions that lie outside the records, and so under no checksum."""
    data, guarded = path.read_bytes(), set[int]()
    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            lengths = data[entry.header_offset + 26 : entry.header_offset + 30]
            start = entry.header_offset + 30 + sum(int.from_bytes(lengths[at : at + 2], "little") for at in (0, 2))
            guarded.update(range(start, start + entry.file_size))
    return [at for at in range(len(data)) if at not in guarded]


def flipped(data: bytes, at: int, bit: int) -> bytes:
    return data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :]


def open_each(run: Path, versions: Iterable[bytes]) -> Counter[str]:
    """Put each in place of the newest snapshot. What opens must be it unchanged, or else the one before."""
    newest, counts = snapshot_files(run)[-1], Counter[str]()
    sound = newest.read_bytes()
    expected = dict(exact_values(pack(read_snapshot(run)[1])))
    logging.disable()
    try:
        for data in versions:
            newest.write_bytes(data)
            path, content = read_snapshot(run)
            is_sound = path != newest or dict(exact_values(pack(content))) == expected
            require(is_sound, "A damaged snapshot opened, with other content.")
            counts["opened unchanged" if path == newest else "fell back"] += 1
            del content  # It maps the file that is about to be rewritten.
    finally:
        logging.disable(logging.NOTSET)
        newest.write_bytes(sound)
    return counts


def damage(folder: Path, unbroken: Path, count: int = 200) -> None:
    run, rng = Path(shutil.copytree(unbroken, folder / "damaged")), random.Random(0)
    older, newest = snapshot_files(run)
    data, unguarded = newest.read_bytes(), unguarded_bytes(newest)
    for name, versions in {
        "Cut off": (data[: rng.randrange(len(data))] for _ in range(count)),
        "A bit flipped anywhere": (flipped(data, rng.randrange(len(data)), rng.randrange(8)) for _ in range(count)),
        "A bit flipped in the index": (flipped(data, rng.choice(unguarded), rng.randrange(8)) for _ in range(count)),
    }.items():
        print(f"{name}: {dict(open_each(run, versions))}")
    newest.write_bytes(flipped(data, min(set(range(len(data))) - set(unguarded)), 0))
    said = succeed("resume", run).strip()
    require("is damaged" in said and "Resuming from the snapshot before" in said, f"The warning is unclear: {said}")
    require_same_run(outcome_of(unbroken), run)
    for path in (older, snapshot_files(run)[-1]):
        path.write_bytes(data[:-1])
    refusal = require_one_line(ding_like("resume", run), "Cannot resume", "damaged")
    print(f"With the newer damaged: {said}\nWith both damaged: {refusal}\n")


def two_processes(folder: Path, unbroken: Path) -> None:
    run = folder / "shared"
    first = subprocess.Popen([*DING_LIKE, *TRAIN, f"exp_name={run}"], stdout=subprocess.DEVNULL)
    try:
        while not snapshot_files(run):
            require(first.poll() is None, "The first process ended before its first snapshot.")
            time.sleep(0.001)
        first.send_signal(signal.SIGSTOP)  # So that it cannot end before the others have tried.
        print("A second resume:", require_one_line(ding_like("resume", run), "Another process is running"))
        print("A second train:", require_one_line(ding_like(*TRAIN, f"exp_name={run}"), "already holds a run"))
        first.send_signal(signal.SIGCONT)
        require(first.wait() == 0, "The first process failed.")
    finally:
        first.kill()
    require_same_run(outcome_of(unbroken), run)

    run = folder / "raced"
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    pair = [subprocess.Popen([*DING_LIKE, *TRAIN, f"exp_name={run}"], **options) for _ in range(2)]
    said = "".join(each.communicate()[1] for each in pair).strip()
    require(sorted(each.returncode for each in pair) == [0, 1], f"Of two started at once, one must be refused: {said}")
    require_same_run(outcome_of(unbroken), run)
    print(f"Two started at once: {said}\nEach time the first ended with the bits of an unbroken run.\n")


TRIALS = {trial.__name__: trial for trial in (full_disk, damage, two_processes)}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - TRIALS.keys():
        raise SystemExit(f"There is no trial {', '.join(unknown)}. Choose from: {', '.join(TRIALS)}.")
    with tempfile.TemporaryDirectory() as temporary:
        succeed(*TRAIN, f"exp_name={temporary}/unbroken")
        for chosen in sys.argv[1:] or TRIALS:
            TRIALS[chosen](Path(temporary), Path(temporary, "unbroken"))

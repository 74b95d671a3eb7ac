"""What the reliability trials share: small runs through the command line, and comparing two runs bit for bit.

The trials run on the eager executor. `tests/integration/` has short forms of them.
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event

from ding_like.framework.snapshot import read_snapshot
from ding_like.policy.checkpoint import read_checkpoint
from ding_like.utils.storage import pack

DING_LIKE = (sys.executable, "-P", "-m", "ding_like")
PLAIN = ("runtime.executor=eager", "runtime.threads=1", "runtime.progress=false")


class TrialFailed(SystemExit):
    """Ends a trial's command with its message and status 1."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise TrialFailed(message)


def ding_like(*arguments: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run([*DING_LIKE, *map(str, arguments)], capture_output=True, text=True)


def succeed(*arguments: object) -> str:
    """Run a command, and return its warnings."""
    done = ding_like(*arguments)
    require(done.returncode == 0, f"ding-like {' '.join(map(str, arguments))} failed:\n{done.stderr}")
    return done.stderr


def exact_values(value: Any, where: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each leaf of packed state, in a form that is equal only if its bits are."""
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from exact_values(item, f"{where}/{key}")
    elif isinstance(value, torch.Tensor):
        yield where, (value.dtype, value.shape, value.numpy().tobytes())
    else:
        yield where, repr(value)


def outcome_of(run: Path) -> dict[str, Any]:
    """Return by name all that a finished run leaves, but for clock times and the names of TensorBoard's files."""
    files = {f"ckpt/{path.name}": read_checkpoint(path) for path in run.glob("ckpt/*.pth.tar")}
    files["snapshot"] = read_snapshot(run)[1] | {"logs": None}
    rows = [json.loads(line) | {"time": None} for line in (run / "metrics.jsonl").read_text().splitlines()]
    records = (record for path in sorted(run.glob("events.*")) for record in RawEventFileLoader(str(path)).Load())
    events = [(each.step, each.summary.SerializeToString()) for each in map(Event.FromString, records)]
    return dict(exact_values(pack(files))) | {
        "metrics.jsonl": rows,
        "TensorBoard": [event for event in events if event[1]],
        "result.json": (run / "result.json").read_text(),
        "half-written files": [path.name for path in run.rglob("*.partial")],
    }


def require_same_run(expected: dict[str, Any], run: Path) -> None:
    found = outcome_of(run)
    differing = sorted(name for name in expected.keys() | found.keys() if expected.get(name) != found.get(name))
    require(not differing, f"{run} differs from the unbroken run in {', '.join(differing[:10])}")

"""What the timing commands share: pinned child processes, the peers' venvs, and the figures' format."""

import compileall
import functools
import itertools
import json
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
_USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
VENVS = Path(os.environ.get("DING_LIKE_BENCH_VENVS") or _USER_CACHE / "ding_like_peers").absolute()
_PINNED = {line.partition("==")[0]: line for line in (HERE.parent / "constraints.txt").read_text().split()}
_TORCH = _PINNED["torch"]
PEERS = {
    # The arguments of each `pip install`, in order.
    "sb3": (_TORCH, "stable-baselines3==2.9.2"),
    "sbx": (_TORCH, "sbx-rl==0.28.0"),
    "di_engine": (_TORCH, "DI-engine==0.5.3"),
    "rejax": ("rejax==0.1.3", "--no-deps gymnax==0.0.9"),  # Rejax fails with the newer gymnax that pip would choose.
    "rltools": (f"rltools==2.2.1 mkl mkl-include {_PINNED['gymnasium']}",),
    "d3rlpy": (_TORCH, "d3rlpy==2.8.1"),
    "trl": (_TORCH, "trl==1.20.0"),
    "rllib": (_TORCH, "ray[rllib]==2.61.0"),
}
_RUNNERS = {"sb3": ("baselines.py", "sb3"), "sbx": ("baselines.py", "sbx"), "di_engine": ("di_engine.py",)}
WARM_SHARE = 0.2
"""The first part of a run, which steady speed leaves out."""


@dataclass
class Run:
    seconds: float
    """The whole process, from its start to its exit."""
    peak_megabytes: float
    facts: dict[str, Any] = field(default_factory=dict)


def peer_python(peer: str) -> str:
    """Return the Python of a peer's own venv, installing it from PyPI at first use."""
    folder = VENVS / peer
    python, marker = str(folder / "bin" / "python"), folder / "installed.txt"
    if not marker.exists() or marker.read_text().splitlines() != list(PEERS[peer]):
        print(f"Installing {peer} into {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        for arguments in PEERS[peer]:
            subprocess.run([python, "-m", "pip", "install", "--quiet", *arguments.split()], check=True)
        marker.write_text("\n".join(PEERS[peer]))
    return python


@functools.cache
def write_bytecode(checkout: Path) -> None:
    """pip does this for the peers. With PYTHONDONTWRITEBYTECODE set, each run of a checkout would do it again."""
    for package in ("ding_like", "dizoo"):
        compileall.compile_dir(checkout / package, quiet=1)


def timed(
    command: Sequence[str], folder: str, cores: int = 1, variables: Mapping[str, str] | None = None, status: int = 0
) -> Run:
    """Run a command on its own `cores` cores. A last line of JSON in its output becomes the run's facts."""
    allowed = sorted(os.sched_getaffinity(0))[-cores:]
    environment = os.environ | {"OMP_NUM_THREADS": str(cores), "MKL_NUM_THREADS": str(cores)} | dict(variables or {})
    out, err = Path(folder, "stdout"), Path(folder, "stderr")
    with out.open("w") as stdout, err.open("w") as stderr:
        start = time.perf_counter()
        child = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdout=stdout,
            stderr=stderr,
            preexec_fn=lambda: os.sched_setaffinity(0, allowed),
        )
        _, ending, usage = os.wait4(child.pid, 0)
        seconds, child.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(ending)
    if child.returncode != status or re.search("Running .*eagerly", err.read_text()):
        raise SystemExit(f"{' '.join(command)} did not run as asked:\n{err.read_text()}")
    last = out.read_text().rstrip().rpartition("\n")[2]
    return Run(seconds, usage.ru_maxrss / 1024, json.loads(last) if last.startswith("{") else {})


def run_peer(peer: str, *arguments: object, cache: Path | None = None) -> Run:
    """Run a peer's runner. JAX and RLtools keep their compiled code in `cache`, or else beside their venvs."""
    script, *first = _RUNNERS.get(peer, (f"{peer}_runner.py",))
    command = [peer_python(peer), *map(str, [HERE / "runners" / script, *first, *arguments])]
    (cache := cache or VENVS / peer / "cache").mkdir(parents=True, exist_ok=True)
    variables = {"JAX_COMPILATION_CACHE_DIR": str(cache), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    variables |= {"JAX_PLATFORMS": "cpu", "ENABLE_ORBAX_PROMETHEUS_TELEMETRY": "false"}
    variables |= {"TMPDIR": str(cache)} if peer == "rltools" else {}
    with tempfile.TemporaryDirectory() as folder:
        return timed(command, folder, variables=variables)


COMMAND_LINE, AGENT = ("-m", "ding_like"), (str(HERE / "runners" / "agent_runner.py"),)


def run_command(
    arguments: Sequence[str],
    folder: str,
    cores: int = 1,
    cache: Path | None = None,
    checkout: Path = HERE.parent,
    status: int = 0,
    program: Sequence[str] = COMMAND_LINE,
) -> Run:
    """Time `ding-like` as `checkout` has it."""
    write_bytecode(checkout)
    variables = {"PYTHONPATH": os.pathsep.join([str(checkout), str(HERE / "runners")])}  # For own_network.py.
    variables |= {"DING_LIKE_CACHE": str(cache)} if cache else {}
    return timed([sys.executable, *program, *arguments], folder, cores, variables, status)


def run_ours(
    config: str,
    *overrides: str,
    cores: int = 1,
    cache: Path | None = None,
    checkout: Path = HERE.parent,
    program: Sequence[str] = COMMAND_LINE,
) -> Run:
    """Train through the command line, and read the speed from the run's own logs. `cache` replaces the user's."""
    with tempfile.TemporaryDirectory() as folder:
        run = run_command(["train", config, "exp_name=run", *overrides], folder, cores, cache, checkout, 0, program)
        logs = Path(folder, "run")
        # Row by row: a child inherits this process's peak memory as its own.
        updates, returns = [], []
        with (logs / "metrics.jsonl").open() as lines:
            for row in map(json.loads, lines):
                if row["kind"] == "train":
                    updates.append((row["env_step"], row["time"]))
                elif row["kind"] == "episode":
                    returns.append(row["episode_return"])
        run.facts = json.loads((logs / "result.json").read_text())
        if (logs / "profile.json").exists():
            run.facts["profile"] = json.loads((logs / "profile.json").read_text())
    warm = max(int(WARM_SHARE * len(updates)), len(updates) > 2)  # A step may still be compiled after the first row.
    (first_step, first_time), (last_step, last_time) = updates[warm], updates[-1]
    run.facts["speed"] = (last_step - first_step) / max(last_time - first_time, 1e-3)
    run.facts["training_seconds"] = last_time - updates[0][1]
    run.facts["return"] = statistics.fmean(returns[-5:] if config in ("bench_w3", "bench_w4") else returns[-100:])
    return run


def median_of(runs: Iterable[Run], fact: str | None = None) -> float:
    """Return the median of a fact, or else of the whole process's seconds."""
    return statistics.median(run.facts[fact] if fact else run.seconds for run in runs)


def spread(values: Iterable[float], digits: int = 0) -> str:
    """Return the median, with the lowest and highest value."""
    values = sorted(values)
    return f"{statistics.median(values):,.{digits}f} ({values[0]:,.{digits}f} to {values[-1]:,.{digits}f})"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print Markdown. If `rows` is a generator, each shows as soon as it is measured."""
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print(flush=True)


def print_machine() -> None:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    cpu = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    print(f"{cpu.get('model name')} (family {cpu.get('cpu family')}), Python {platform.python_version()}\n", flush=True)

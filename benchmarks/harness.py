"""What the timing commands share: pinned child processes, the peers' venvs, and the figures' format."""

import json
import os
import platform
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
VENVS = Path(os.environ.get("DING_LIKE_BENCH_VENVS") or HERE.parent / "build" / "peers")
PEERS = {"sb3": "stable-baselines3==2.9.2", "sbx": "sbx-rl==0.28.0", "di_engine": "DI-engine==0.5.3"}
PEERS |= {"d3rlpy": "d3rlpy==2.8.1", "trl": "trl==1.20.0", "rllib": "ray[rllib]==2.61.0"}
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
    python, marker = str(folder / "bin" / "python"), folder / PEERS[peer]
    if not marker.exists():
        print(f"Installing {PEERS[peer]} into {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        torch = next(
            line for line in (HERE.parent / "constraints.txt").read_text().split() if line.startswith("torch==")
        )
        for requirement in (torch, PEERS[peer]):
            subprocess.run([python, "-m", "pip", "install", "--quiet", requirement], check=True)
        marker.touch()
    return python


def timed(command: Sequence[str], folder: str, cores: int = 1, variables: Mapping[str, str] | None = None) -> Run:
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
        _, status, usage = os.wait4(child.pid, 0)
        seconds, child.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
    if child.returncode or "Running eagerly" in err.read_text():
        raise SystemExit(f"{' '.join(command)} did not run as asked:\n{err.read_text()}")
    last = out.read_text().rstrip().rpartition("\n")[2]
    return Run(seconds, usage.ru_maxrss / 1024, json.loads(last) if last.startswith("{") else {})


def run_peer(peer: str, *arguments: object, cold: bool = False) -> Run:
    runner = [HERE / "runners" / "di_engine.py"] if peer == "di_engine" else [HERE / "runners" / "baselines.py", peer]
    with tempfile.TemporaryDirectory() as folder:
        cache = Path(folder if cold else VENVS, "jax")  # JAX keeps its compiled code between runs too.
        variables = {"JAX_COMPILATION_CACHE_DIR": str(cache), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
        return timed([peer_python(peer), *map(str, [*runner, *arguments])], folder, variables=variables)


def run_ours(config: str, *overrides: str, cores: int = 1, cold: bool = False) -> Run:
    """Train through the command line, and read the speed from the run's own logs."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "ding_like", "train", config, "exp_name=run", *overrides]
        run = timed(command, folder, cores, {"DING_LIKE_CACHE": str(Path(folder, "cache"))} if cold else None)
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
    (first_step, first_time), (last_step, last_time) = updates[int(WARM_SHARE * len(updates))], updates[-1]
    run.facts["speed"] = (last_step - first_step) / max(last_time - first_time, 1e-3)
    run.facts["training_seconds"] = last_time - updates[0][1]
    run.facts["return"] = statistics.fmean(returns[-5:] if config == "bench_w3" else returns[-100:])
    return run


def spread(values: Iterable[float], digits: int = 0) -> str:
    """Return the median, with the lowest and highest value."""
    values = sorted(values)
    return f"{statistics.median(values):,.{digits}f} ({values[0]:,.{digits}f} to {values[-1]:,.{digits}f})"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print(flush=True)


def print_machine() -> None:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    cpu = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    print(f"{cpu.get('model name')} (family {cpu.get('cpu family')}), Python {platform.python_version()}\n", flush=True)

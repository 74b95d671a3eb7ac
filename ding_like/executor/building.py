"""Filling the cache: compilers run side by side in child processes, which keeps Inductor out of the run's own."""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import filelock
import torch

from ding_like.executor import cache
from ding_like.executor.recorder import NotCompilableError
from ding_like.executor.tracing import Trace, first_line
from ding_like.utils.machine import usable_cores


def find_compiler() -> str | None:
    """Return the C++ compiler that Inductor would use, if it exists."""
    default = {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++")
    return shutil.which((shlex.split(os.environ.get("CXX", "")) or [default])[0])


def is_built(trace: Trace) -> bool:
    return all(cache.is_whole(entry) for entry in (cache.step_entry(trace), cache.matmul_entry()) if entry)


def build(traces: Mapping[str, Trace]) -> None:
    """Build what the named traces lack. Only a failure of the first is raised: the others are not needed yet."""
    children = _Children()
    jobs: dict[Path, Callable[[Path], Path]] = {}
    if (matmul := cache.matmul_entry()) is not None:
        jobs[matmul] = children.build_matmul
    needed = len(jobs) + 1
    for trace in traces.values():
        jobs[cache.step_entry(trace)] = lambda folder, trace=trace: children.build_step(folder, trace)  # type: ignore[misc]
    with ThreadPoolExecutor(usable_cores()) as pool, _progress_line(" and ".join(traces)) as redraw:
        try:
            futures = [pool.submit(children.fill, entry, job) for entry, job in jobs.items()]
            while wait(futures, timeout=0.5).not_done:
                redraw()
        finally:
            children.cancel()
    for future in futures[:needed]:
        future.result()


class _Children:
    def __init__(self) -> None:
        self._running: list[subprocess.Popen[bytes]] = []
        self._cancelled = False
        self._threads = torch.get_num_threads()

    def fill(self, entry: Path, job: Callable[[Path], Path]) -> None:
        """Build an entry aside and rename it. Runs that need the same one wait for the first of them."""
        try:
            with self._lock(entry):
                if cache.is_whole(entry):
                    return
                for leftover in entry.parent.glob(f"{entry.stem}-*"):  # From a run that was killed.
                    shutil.rmtree(leftover, ignore_errors=True)
                with tempfile.TemporaryDirectory(dir=entry.parent, prefix=f"{entry.stem}-") as folder:
                    try:
                        job(Path(folder)).replace(entry)
                    except subprocess.CalledProcessError as failure:
                        (log := entry.with_suffix(".log")).write_bytes(failure.output)
                        raise NotCompilableError(f"the compiler failed; its output is in {log}") from failure
        except OSError as error:
            raise NotCompilableError(f"the cache {entry.parent} cannot be written ({first_line(error)})") from error

    def _lock(self, entry: Path) -> contextlib.AbstractContextManager[object]:
        lock = filelock.FileLock(entry.with_suffix(".lock"))
        while not self._cancelled:
            with contextlib.suppress(filelock.Timeout):
                return lock.acquire(timeout=0.2)
        raise NotCompilableError("compiling was cancelled")

    def build_step(self, folder: Path, trace: Trace) -> Path:
        job, built = folder / "job.pt", folder / "step.pt2"
        content: dict[str, object] = {
            "source": trace.source,
            "constants": trace.constants,
            "arguments": trace.arguments,
        }
        content |= {"results": trace.results, "threads": self._threads, "own_matmul": cache.matmul_entry() is not None}
        torch.save(content, job)
        self._run([sys.executable, "-P", str(cache.INDUCTOR_JOB), str(job), str(built)], folder)
        return built

    def build_matmul(self, folder: Path) -> Path:
        root, library, built = Path(torch.__file__).parent, folder / cache.MATMUL_MEMBER, folder / "matmul.zip"
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-std=c++17", "-fopenmp", "-shared", "-fPIC"]
        linking = [f"-L{root / 'lib'}", "-ltorch_cpu", "-o", str(library)]
        self._run(
            [find_compiler() or "g++", *flags, f"-I{root / 'include'}", str(cache.MATMUL_SOURCE), *linking], folder
        )
        with zipfile.ZipFile(built, "w") as archive:
            archive.write(library, library.name)
        return built

    def _run(self, command: list[str], folder: Path) -> None:
        # Inductor's own cache is in the shared temporary folder by default, and holds native code too.
        variables = os.environ | {"TMPDIR": str(folder), "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor")}
        # The child must import this very copy of the package, however it was found.
        variables["PYTHONPATH"] = os.pathsep.join(
            filter(None, [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")])
        )
        # In a group of its own: a first Ctrl-C asks for a snapshot, and must not turn into a failed compilation.
        child = subprocess.Popen(
            command,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=0,
        )
        self._running.append(child)
        if self._cancelled:
            self.cancel()
        output, _ = child.communicate()
        if child.returncode:
            raise subprocess.CalledProcessError(child.returncode, command, output)

    def cancel(self) -> None:
        self._cancelled = True
        for child in self._running:
            if child.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL) if os.name == "posix" else child.kill()


@contextlib.contextmanager
def _progress_line(names: str) -> Iterator[Callable[[], None]]:
    """Count the seconds in place on a terminal; elsewhere, say when compiling starts and how long it took."""
    start, text = time.monotonic(), f"Compiling {names}, once for these shapes"
    terminal = sys.__stderr__ if sys.__stderr__ is not None and sys.__stderr__.isatty() else None

    def redraw() -> None:
        if terminal is not None:
            print(f"\r\x1b[K{text}: {time.monotonic() - start:.0f} s", end="", file=terminal, flush=True)

    if terminal is None:
        print(f"{text}...", file=sys.stderr, flush=True)
    try:
        yield redraw
    finally:
        if terminal is not None:
            print("\r\x1b[K", end="", file=terminal, flush=True)
    print(f"Compiling {names} took {time.monotonic() - start:.0f} s.", file=sys.stderr, flush=True)

"""The user's cache of compiled steps. They are native code, so they never come from a run folder."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import torch

from ding_like.executor.tracing import NotCompilableError, Trace, first_line

_COMPILER_SCRIPT = Path(__file__).with_name("inductor_job.py")


def find_compiler() -> str | None:
    """Return the C++ compiler that Inductor would use, if it exists."""
    default = {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++")
    return shutil.which((shlex.split(os.environ.get("CXX", "")) or [default])[0])


def cache_folder() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("DING_LIKE_CACHE") or user_cache / "ding_like").absolute()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise NotCompilableError(
            f"the cache {folder} cannot be made; set DING_LIKE_CACHE to a folder of yours"
        ) from error
    if os.name == "posix" and (folder.stat().st_uid != os.getuid() or folder.stat().st_mode & 0o002):
        raise NotCompilableError(
            f"other users can write to the cache {folder}; set DING_LIKE_CACHE to a private folder"
        )
    return folder


def entry_for(trace: Trace) -> Path:
    parts = (trace.digest(), torch.__version__, torch.version.git_version, torch.get_num_threads(), _processor())
    key = hashlib.sha256(repr(parts).encode() + _COMPILER_SCRIPT.read_bytes()).hexdigest()
    return cache_folder() / f"{key[:32]}.pt2"


def _processor() -> str:
    try:
        first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
        model = [line for line in first if line.startswith(("model name", "flags", "Features", "CPU part"))]
    except OSError:
        model = [platform.processor()]
    return f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()} {model}"


def is_whole(entry: Path) -> bool:
    try:
        with zipfile.ZipFile(entry) as archive:
            return archive.testzip() is None
    except Exception:  # A missing entry and one damaged in any way are both compiled again.
        return False


def compile_into(entry: Path, trace: Trace) -> None:
    """Compile in a child process, which keeps Inductor's imports, warnings and global settings out of the run."""
    try:
        with tempfile.TemporaryDirectory(dir=entry.parent, prefix="build-") as folder:
            job, built = Path(folder, "job.pt"), Path(folder, "step.pt2")
            constants = {
                node.target: getattr(trace.graph, node.target) for node in trace.graph.graph.find_nodes(op="get_attr")
            }
            content = {"code": trace.graph.code, "constants": constants, "arguments": trace.arguments}
            torch.save(content | {"threads": torch.get_num_threads()}, job)
            # Inductor's own cache is in the shared temporary folder by default, and holds native code too.
            scratch = {"TMPDIR": folder, "TORCHINDUCTOR_CACHE_DIR": str(entry.parent / "inductor")}
            child = subprocess.run(
                [sys.executable, "-P", str(_COMPILER_SCRIPT), str(job), str(built)],
                env=os.environ | scratch,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                start_new_session=True,  # A first Ctrl-C asks for a snapshot; it must not turn into a failed compile.
            )
            if child.returncode:
                log = entry.with_suffix(".log")
                log.write_text(child.stdout + child.stderr)
                raise NotCompilableError(f"the compiler failed; its output is in {log}")
            built.replace(entry)
    except OSError as error:
        raise NotCompilableError(f"the cache {entry.parent} cannot be written ({first_line(error)})") from error


def load(entry: Path) -> Any:
    """Return the entry's loader, whose `run` takes and returns a list of tensors."""
    try:
        # torch._inductor.aoti_load_package does the same, after seconds of imports.
        return torch._C._aoti.AOTIModelPackageLoader(str(entry), "model", False, 1, -1)
    except Exception as error:
        raise NotCompilableError(f"{entry} cannot be loaded ({first_line(error)})") from error

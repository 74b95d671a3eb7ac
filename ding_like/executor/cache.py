"""The user's cache of compiled code. It is native code, so it never comes from a run folder."""

import ctypes
import functools
import hashlib
import os
import platform
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import torch

from ding_like.executor.recorder import NotCompilableError
from ding_like.executor.tracing import Trace, first_line

INDUCTOR_JOB, MATMUL_SOURCE = (Path(__file__).with_name(name) for name in ("inductor_job.py", "matmul.cpp"))
MATMUL_MEMBER = "matmul.so"
_loaded_matmul: list[ctypes.CDLL] = []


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


def step_entry(trace: Trace) -> Path:
    return _entry(f"{trace.digest()} {torch.get_num_threads()}", INDUCTOR_JOB, ".pt2")


def matmul_entry() -> Path | None:
    """Return the entry for our own matrix products, or None on a system that they are not written for."""
    supported = sys.platform == "linux" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return _entry("", MATMUL_SOURCE, ".zip") if supported else None


def _entry(content: str, builder: Path, suffix: str) -> Path:
    parts = (content, torch.__version__, torch.version.git_version, _processor())
    return cache_folder() / (hashlib.sha256(repr(parts).encode() + builder.read_bytes()).hexdigest()[:32] + suffix)


@functools.cache
def _processor() -> str:
    try:
        first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
        model = [line for line in first if line.startswith(("model name", "flags", "Features", "CPU part"))]
    except OSError:
        model = [platform.processor()]
    return f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()} {model}"


def is_whole(entry: Path) -> bool:
    """Every entry is a zip file, whose checksums keep damaged code from being run."""
    try:
        with zipfile.ZipFile(entry) as archive:
            return bool(archive.namelist()) and archive.testzip() is None
    except Exception:  # A missing entry and one damaged in any way are both compiled again.
        return False


def load_step(entry: Path) -> Any:
    """Return the entry's loader, whose `run` takes a list of tensors and writes the results into the last of them."""
    try:
        if not _loaded_matmul and (matmul := matmul_entry()) is not None:
            _load_matmul(matmul)
        # torch._inductor.aoti_load_package does the same, after seconds of imports.
        return torch._C._aoti.AOTIModelPackageLoader(str(entry), "model", False, 1, -1)
    except Exception as error:
        raise NotCompilableError(f"{entry} cannot be loaded ({first_line(error)})") from error


def matmul_seconds() -> float:
    """Return the time that our matrix products have taken in this process."""
    return sum(ctypes.c_int64.in_dll(library, "ding_like_matmul_nanoseconds").value for library in _loaded_matmul) / 1e9


def _load_matmul(entry: Path) -> None:
    """Make the library's symbol global, which is how the compiled steps find it."""
    with zipfile.ZipFile(entry) as archive, tempfile.TemporaryDirectory() as folder:
        _loaded_matmul.append(ctypes.CDLL(archive.extract(MATMUL_MEMBER, folder), ctypes.RTLD_GLOBAL))

"""Finding a C compiler that works, and turning C text into a loaded library."""

import contextlib
import ctypes
import functools
import importlib.util
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

from ding_like.executor.c import cache
from ding_like.executor.c.flags import Target, flags_for, runtime_for, this_machine
from ding_like.executor.recorder import NotCompilableError

_NAMES = ("cc", "gcc", "clang")
_INSTALL = 'install gcc or clang, or get one with pip install "ding_like[compiler]"'
# It needs what steps need, vector types and the maths library, and tells us who compiled it.
_PROBE = """
#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT
#endif
typedef float vector __attribute__((vector_size(16)));
double sin(double);
EXPORT void probe(vector *v, double *x) { *v += *v; *x = sin(*x); }
#ifdef __clang__
EXPORT const char version[] = "clang " __clang_version__;
#else
EXPORT const char version[] = "gcc " __VERSION__;
#endif
"""


class Compiler(NamedTuple):
    command: tuple[str, ...]
    stamp: str
    """Changes when the program is replaced."""
    version: str = ""
    """Such as "gcc 12.2.0". Empty until the compiler has been tried."""

    @property
    def family(self) -> str:
        return "zig" if any("zig" in Path(word).name for word in self.command) else self.version.partition(" ")[0]


def find_compiler() -> Compiler | None:
    """Return the compiler in `CC`, or else the first that works of cc, gcc, clang and the ziglang package."""
    with contextlib.suppress(NotCompilableError):
        return require_compiler()
    return None


def require_compiler() -> Compiler:
    """Return what `find_compiler` does, or raise NotCompilableError with the cause and the fix."""
    return _first_working(os.environ.get("CC", "").strip(), os.environ.get("PATH"))


def describe() -> str:
    """Name all that decides how compiled code rounds here. Raises NotCompilableError."""
    _, processor, vectors = this_machine()
    return f"{require_compiler().version} for {processor} {vectors}".rstrip()


def load(source: str) -> ctypes.CDLL:
    """Return `source`, which includes no header, compiled for this machine. Raises NotCompilableError."""
    return _load(require_compiler(), source)


def build(compiler: Compiler, source: str, target: Target) -> bytes:
    """Return the bytes of a shared library."""
    command = [*compiler.command, "step.c", "-o", "step.out", *flags_for(compiler.family, target)]
    with cache.scratch() as work:
        (work / "step.c").write_text(source + runtime_for(compiler.family, target), encoding="utf-8")
        status, output = _run(command, work)
        if status < 0:  # A scheduler sends its signal to every process of a job, which is no fault of the compiler's.
            status, output = _run(command, work)
        if status or not (work / "step.out").exists():
            raise subprocess.CalledProcessError(status, command, output)
        return (work / "step.out").read_bytes()


def installed(command: list[str]) -> Compiler | None:
    """Return the compiler, still untried, if its program exists."""
    if (program := shutil.which(command[0])) is None:
        return None
    status = Path(program).stat()
    return Compiler((str(Path(program).absolute()), *command[1:]), f"{status.st_size} {status.st_mtime_ns}")


def zig_command() -> list[str] | None:
    package = importlib.util.find_spec("ziglang")
    name = "zig.exe" if sys.platform == "win32" else "zig"
    return [str(Path(package.origin).with_name(name)), "cc"] if package and package.origin else None


@functools.cache
def _first_working(named: str, search_path: str | None) -> Compiler:
    commands = [_words(named)] if named else [*([name] for name in _NAMES), zig_command()]
    found = [compiler for command in commands if command and (compiler := installed(command))]
    reasons = []
    # One that has failed before goes last, so that a warm start runs no program.
    for compiler in sorted(found, key=_has_failed):
        try:
            version = ctypes.c_char.in_dll(_load(compiler, _PROBE), "version")
            return compiler._replace(version=ctypes.string_at(ctypes.addressof(version)).decode().strip())
        except NotCompilableError as reason:
            reasons.append(f" ({reason})")
    cause = "".join(reasons[:1])
    if named:
        raise NotCompilableError(f"CC={named} is no working C compiler{cause}; unset CC, or name gcc or clang in it")
    raise NotCompilableError(f"no {'working ' if found else ''}C compiler was found{cause}; {_INSTALL}")


def _has_failed(compiler: Compiler) -> bool:
    return (log := _log_of(compiler, _PROBE)) is not None and os.access(log, os.F_OK)


def _words(named: str) -> list[str]:
    with contextlib.suppress(ValueError):  # An open quote.
        if not shutil.which(named):  # A path may hold spaces.
            return shlex.split(named, posix=os.name == "posix")
    return [named]


def _key(compiler: Compiler, source: str) -> str:
    return cache.key_of(compiler, this_machine(), flags_for(compiler.family, this_machine()), source)


def _log_of(compiler: Compiler, source: str) -> Path | None:
    return cache.path_of(f"{_key(compiler, source)}.log")


@functools.cache
def _load(compiler: Compiler, source: str) -> ctypes.CDLL:
    try:
        return open_library(
            cache.fetch(_key(compiler, source), functools.partial(build, compiler, source, this_machine()))
        )
    except subprocess.CalledProcessError as failure:
        log, output = _log_of(compiler, source), failure.output.decode(errors="replace")
        kept = cache.write(log, f"{shlex.join(failure.cmd)}\n{output}\n{source}".encode())
        detail = f"its output is in {log}" if kept else output.strip().partition("\n")[0]
        raise NotCompilableError(f"{compiler.command[0]} failed: {detail}") from failure
    except OSError as error:
        raise NotCompilableError(f"{compiler.command[0]} made no library that loads: {error}") from error


def open_library(library: bytes) -> ctypes.CDLL:
    """Load a private copy, which nothing that later happens to the cache can harm."""

    def open_in(parent: Path | None) -> ctypes.CDLL:
        with cache.scratch(parent) as work:
            (file := work / "step.dll").write_bytes(library)  # Only Windows minds the suffix.
            return ctypes.CDLL(str(file))

    try:
        return open_in(None)
    except OSError:  # The temporary folder may be mounted noexec.
        return open_in(cache.folder())


def _run(command: list[str], work: Path) -> tuple[int, bytes]:
    # Zig's caches hold native code too, and would grow with every step.
    variables = dict.fromkeys(("TMPDIR", "ZIG_LOCAL_CACHE_DIR", "ZIG_GLOBAL_CACHE_DIR"), str(work))
    # In a group of its own: a first Ctrl-C asks for a snapshot, and must not turn into a failed compilation.
    options: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    if sys.platform == "win32":
        options["creationflags"] = subprocess.CREATE_NEW_PROCESS_GROUP
    else:
        options["process_group"] = 0
    with subprocess.Popen(command, cwd=work, env=os.environ | variables, **options) as child:
        try:
            output, _ = child.communicate()
        except BaseException:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL) if os.name == "posix" else child.kill()
            raise
    return child.returncode, output

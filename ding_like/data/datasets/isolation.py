"""Reading a source in a child process, as libhdf5 may crash, loop for ever or fill the memory on a damaged file."""

import dataclasses
import faulthandler
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from ding_like.data.datasets.arrays import MOST_EXPANSION
from ding_like.data.datasets.source import Chunk, Source, refusing_damage
from ding_like.utils.errors import DataError, DingError

# What one answer may take: a floor, and a share that grows with the file.
_LEAST_SECONDS = 2.0
_BYTES_A_SECOND = 100_000
_LEAST_MEMORY = 512 << 20

Opener = Callable[[ExitStack], Source]


def isolated(open_source: Opener, file_bytes: int, files: ExitStack) -> Source:
    """Return the source of `open_source`, served by a child that lasts as long as `files`."""
    if sys.platform != "linux":  # Elsewhere a fork is unsafe, and a new interpreter would take seconds.
        return open_source(files)
    child = _Child(open_source, file_bytes)
    files.callback(child.close)
    source = Source(chunks=(), place=child.ask, **child.ask("facts"))

    def chunks() -> Iterator[Chunk]:
        while (chunk := child.ask("chunk")) is not None:
            yield chunk
        source.returns = child.ask("facts")["returns"]  # Known only after the last row.

    source.chunks = chunks()
    return source


class _Child:
    def __init__(self, open_source: Opener, file_bytes: int) -> None:
        self._pipe, theirs = Pipe()
        self._code: int | None = None
        # Not multiprocessing's Process, which a daemonic worker may not start.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # It uses no other thread's locks.
            try:
                self._pid = os.fork()
            except OSError as error:
                raise DataError(
                    f"Cannot start the process that reads HDF5 ({error.strerror}). Free some memory or processes."
                ) from error
        if not self._pid:
            try:
                self._pipe.close()
                _confine(file_bytes)
                _serve(theirs, open_source, _LEAST_SECONDS + file_bytes / _BYTES_A_SECOND)
            finally:
                os._exit(0)
        theirs.close()

    def ask(self, question: str | int) -> Any:
        try:
            self._pipe.send(question)
            answer = self._pipe.recv()
        except (EOFError, OSError):
            self.close()
            if self._code == -signal.SIGKILL:
                raise DataError("The process that read it was killed. Check that the memory suffices.") from None
            fate = "did not finish" if self._code == -signal.SIGPROF else "crashed"
            raise DataError(f"The data is damaged: the HDF5 library {fate} on it. Copy or write it again.") from None
        if isinstance(answer, DingError):
            raise answer
        return answer

    def close(self) -> None:
        if not self._pipe.closed:
            self._pipe.close()
            with suppress(ProcessLookupError, ChildProcessError):  # SIGCHLD is ignored, so it is gone.
                os.kill(self._pid, signal.SIGKILL)
                self._code = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])


def _confine(file_bytes: int) -> None:
    import resource

    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    for name in (signal.SIGINT, signal.SIGTERM):  # The parent decides when to stop.
        signal.signal(name, signal.SIG_IGN)
    with suppress(OSError, ValueError):  # There is no /proc, or the limit is lower already.
        mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        most = mapped + _LEAST_MEMORY + 4 * MOST_EXPANSION * file_bytes  # An array is copied on its way out.
        resource.setrlimit(resource.RLIMIT_AS, (most, resource.getrlimit(resource.RLIMIT_AS)[1]))


def _serve(pipe: Connection, open_source: Opener, seconds: float) -> None:
    """Answer "facts", "chunk", or a row's number with its place, until the pipe closes."""
    files, source = ExitStack(), None
    while True:
        question = pipe.recv()
        signal.setitimer(signal.ITIMER_PROF, seconds)  # It counts CPU time, so a slow disk is no fault.
        try:
            with refusing_damage():
                if source is None:
                    source = open_source(files)
                    chunks = iter(source.chunks)
                if question == "facts":
                    names = {field.name for field in dataclasses.fields(source)} - {"chunks", "place"}
                    pipe.send({name: getattr(source, name) for name in names})
                else:
                    pipe.send(next(chunks, None) if question == "chunk" else source.place(question))
        except DingError as error:
            pipe.send(error)

"""Standard output and error that may go away, as a closed terminal or a dead `tee` does, without costing a run."""

import errno
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO


class _Forgiving:
    """A text stream that drops what it cannot write."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "stream"), name)

    def write(self, text: str) -> int:
        with self._forgiven():
            try:
                self.stream.write(text)
            except UnicodeEncodeError as error:
                self.stream.write(text.encode(error.encoding, "backslashreplace").decode(error.encoding))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def flush(self) -> None:
        with self._forgiven():
            self.stream.flush()

    def isatty(self) -> bool:
        with self._forgiven():
            return bool(self.stream.isatty())
        return False

    @contextmanager
    def _forgiven(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno in (errno.EPIPE, errno.EIO):  # A full disk may have room again later.
                _discard_output(self.stream)
        except ValueError:  # It was closed.
            pass


def _discard_output(stream: TextIO) -> None:
    """Point the descriptor at the null device, for child processes and for Python's flush at exit too."""
    with suppress(OSError, ValueError), Path(os.devnull).open("wb") as null:
        os.dup2(null.fileno(), stream.fileno())


@contextmanager
def forgiving_output() -> Iterator[None]:
    """Let no write to `sys.stdout` or `sys.stderr` raise in this block, whoever makes it. Also a decorator."""
    streams = {name: getattr(sys, name) for name in ("stdout", "stderr")}
    ours = {name: _Forgiving(each) for name, each in streams.items() if not isinstance(each, _Forgiving | None)}
    for name, stream in ours.items():
        setattr(sys, name, stream)
    try:
        yield
    finally:
        for name, stream in ours.items():
            if getattr(sys, name) is stream:  # Else the block has chosen another, which stays.
                setattr(sys, name, stream.stream)
            try:
                stream.stream.flush()
            except OSError:  # It would fail again at exit, and make the status 120.
                _discard_output(stream.stream)
            except ValueError:
                pass

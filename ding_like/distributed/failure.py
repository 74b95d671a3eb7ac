"""Exceptions that cross between processes with their tracebacks."""

import contextlib
import traceback
from dataclasses import dataclass
from typing import Self

import cloudpickle

from ding_like.utils.errors import DingError

MOST_DEATHS = 5
"""In a row, with no finished work between them."""


class RemoteTraceback(Exception):
    """The cause of an error that was raised in another process: where it happened there."""


class ActorDied(Exception):
    """An actor died before it answered."""


@dataclass(frozen=True)
class Failure:
    where: str
    text: str
    summary: str
    pickled: bytes

    @classmethod
    def of(cls, error: BaseException, where: str) -> Self:
        if isinstance(passed_on := getattr(error, "_failure", None), cls):
            return passed_on
        pickled = b""
        with contextlib.suppress(Exception):
            pickled = cloudpickle.dumps(error)
        return cls(where, "".join(traceback.format_exception(error)), f"{type(error).__name__}: {error}", pickled)

    def error(self) -> BaseException:
        """Return the exception, in its own class where that can be rebuilt."""
        try:
            error = cloudpickle.loads(self.pickled)
        except Exception:
            error = RuntimeError(self.summary)
        if isinstance(error, DingError) and self.where != "the learner":
            error.args = (f"In {self.where}: {error}",)
        error.__cause__, error._failure = RemoteTraceback(f"in {self.where}\n{self.text.rstrip()}"), self
        return error

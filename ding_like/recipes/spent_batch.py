"""Refusing an entry that changes the batch at the default place, after the learner, where nothing learns from it."""

from typing import Any

from ding_like.framework.declarations import Middleware, Role
from ding_like.framework.state.undeclared import checksum
from ding_like.utils.errors import PipelineError

_BATCHES_CHECKED = 8


class SpentBatch(Middleware):
    """Stands before the entry, and `check` after it. Only running it tells reading from changing."""

    role = Role.LEARNER
    reads = ("train_iter",)

    def __init__(self, entry: str, source: str) -> None:
        self._entry, self._source, self._left = entry, source, _BATCHES_CHECKED
        self._before: int | None = None

    def __call__(self, ctx: Any) -> None:
        self._before = checksum(ctx.train_data) if self._left and ctx.train_data is not None else None

    def check(self, ctx: Any) -> None:
        if self._before is None:
            return
        self._left -= 1
        if ctx.train_data is not None and checksum(ctx.train_data) != self._before:
            raise PipelineError(
                f"{self._entry} changes ctx.train_data after the learner, which has used it by then. Give its entry "
                f"`after: {self._source}`, or `after: learner` if the change is not meant for learning."
            )

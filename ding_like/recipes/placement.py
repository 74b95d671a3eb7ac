"""Catching a user's middleware that stands where it can have no effect.

The task checks the order of those that declare `reads`. Any other that names data which is absent at its place is
watched as it runs: behind a test such as `if ctx.trajectories is not None`, it would do nothing and say nothing.
"""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence

from ding_like.framework import Context, Middleware, Role
from ding_like.framework.declarations import AnyMiddleware, declared
from ding_like.framework.key_watch import KeyWatch
from ding_like.framework.order import has_second_half
from ding_like.framework.state.undeclared import checksum
from ding_like.framework.user_code import UserCode
from ding_like.recipes.pipeline import Pipeline, Stage
from ding_like.utils.errors import PipelineError
from ding_like.utils.router import router

_COLLECTION, _BATCH = ("trajectories", "episodes"), ("train_data",)
_BATCHES_CHECKED = 8
_NOT_COLLECTED = "The collector gives ctx.episodes with policy.collect.n_episode, else trajectories."


class PlacementCheck(Middleware):
    """Notes which data the user's middleware after it reads from the context. A `PlacementCheckEnd` follows that.

    Args:
        absent: The keys that no stage provides at this place, each with what to do about that.
        batch_source: The stage that makes `train_data`.
    """

    reads = ("total_step",)

    def __init__(self, stage: Stage, absent: Mapping[str, str], batch_source: str) -> None:
        self._name, self._has_place, self._batch_source = stage.name, stage.has_place, batch_source
        self._read: dict[str, object] = {}
        """The first value that it found under each key, in this call."""
        self._watch = KeyWatch(stage.middleware, (*_COLLECTION, *_BATCH), self._read.setdefault)
        self._absent = {key: hint for key, hint in absent.items() if key in self._watch.keys}
        self._has_halves = has_second_half(stage.middleware)
        uses_batch = "train_data" in (*self._watch.keys, *declared(stage.middleware, "reads"))
        self._batches_left = _BATCHES_CHECKED if uses_batch and not stage.has_place else 0
        self._batch_checksum: int | None = None

    @property
    def is_needed(self) -> bool:
        return bool(self._absent or self._batches_left)

    def __call__(self, ctx: Context) -> Iterator[None] | None:
        self._begin(ctx)
        return self._later(self._end, ctx) if self._has_halves else None

    def finish(self, ctx: Context) -> Iterator[None] | None:
        self._end(ctx)
        return self._later(self._begin, ctx) if self._has_halves else None  # Second halves run last first.

    @staticmethod
    def _later(call: AnyMiddleware, ctx: Context) -> Iterator[None]:
        yield
        call(ctx)

    def _begin(self, ctx: Context) -> None:
        batch = vars(ctx).get("train_data") if self._batches_left else None
        self._batch_checksum = None if batch is None else checksum(batch)
        if self._absent:
            self._watch.start(ctx)

    def _end(self, ctx: Context) -> None:
        if key := self._missed():
            message = f"{self._name} uses ctx.{key}, which is always None at its place. {self._absent.pop(key)}"
            if not self._has_place:  # At a place that the user chose, it may be meant.
                raise PipelineError(f"{message} To keep it where it is, write `after: learner`.")
            logging.getLogger("ding_like").warning(message)
        if self._batch_checksum is not None:
            self._batches_left -= 1
            if ctx.train_data is not None and checksum(ctx.train_data) != self._batch_checksum:
                raise PipelineError(
                    f"{self._name} changes ctx.train_data after the learner, which has used it by then. Place it with "
                    f"`after: {self._batch_source}`, or `after: learner` if the change is not meant for learning."
                )

    def _missed(self) -> str | None:
        """Stop watching, and return an absent key that was read. Either form of the collection is enough."""
        self._watch.stop()
        used = [[key for key in group if key in self._read] for group in (_COLLECTION, _BATCH)]
        missed = [keys[0] for keys in used if keys and all(k in self._absent and self._read[k] is None for k in keys)]
        self._read.clear()
        return missed[0] if missed else None

    def explain(self, error: Exception) -> None:
        """Raise a clearer error if the middleware has just failed on data that is None where it stands."""
        if (key := self._missed()) and isinstance(error, AttributeError | TypeError):
            raise PipelineError(
                f"{self._name} uses ctx.{key}, which is None at its place ({type(error).__name__}: {error}). "
                + self._absent[key]
            ) from error


class PlacementCheckEnd(Middleware):
    reads = PlacementCheck.reads  # The task takes one that declares nothing to write anything.

    def __init__(self, check: PlacementCheck) -> None:
        self._check, self.role = check, check.role

    def __call__(self, ctx: Context) -> Iterator[None] | None:
        return self._check.finish(ctx)


def add_checks(pipeline: Pipeline) -> list[PlacementCheck]:
    """Put a check around each of the user's middleware that may be misplaced, and return the checks."""
    stages, checks, checked = pipeline.stages, list[PlacementCheck](), list[Stage]()
    present, elsewhere = _keys_present(stages), _outside_the_learner(pipeline)
    source = next((name for name in ("gae", "fetcher") if any(stage.name == name for stage in stages)), "collector")
    hints = dict.fromkeys(_COLLECTION, "Give its entry `after: collector`.") | {
        "train_data": f"Give its entry `after: {source}`."
    }
    hints |= {key: _NOT_COLLECTED for key in _COLLECTION if not any(key in keys for keys in present)}
    for place, stage in enumerate(stages):
        there = present[place].union(declared(stage.middleware, "writes"))
        there |= present[-1] if has_second_half(stage.middleware) else set()
        absent = {} if declared(stage.middleware, "reads") else {key: hints[key] for key in hints.keys() - there}
        is_users = stage.entry is not None and id(stage) not in elsewhere
        if is_users and (check := PlacementCheck(stage, absent, source)).is_needed:
            check.role = Role.LEARNER if router.is_active else None
            checks.append(check)
            checked += [Stage("", check), stage, Stage("", PlacementCheckEnd(check))]
        else:
            checked.append(stage)
    pipeline.stages = checked
    return checks


def _keys_present(stages: Sequence[Stage]) -> list[set[str]]:
    """Return the keys that may be there before each stage, and after the last."""
    present: list[set[str]] = [set()]
    for stage in stages:
        keys = present[-1].union(declared(stage.middleware, "writes"), UserCode(stage.middleware).stored)
        present.append(keys.difference(declared(stage.middleware, "clears")))
    return present


def _outside_the_learner(pipeline: Pipeline) -> Collection[int]:
    """Return the ids of the stages that Ray runs in other processes, whose contexts hold other keys."""
    if not router.is_active:
        return ()
    from ding_like.distributed.roles import assign_roles

    outer = pipeline.outer_stages()
    roles = assign_roles([stage.middleware for stage in outer])
    return {id(stage) for stage, role in zip(outer, roles, strict=True) if role != Role.LEARNER}

"""Catching a user's middleware that stands where it can have no effect.

The task checks the order of those that declare `reads`. Any other is watched as it runs: with a test such as
`if ctx.trajectories is not None`, a misplaced one would do nothing and say nothing.
"""

import functools
import logging
from collections.abc import Collection, Iterator, Mapping, Sequence

from ding_like.framework import Context, Middleware, Role
from ding_like.framework.declarations import AnyMiddleware, declared
from ding_like.framework.order import has_second_half
from ding_like.framework.state.undeclared import checksum
from ding_like.framework.user_code import is_stock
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
        self._name, self._absent, self._batch_source = stage.name, dict(absent), batch_source
        self._has_place = stage.has_place
        self._has_halves = has_second_half(stage.middleware)
        self._batches_left = 0 if self._has_place else _BATCHES_CHECKED
        self._batch_checksum: int | None = None
        self._watched: tuple[Context, type[Context]] | None = None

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
        kind: type = type(ctx)
        self._watched, vars(ctx)["_keys_read"] = (ctx, kind), {}
        ctx.__class__ = _recording(kind)

    def _stop(self) -> dict[str, bool]:
        """Give the context its class back, and return for each key that was read whether it had a value."""
        if self._watched is None:
            return {}
        ctx, kind = self._watched
        ctx.__class__, self._watched = kind, None
        return vars(ctx).pop("_keys_read")

    def _end(self, ctx: Context) -> None:
        if not (read := self._stop()):
            return
        if key := self._missed(read):
            message = f"{self._name} uses ctx.{key}, which is always None where it stands. {self._absent.pop(key)}"
            if not self._has_place:  # At a place that the user chose, it may be meant.
                raise PipelineError(f"{message} To keep it where it is, write `after: learner`.")
            logging.getLogger("ding_like").warning(message)
        if self._batch_checksum is not None and "train_data" in read:
            self._batches_left -= 1
            if ctx.train_data is not None and checksum(ctx.train_data) != self._batch_checksum:
                raise PipelineError(
                    f"{self._name} changes ctx.train_data after the learner, which has used it by then. Give its entry "
                    f"`after: {self._batch_source}`, or `after: learner` if the change is not meant for learning."
                )

    def _missed(self, read: Mapping[str, bool]) -> str | None:
        """Return an absent key that was read. One that takes either form of the collection needs only one."""
        for group in (_COLLECTION, _BATCH):
            used = [key for key in group if key in read]
            if used and all(key in self._absent and not read[key] for key in used):
                return used[0]
        return None

    def explain(self, error: Exception) -> None:
        """Raise a clearer error if the middleware has just failed on data that is None where it stands."""
        if (key := self._missed(self._stop())) and isinstance(error, AttributeError | TypeError):
            raise PipelineError(
                f"{self._name} uses ctx.{key}, which is None where it stands ({type(error).__name__}: {error}). "
                + self._absent[key]
            ) from error


class PlacementCheckEnd(Middleware):
    reads = PlacementCheck.reads  # The task takes one that declares nothing to write anything.

    def __init__(self, check: PlacementCheck) -> None:
        self._check, self.role = check, check.role

    def __call__(self, ctx: Context) -> Iterator[None] | None:
        return self._check.finish(ctx)


@functools.cache
def _recording(kind: type[Context]) -> type[Context]:
    """Return a subclass whose data keys note each read in `_keys_read`."""

    def field(key: str) -> property:
        def read(ctx: Context) -> object:
            value = vars(ctx).get(key)
            vars(ctx).get("_keys_read", {}).setdefault(key, value is not None)
            return value

        return property(read, lambda ctx, value: vars(ctx).update({key: value}), lambda ctx: vars(ctx).pop(key))

    def plain_copy(ctx: Context) -> Context:
        copy = object.__new__(kind)
        vars(copy).update({key: value for key, value in vars(ctx).items() if key != "_keys_read"})
        return copy

    fields = {key: field(key) for key in (*_COLLECTION, *_BATCH) if key in kind.__dataclass_fields__}
    # Printing, copying or pickling the whole context is no use of a key.
    whole = {
        "__repr__": lambda ctx: repr(plain_copy(ctx)),
        "__reduce_ex__": lambda ctx, _: (object.__new__, (kind,), vars(plain_copy(ctx))),
    }
    return type(kind.__name__, (kind,), fields | whole)


def add_checks(pipeline: Pipeline) -> list[PlacementCheck]:
    """Put a check around each of the user's middleware, and return the checks."""
    stages, checks, checked = pipeline.stages, list[PlacementCheck](), list[Stage]()
    present, elsewhere = _keys_present(stages), _outside_the_learner(pipeline)
    source = next((name for name in ("gae", "fetcher") if any(stage.name == name for stage in stages)), "collector")
    hints = dict.fromkeys(_COLLECTION, "Give its entry `after: collector`.") | {
        "train_data": f"Give its entry `after: {source}`."
    }
    hints |= {key: _NOT_COLLECTED for key in _COLLECTION if not any(key in keys for keys in present)}
    for place, stage in enumerate(stages):
        if stage.entry is None or id(stage) in elsewhere or not _needs_a_check(stage):
            checked.append(stage)
            continue
        there = present[place] | present[place + 1] | (present[-1] if has_second_half(stage.middleware) else set())
        absent = {key: hint for key, hint in hints.items() if key not in there}
        check = PlacementCheck(stage, {} if declared(stage.middleware, "reads") else absent, source)
        check.role = Role.LEARNER if router.is_active else None
        checks.append(check)
        checked += [Stage("", check), stage, Stage("", PlacementCheckEnd(check))]
    pipeline.stages = checked
    return checks


def _needs_a_check(stage: Stage) -> bool:
    """One that declares `reads` can still change a batch too late, if it stands at the default place."""
    reads = declared(stage.middleware, "reads")
    if is_stock(stage.middleware):
        return "train_data" in reads and not stage.has_place
    return not (reads and stage.has_place)


def _keys_present(stages: Sequence[Stage]) -> list[set[str]]:
    """Return the declared keys that are there before each stage, and after the last."""
    present: list[set[str]] = [set()]
    for stage in stages:
        keys = present[-1].union(declared(stage.middleware, "writes"))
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

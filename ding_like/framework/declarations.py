"""What a middleware may declare about itself."""

import functools
import inspect
import math
import numbers
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from ding_like.framework.context import Context, RLContext
from ding_like.utils.errors import PipelineError
from ding_like.utils.objects import own_name

if TYPE_CHECKING:  # A default needs Python 3.13.
    import typing_extensions

    ContextT = typing_extensions.TypeVar("ContextT", bound=Context, default=Any)
else:
    ContextT = TypeVar("ContextT", bound=Context)

AnyMiddleware = Callable[[Any], Any]


class Role(StrEnum):
    """A middleware's job, which decides the process that runs it in a distributed run."""

    LEARNER = "learner"
    COLLECTOR = "collector"
    EVALUATOR = "evaluator"
    FETCHER = "fetcher"


class Middleware(Generic[ContextT]):
    """A base class for middleware that have state or hooks. Define `__call__(self, ctx)`.

    Any callable of the context works as a middleware. A subclass can also declare what it reads and writes, so that the
    task checks the order, and its `state`, so that a resume restores it. A middleware that declares no context
    attributes is assumed to write any of them.

    A `Middleware` that another one holds, in an attribute, a closure or a global, also gets its hooks called and its
    state saved. Write `Middleware[OnlineRLContext]` to tell a type checker which context the hooks get.
    """

    role: Role | None = None
    """Which processes run this middleware in a distributed run."""
    reads: Sequence[str] = ()
    """The context attributes that it needs. `"a|b"` needs either.

    Each must be kept, or written by an earlier middleware. A generator may also read what a later one writes.
    """
    writes: Sequence[str] = ()
    """The context attributes that it sets."""
    clears: Sequence[str] = ()
    """The context attributes that are gone after it has run."""
    state: Sequence[str] = ()
    """The names of the attributes that snapshots save and a resume restores. They may hold:

    - Numbers, text, bytes, paths, numeric arrays, tensors, batches, treevalues and random generators.
    - `list`, `tuple`, `set`, `frozenset`, `deque`, `dict`, `OrderedDict`, `Counter`, `defaultdict`, `EasyDict` and
      `SimpleNamespace`, but not their subclasses.
    - Dataclasses, named tuples and enums. Define the class at a module's top level, or put an instance in the state
      before the run starts.
    - Objects with `state_dict` and `load_state_dict`, such as networks and optimisers, if they are in the state before
      the run starts. The optimisers and schedulers in a network's attributes are saved with it.
    - Functions, such as a `defaultdict`'s lambda, if they are in the state before the run starts.

    Any other value is an error before training. If one appears later, the run warns, and reports a resume as inexact.
    Objects that have been in the state since the start are refilled in place, so your references to them stay valid.

    The global generators of Python, NumPy and torch are always saved. So is a middleware that is an `nn.Module` or has
    a `state_dict`. Other attributes, class attributes, closure variables and globals start afresh on a resume, and you
    get a warning if they have changed.
    """
    state_key: ClassVar[str | None] = None
    """The name under which snapshots keep that state. By default it is the class's name, and it is not inherited.
    After renaming a class, set it to the old name, so that earlier runs still resume."""

    def __call__(self, ctx: ContextT) -> Any:
        """Do this iteration's work. It may `yield` once, to continue after the later middleware."""
        raise PipelineError(f"{name_of(self)} must define __call__(self, ctx).")

    def on_start(self, ctx: ContextT) -> None:
        """Called at the start of each `task.run`, after any snapshot is restored.

        Set starting values in `__init__`, because here they would overwrite the restored state.
        """

    def on_iteration_end(self, ctx: ContextT) -> None:
        """Called at the end of each iteration, after the code that follows every `yield`."""

    def on_finish(self, ctx: ContextT) -> None:
        """Called after the last iteration, unless an error ended the run. Evaluators are called first.

        What you put in `ctx.info_for_logging` here is logged, unless a signal ended the run.
        """

    def on_close(self) -> None:
        """Called when the task stops, for whatever reason. Release resources here."""

    # The hooks below are for the built-in evaluators, savers and loggers.

    has_remote_readers = False
    """Internal: whether this evaluator runs in another process, with user middleware that reads its results."""

    def review_best(self, ctx: ContextT, members: Sequence[object]) -> None:
        """Internal, before `on_start`: forget a saved best score if the run now scores policies differently."""

    def catch_up(self, ctx: ContextT) -> None:
        """Internal, before the last evaluation: put the result of an unfinished remote evaluation into `ctx`."""

    def take_evaluation(self, ctx: ContextT) -> None:
        """Internal: handle the evaluation from `catch_up`, which arrives after the last iteration."""

    def take_info(self, ctx: ContextT) -> None:
        """Internal: handle what was added to `ctx.info_for_logging` after the last iteration."""

    def save_after_error(self, ctx: ContextT) -> None:
        """Internal: save the last good policy when an error ends the run."""


class Skippable(Middleware):
    """A middleware with nothing to do in most iterations. Among such, a learner runs several iterations as one."""

    def quiet_until(self, ctx: RLContext) -> float:
        """Return the `train_iter` up to which it need not be called."""
        return math.inf


class VoidMiddleware:
    """A placeholder that `task.use` drops."""

    def __call__(self, ctx: Context) -> None:
        pass


class Group(Middleware):
    """Several middleware that `task.serial` or `task.parallel` fused into one."""

    def __init__(self, parts: Sequence[AnyMiddleware], run: AnyMiddleware, concurrent: bool = False) -> None:
        self.parts, self._run, self.concurrent = list(parts), run, concurrent

    def __call__(self, ctx: Context) -> object:
        return self._run(ctx)


def ungrouped(pipeline: Iterable[object]) -> Iterator[object]:
    for middleware in pipeline:
        yield from ungrouped(middleware.parts) if isinstance(middleware, Group) else [middleware]


def name_of(middleware: object) -> str:
    if isinstance(middleware, Group):
        return "+".join(map(name_of, middleware.parts))
    if isinstance(middleware, functools.partial):
        return name_of(middleware.func)
    return own_name(middleware) or type(middleware).__name__


def state_key_of(middleware: object) -> str:
    """Return the name under which snapshots keep a middleware's state. A base class's `state_key` does not count."""
    return vars(type(middleware)).get("state_key") or name_of(middleware)


def declared(middleware: object, what: str) -> tuple[str, ...]:
    """Return a declaration, also from an object that is no `Middleware`. A lone string is a tuple short of a comma."""
    keys = getattr(middleware, what, ())
    if isinstance(keys, tuple | list) and all(isinstance(key, str) for key in keys):
        # Elsewhere, an instance's list called `state` is more likely data than a declaration.
        is_meant = isinstance(middleware, Middleware) or isinstance(keys, tuple) or hasattr(type(middleware), what)
        return tuple(keys) if is_meant else ()
    if not isinstance(middleware, Middleware):
        return ()
    if isinstance(keys, str):
        return (keys,)
    raise PipelineError(
        f"{name_of(middleware)}.{what} is a {type(keys).__name__}, but in a Middleware it is a tuple of names, such "
        f'as {what} = ("count",). Keep your data in an attribute of another name.'
    )


def require_middleware(fn: object) -> None:
    if inspect.isclass(fn):
        raise uncalled_factory(fn)
    if not callable(fn):
        raise TypeError(f"A middleware is a callable that takes the context, but this is a {type(fn).__name__}.")
    if any(
        test(part) for part in (fn, fn.__call__) for test in (inspect.iscoroutinefunction, inspect.isasyncgenfunction)
    ):
        raise PipelineError(f"{name_of(fn)} is async. Make it a plain function or a generator.")
    try:
        signature = inspect.signature(fn, follow_wrapped=False)
    except ValueError:
        return
    try:
        signature.bind(None)
    except TypeError:
        raise PipelineError(
            f"{name_of(fn)}{signature} cannot be called with the context alone. If it makes a middleware, call it: "
            f"task.use({name_of(fn)}(...))."
        ) from None
    if next(iter(signature.parameters)) == "cfg":
        raise uncalled_factory(fn)


def require_interval(user: object, name: str, value: object) -> int:
    """Return a count of 1 or more, which may be written as a float such as 1e5."""
    if not isinstance(value, numbers.Real) or not 1 <= float(value) < math.inf:
        raise PipelineError(f"{type(user).__name__}: {name} must be a number, 1 or more, not {value!r}.")
    return int(float(value))


def uncalled_factory(fn: object) -> PipelineError:
    return PipelineError(f"{name_of(fn)} makes a middleware, but was not called. Write task.use({name_of(fn)}(...)).")

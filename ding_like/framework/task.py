"""The task: runs a chain of middleware, one context per iteration."""

import fnmatch
import math
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from typing import Any, Self

from ding_like.framework import halves
from ding_like.framework.context import Context
from ding_like.framework.declarations import (
    AnyMiddleware,
    Group,
    Middleware,
    Role,
    VoidMiddleware,
    declared,
    require_middleware,
    with_inner_middleware,
)
from ding_like.framework.events import Events, Listener
from ding_like.framework.experiment import Experiment
from ding_like.framework.order import check_order
from ding_like.framework.signals import DeferredSignals
from ding_like.utils.errors import PipelineError

Lock = bool | AbstractContextManager[Any]


@dataclass
class Router:
    """Where this task stands among several. In one process it is inactive."""

    is_active: bool = False
    node_id: int | None = None
    labels: set[str] = field(default_factory=set)


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.suspended: halves.Suspended = []


@dataclass
class _SecondHalf:
    """What `task.wrap(fn)(ctx)` returns: calling it runs the second half now."""

    own: halves.Suspended
    pending: halves.Suspended

    def __call__(self) -> None:
        while self.own:
            generator = self.own.pop()
            if generator in self.pending:
                self.pending.remove(generator)
                halves.second_halves([generator])


class Task:
    """Register middleware with `use` inside `with task.start(...)`, then call `run`."""

    role = Role

    def __init__(self) -> None:
        self.router, self.running = Router(), False
        self._clear(Context(), ())

    def _clear(self, ctx: Context, labels: Iterable[str]) -> None:
        self.ctx: Any = ctx
        self.labels = {"standalone", *labels}
        self.roles: set[Role] = set()
        self._middleware: list[tuple[AnyMiddleware, Lock]] = []
        self._wrappers: list[Callable[[AnyMiddleware], AnyMiddleware]] = []
        self._pipeline: list[AnyMiddleware] = []
        self._events, self._thread, self._lock = Events(), _ThreadState(), threading.RLock()
        self._finish = self._has_run = self._ctx_is_used = False

    def start(
        self,
        async_mode: bool = False,
        n_async_workers: int = 3,
        ctx: Context | None = None,
        labels: Iterable[str] | None = None,
    ) -> Self:
        """Forget any earlier pipeline and install `ctx`. Use the result in a `with` block."""
        if async_mode:
            raise PipelineError(
                "async_mode is not offered. Use task.parallel for threads, or Ray for several processes."
            )
        if ctx is not None and not isinstance(ctx, Context):
            raise PipelineError(f"ctx must be a context, such as OnlineRLContext(), not {ctx!r}.")
        self._release()
        self._clear(Context() if ctx is None else ctx, [labels] if isinstance(labels, str) else labels or ())
        self.running = True
        return self

    def stop(self) -> None:
        """Close the envs, flush the logs and release the run folder. `ctx` stays readable."""
        with ExitStack() as cleanup:
            cleanup.callback(Experiment.close_current)
            self._release()

    def _release(self) -> None:
        with ExitStack() as cleanup:
            for member in self._members():
                if isinstance(member, Middleware):
                    cleanup.callback(member.on_close)
            cleanup.callback(self._events.close)
            self._events, self._middleware, self._pipeline, self.running = Events(), [], [], False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.stop()

    @property
    def finish(self) -> bool:
        """Whether this iteration is the last. Setting it, or `ctx.stop_reason`, does not cut the iteration short."""
        return self._finish or self.ctx.stop_reason is not None

    @finish.setter
    def finish(self, value: bool) -> None:
        self._finish = bool(value)
        if not value:
            self.ctx.stop_reason = None

    # Composing.

    def use(self, fn: AnyMiddleware, lock: Lock = False) -> Self:
        """Append a middleware: a callable of the context, or a generator that yields once."""
        require_middleware(fn)
        if not isinstance(fn, VoidMiddleware):
            self._middleware.append((fn, lock))
            self._pipeline.append(self._runnable(fn, lock))
        return self

    def use_wrapper(self, decorator: Callable[[AnyMiddleware], AnyMiddleware]) -> Self:
        """Decorate every middleware, past and future."""
        self._wrappers.append(decorator)
        self._pipeline = [self._runnable(fn, lock) for fn, lock in self._middleware]
        return self

    def _runnable(self, fn: AnyMiddleware, lock: Lock) -> AnyMiddleware:
        return self._locked(halves.decorated(fn, self._wrappers), lock)

    def _locked(self, fn: AnyMiddleware, lock: Lock) -> AnyMiddleware:
        return fn if lock is False else halves.locked(fn, self._lock if lock is True else lock)

    def void(self) -> VoidMiddleware:
        return VoidMiddleware()

    def wrap(self, fn: AnyMiddleware, lock: Lock = False) -> AnyMiddleware:
        """Return `forward(ctx)`, which runs the first half and returns `backward()`, which runs the second half now."""
        require_middleware(fn)
        runnable = self._locked(fn, lock)

        def forward(ctx: Any) -> Callable[[], None]:
            pending = self._thread.suspended
            earlier = len(pending)
            self.forward(runnable, ctx)
            return _SecondHalf(pending[earlier:], pending)

        return Group([fn], forward)

    def serial(self, *fns: AnyMiddleware) -> AnyMiddleware:
        """Fuse middleware into one that runs them in order."""
        parts = _real_middleware(fns)

        def run(ctx: Any) -> None:
            for fn in parts:
                self.forward(fn, ctx)

        return Group(parts, run)

    def parallel(self, *fns: AnyMiddleware) -> AnyMiddleware:
        """Fuse middleware into one that runs their first halves on threads, and waits for all."""
        parts = _real_middleware(fns)

        def branch(fn: AnyMiddleware, ctx: Any, suspended: halves.Suspended) -> None:
            self._thread.suspended = suspended
            self.forward(fn, ctx)

        def run(ctx: Any) -> None:
            stacks: list[halves.Suspended] = [[] for _ in parts]
            pool = ThreadPoolExecutor(len(parts) or 1, "ding_like-parallel")
            futures = [pool.submit(branch, fn, ctx, stack) for fn, stack in zip(parts, stacks, strict=True)]
            pool.shutdown(wait=False)
            wait(futures)
            # Second halves join in the order of the arguments, whichever thread finished first.
            self._thread.suspended.extend(generator for stack in stacks for generator in stack)
            for future in futures:
                future.result()

        return Group(parts, run, concurrent=True)

    # Running.

    def run(self, max_step: int = int(1e12)) -> None:
        """Iterate until `finish` is set, or for `max_step` iterations, counting those before a resume."""
        if not self._middleware:
            return
        try:
            with DeferredSignals() as signals:
                self._run(max_step, signals)
        except BaseException as error:
            try:
                raise halves.deliver(error, self._thread.suspended)
            finally:
                self.stop()

    def _run(self, max_step: int, signals: DeferredSignals) -> None:
        if self._ctx_is_used:
            self.renew()
        if self._has_run:
            self.finish = False
        self._has_run = True
        check_order([fn for fn, _ in self._middleware], self.ctx)
        members, experiment, end = self._members(), Experiment.current, self.ctx.total_step + max_step
        hooked = [member for member in members if isinstance(member, Middleware)]
        if experiment is not None:
            experiment.begin(self.ctx, members)
        for member in hooked:
            member.on_start(self.ctx)

        while self.ctx.stop_reason is None and self.ctx.total_step < end:
            # Set early, so that the middleware of the last iteration can see it.
            self._finish = self._finish or self.ctx.total_step + 1 >= end
            self._iterate()
            if self.finish or signals.received:
                break
            self.renew()
            if experiment is not None:
                experiment.save_if_due(self.ctx, members)

        if self.ctx.stop_reason is None:
            at_end = self.ctx.total_step + self._ctx_is_used >= end
            self.ctx.stop_reason = "max_step" if at_end else "finish" if self._finish else "interrupted"
        # Evaluators go first, so that savers and loggers see the last result wherever they stand.
        for member in sorted(hooked, key=lambda member: "eval_value" not in declared(member, "writes")):
            member.on_finish(self.ctx)
        if experiment is not None:
            experiment.save(self.ctx.renew() if self._ctx_is_used else self.ctx, members)

    def _iterate(self) -> None:
        ctx, suspended = self.ctx, self._thread.suspended
        self._ctx_is_used = True
        for fn in self._pipeline:
            halves.first_half(fn, ctx, suspended)
        halves.second_halves(suspended)

    def _members(self) -> list[Any]:
        return with_inner_middleware(fn for fn, _ in self._middleware)

    def forward(self, fn: AnyMiddleware, ctx: Any = None) -> None:
        """Run a middleware's first half. Its second waits for `backward`."""
        halves.first_half(fn, self.ctx if ctx is None else ctx, self._thread.suspended)

    def backward(self) -> None:
        """Run the waiting second halves, last first."""
        halves.second_halves(self._thread.suspended)

    def renew(self) -> Self:
        self.ctx, self._ctx_is_used = self.ctx.renew(), False
        return self

    def sync(self) -> Self:
        """Return at once: no middleware is ever left running in the background."""
        return self

    # Roles, labels and events.

    def add_role(self, role: Role | str) -> None:
        self.roles.add(Role(role))

    def has_role(self, role: Role | str) -> bool:
        """True for every role while none was added."""
        return Role(role) in self.roles or not self.roles

    def match_labels(self, patterns: str | Iterable[str]) -> bool:
        patterns = [patterns] if isinstance(patterns, str) else patterns
        return any(fnmatch.fnmatchcase(label, pattern) for pattern in patterns for label in self.labels)

    def on(self, event: str, fn: Listener) -> None:
        self._events.listen(event, fn, once=False)

    def once(self, event: str, fn: Listener) -> None:
        self._events.listen(event, fn, once=True)

    def off(self, event: str, fn: Listener | None = None) -> None:
        """Remove `fn`, or every listener, from the events that match the glob."""
        self._events.off(event, fn)

    def emit(self, event: str, *args: Any, only_remote: bool = False, only_local: bool = False, **kwargs: Any) -> None:
        """Call the listeners on a background thread. An error in one is raised by the next `emit`, or by `stop`."""
        if only_remote and only_local:
            raise ValueError("Pass only_remote or only_local, not both.")
        if not only_remote:
            self._events.emit(event, args, kwargs)

    def wait_for(self, event: str, timeout: float = math.inf, ignore_timeout_exception: bool = True) -> Any:
        """Block until the event is next emitted, and return its `(args, kwargs)`."""
        result = self._events.wait_for(event, timeout)
        if result is None and not ignore_timeout_exception:
            raise TimeoutError(f"The event '{event}' was not emitted within {timeout:g} s.")
        return result


def _real_middleware(fns: Iterable[AnyMiddleware]) -> list[AnyMiddleware]:
    for fn in fns:
        require_middleware(fn)
    return [fn for fn in fns if not isinstance(fn, VoidMiddleware)]


task = Task()

"""The task: runs a chain of middleware, one context per iteration."""

import fnmatch
import math
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any, ClassVar, Self

from ding_like.config.run_tools import RUN_TOOLS
from ding_like.framework import generators
from ding_like.framework.context import Context
from ding_like.framework.declarations import (
    AnyMiddleware,
    Group,
    Middleware,
    Role,
    VoidMiddleware,
    require_middleware,
)
from ding_like.framework.ending import Ending
from ding_like.framework.eval_readers import noting_collection, usages_in
from ding_like.framework.events import Events, Listener
from ding_like.framework.experiment import Experiment
from ding_like.framework.members import with_inner_middleware
from ding_like.framework.order import check_order
from ding_like.framework.profile import Profile
from ding_like.framework.rescue import Rescue
from ding_like.framework.run import Run
from ding_like.framework.signals import DeferredSignals
from ding_like.utils.errors import PipelineError
from ding_like.utils.router import Router, router
from ding_like.utils.streams import isolated_randomness
from ding_like.utils.terminal import forgiving_output

Lock = bool | AbstractContextManager[Any]


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.suspended: generators.Suspended = []


class Task:
    """Register middleware with `use` inside `with task.start(...)`, then call `run`."""

    role = Role
    _in_progress: ClassVar[list["Task"]] = []

    def __init__(self, router: Router | None = None) -> None:
        self.router, self.running = router or Router(), False
        self._clear(Context(), ())

    @property
    def _experiment(self) -> Experiment | None:
        """The run's folder and snapshots belong to the outermost task, not to one inside its middleware."""
        return Experiment.current if self._in_progress[:1] in ([], [self]) else None

    def _clear(self, ctx: Context, labels: Iterable[str]) -> None:
        self.ctx: Any = ctx
        self.labels = {*self.router.task_labels, *labels}
        self.roles = set(map(Role, self.router.roles))
        self._middleware: list[tuple[AnyMiddleware, Lock]] = []
        self._wrappers: list[Callable[[AnyMiddleware], AnyMiddleware]] = []
        self._pipeline: list[AnyMiddleware] = []
        self._profile: Profile | None = None
        self._events, self._thread, self._lock = Events(), _ThreadState(), threading.RLock()
        self._finish = self._ctx_is_used = False
        self._end: float | None = None
        """The `total_step` at which the latest `run` was to end."""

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
        self._refuse_inside_run("start")
        if self._experiment is not None and self._experiment.has_begun:
            self.stop()  # A task that was never stopped must not share its run folder with this one.
        self._release()
        self._clear(Context() if ctx is None else ctx, [labels] if isinstance(labels, str) else labels or ())
        self.running, self.router.events = True, self._events
        return self

    @forgiving_output()
    def stop(self) -> None:
        """Close the envs, flush the logs and release the run folder. `ctx` stays readable.

        Called during `run`, it only sets `finish`, as the rest of the iteration still needs the envs.
        """
        if self in self._in_progress:
            self.finish = True
            return
        with ExitStack() as cleanup:
            if self._experiment is not None:
                cleanup.callback(Experiment.close_current)
            self._release()

    def _stop_after(self, error: BaseException) -> None:
        """Stop without hiding the error that is the reason for it."""
        try:
            self.stop()
        except Exception as later:
            error.add_note(f"Closing the task then raised {type(later).__name__}: {later}")

    def _refuse_inside_run(self, method: str) -> None:
        if self in self._in_progress:
            raise PipelineError(
                f"task.{method}() was called during task.run(). Give the inner pipeline its own Task()."
            )

    def _release(self) -> None:
        with ExitStack() as cleanup:
            cleanup.callback(self.router.leave)
            for member in self._members():
                if isinstance(member, Middleware):
                    cleanup.callback(member.on_close)
            cleanup.callback(self._events.close)
            self._events, self._middleware, self._pipeline, self.running = Events(), [], [], False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: Any, error: BaseException | None, _traceback: Any) -> None:
        if error is None:
            self.stop()
        else:
            self._stop_after(error)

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
        self._rebuild()
        return self

    def _rebuild(self) -> None:
        self._pipeline = [self._runnable(fn, lock) for fn, lock in self._middleware]

    def _runnable(self, fn: AnyMiddleware, lock: Lock) -> AnyMiddleware:
        runnable = noting_collection(fn, generators.decorated(fn, self._wrappers))
        if self._profile is not None:
            runnable = self._around_halves(runnable, self._profile.stage(fn))
        return self._locked(runnable, lock)

    def _locked(self, fn: AnyMiddleware, lock: Lock) -> AnyMiddleware:
        return self._around_halves(fn, self._lock if lock is True else lock) if lock else fn

    def _around_halves(self, fn: AnyMiddleware, block: AbstractContextManager[Any]) -> AnyMiddleware:
        return generators.within(fn, block, lambda: self._thread.suspended)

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
            return generators.SecondHalf(pending[earlier:], pending)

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

        def branch(fn: AnyMiddleware, ctx: Any, suspended: generators.Suspended) -> None:
            self._thread.suspended = suspended
            self.forward(fn, ctx)

        def run(ctx: Any) -> None:
            stacks: list[generators.Suspended] = [[] for _ in parts]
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

    @forgiving_output()
    def run(self, max_step: int = int(1e12)) -> None:
        """Iterate until `finish` is set, or for `max_step` iterations, counting those before a resume."""
        self._refuse_inside_run("run")
        if not self._middleware and not self.router.is_worker:
            return
        self._in_progress.append(self)
        try:
            with self._following_config(), DeferredSignals() as signals:
                self._run(max_step, signals)
        except BaseException as raised:
            try:
                error = generators.deliver(raised, self._thread.suspended)
            finally:
                self._in_progress.remove(self)
            self._stop_after(error)
            if error is raised:
                raise
            raise error  # noqa: B904 (a generator raised it, and chose its cause)
        self._in_progress.remove(self)

    def _following_config(self) -> AbstractContextManager[Any]:
        if self._in_progress != [self]:  # The config is the outermost task's.
            return nullcontext()
        return RUN_TOOLS.get("following_config")(self, [fn for fn, _ in self._middleware], self._experiment)

    def _run(self, max_step: int, signals: DeferredSignals) -> None:
        if self._ctx_is_used:
            self.renew()
        if self._end is not None:
            self.finish = False
        # After a resume the count may be past the end of the last run, and those iterations belong to this one.
        self._end = end = min(self.ctx.total_step, math.inf if self._end is None else self._end) + max_step
        is_plain = not (self._wrappers or self.router.is_active)
        self.ctx.run = Run(Experiment.current, [fn for fn, _ in self._middleware if is_plain], end - 1)
        self.ctx.run.is_finishing = lambda: self.finish
        if self.router.is_active:
            self._middleware = self.router.link.arrange(self._middleware, self.ctx)
            self._rebuild()
            self.router.link.serve(self, self._pipeline, self._members())  # Only the leading learner comes back.
        else:
            check_order([fn for fn, _ in self._middleware], self.ctx)
        members, experiment = self._members(), self._experiment
        closing = self._begin(members, experiment)
        rescue = Rescue(experiment, members, holds_copies=not self.router.is_active)
        try:
            while self.ctx.stop_reason is None and self.ctx.total_step < end:
                if self.ctx.total_step + 1 >= end:
                    self._finish = True  # Early, so that the middleware of the last iteration can see it.
                self._iterate(closing)
                if self.finish or signals.received:
                    break
                self.renew()
                rescue.between_iterations(self.ctx)
            self._conclude(end, members, experiment)
        except BaseException as error:
            rescue.after(error, self.ctx, in_haste=signals.was_repeated)
            raise

    def _begin(self, members: list[Any], experiment: Experiment | None) -> list[Callable[[Any], None]]:
        """Restore or take a snapshot, and call the `on_start` hooks. Returns the hooks that end each iteration."""
        hooked = [member for member in members if isinstance(member, Middleware)]
        closing: list[Callable[[Any], None]] = [
            member.on_iteration_end
            for member in hooked
            if type(member).on_iteration_end is not Middleware.on_iteration_end
        ]
        if experiment is not None:
            experiment.begin(self.ctx, members)
        # An unbroken run calls no hooks at this point, so what they draw must not count.
        with isolated_randomness():
            for member in hooked:  # Before any evaluator stops the run on a score that has lost its meaning.
                if hasattr(member, "review_best"):
                    member.review_best(self.ctx, members)
        with isolated_randomness() if self.ctx.total_step else nullcontext():
            for member in hooked:
                member.on_start(self.ctx)
        if experiment is not None:
            experiment.undeclared.watch(members)  # Only now, as a resume repeats what the hooks have set up.
        if experiment is not None and experiment.cfg.runtime.profile:
            self._profile = Profile()
            self._rebuild()
            closing = [self._profile.timed_hook(hook) for hook in closing]
        return closing

    def _conclude(self, end: float, members: list[Any], experiment: Experiment | None) -> None:
        if self._profile is not None:
            self._profile.stop()
        if self.ctx.stop_reason is None:
            at_end = self.ctx.total_step + self._ctx_is_used >= end
            self.ctx.stop_reason = "max_step" if at_end else "finish" if self._finish else "interrupted"
        self.ending(members).finish_and_save(self.ctx, experiment, self._ctx_is_used, self.ctx.total_step > end)
        if experiment is not None and self._profile is not None:
            self._profile.report(experiment.folder, members)

    def ending(self, members: list[Any]) -> Ending:
        """Internal: the end of a run, also for a process that serves a remote learner."""
        pipeline = [(fn, run) for (fn, _), run in zip(self._middleware, self._pipeline, strict=True)]
        return Ending(usages_in(pipeline), members, self._thread.suspended)

    def _iterate(self, closing: Iterable[Callable[[Any], None]]) -> None:
        ctx, suspended = self.ctx, self._thread.suspended
        self._ctx_is_used = True
        for fn in self._pipeline:
            if (result := fn(ctx)) is not None:
                generators.suspend(fn, result, suspended)
        generators.second_halves(suspended)
        for hook in closing:
            hook(ctx)

    def _members(self) -> list[Any]:
        return with_inner_middleware(fn for fn, _ in self._middleware)

    def forward(self, fn: AnyMiddleware, ctx: Any = None) -> None:
        """Run a middleware's first half. Its second waits for `backward`."""
        if self not in self._in_progress:  # The script iterates by hand.
            self.ctx.run.experiment = Experiment.current
        generators.first_half(fn, self.ctx if ctx is None else ctx, self._thread.suspended)

    def backward(self) -> None:
        """Run the waiting second halves, last first."""
        generators.second_halves(self._thread.suspended)

    def renew(self) -> Self:
        self.ctx, self._ctx_is_used = self.ctx.renew(), False
        return self

    def sync(self) -> Self:
        """Return at once: no middleware is ever left running in the background."""
        return self

    # Roles, labels and events.

    def add_role(self, role: Role | str) -> None:
        if self.router.is_active:
            self.router.link.confirm_role(Role(role))
        else:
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
        if self.router.is_active and not only_local:
            self.router.link.emit(event, args, kwargs)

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


task = Task(router)

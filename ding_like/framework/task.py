"""The task: runs a chain of middleware, one context per iteration."""

import fnmatch
import math
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any, ClassVar, Self

from ding_like.framework import generators, groups
from ding_like.framework.chain import Chain, Entry
from ding_like.framework.context import Context
from ding_like.framework.declarations import AnyMiddleware, Role, VoidMiddleware, require_middleware
from ding_like.framework.ending import Ending
from ding_like.framework.events import Events, Listener
from ding_like.framework.experiment import Experiment
from ding_like.framework.members import with_hooks
from ding_like.framework.order import check_order
from ding_like.framework.rescue import Rescue
from ding_like.framework.run import Run
from ding_like.framework.signals import DeferredSignals
from ding_like.utils.errors import PipelineError
from ding_like.utils.registry import RUN_TOOLS
from ding_like.utils.router import Router, router
from ding_like.utils.streams import isolated_randomness
from ding_like.utils.terminal import forgiving_output

Lock = bool | AbstractContextManager[object]


class Task:
    """Runs a pipeline of middleware in a loop. Most scripts use the ready-made instance, `task`.

    Add middleware with `use` inside `with task.start(...)`, then call `run`.

    Attributes:
        ctx: The current context. It stays readable after the run.
        labels: `standalone`, and the labels given to `start`.
    """

    role = Role
    """The `Role` enum, as in `task.role.LEARNER`."""
    in_progress: ClassVar[list["Task"]] = []
    """The tasks that are inside `run`, the outermost first."""

    def __init__(self, router: Router | None = None) -> None:
        self.router, self.running = router or Router(), False
        self._thread = generators.ThreadState()
        self._clear(Context(), ())

    @property
    def _experiment(self) -> Experiment | None:
        """The run's folder and snapshots belong to the outermost task, not to one inside its middleware."""
        return Experiment.current if self.in_progress[:1] in ([], [self]) else None

    def _clear(self, ctx: Context, labels: Iterable[str]) -> None:
        self.ctx, self._shared = ctx, Run()
        self.labels = {*self.router.task_labels, *labels}
        self.roles = set(map(Role, self.router.roles))
        self.chain, self._thread.suspended = Chain(self._thread), []
        self._events, self._lock = Events(), threading.RLock()
        self._finish = self._ctx_is_used = False
        self.has_concluded = False
        """Whether a `run` has got as far as its last snapshot, as it does after one Ctrl-C too."""
        self._end: float | None = None
        """The `total_step` at which the latest `run` was to end."""

    def start(
        self,
        async_mode: bool = False,
        n_async_workers: int = 3,
        ctx: Context | None = None,
        labels: Iterable[str] | None = None,
    ) -> Self:
        """Begin a new, empty pipeline. Use the result in a `with` block, whose end calls `stop`.

        Args:
            ctx: The first iteration's context, such as `OnlineRLContext()`.
            labels: Names for `match_labels`.
            async_mode: Must be false. Use `parallel` for threads.
            n_async_workers: Ignored.
        """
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
        if self in self.in_progress:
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
        if self in self.in_progress:
            raise PipelineError(
                f"task.{method}() was called during task.run(). Give the inner pipeline its own Task()."
            )

    def _release(self) -> None:
        with ExitStack() as cleanup:
            cleanup.callback(self._shared.clear)  # Not the context's, which may be an outer task's.
            cleanup.callback(self.router.leave)
            for member in with_hooks(self.chain.members()):
                cleanup.callback(member.on_close)
            cleanup.callback(self._events.close)
            self.chain.clear()
            self._events, self.running = Events(), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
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
        """Append a middleware: a callable of the context, or a generator that yields once.

        A generator's **first half** is the code before its `yield`. Its **second half** runs after all later
        middleware, so second halves run in reverse order.

        Args:
            fn: The middleware. The result of `void()` is dropped.
            lock: A lock to hold during each half, or `True` for the task's own lock.
        """
        require_middleware(fn)
        if not isinstance(fn, VoidMiddleware):
            self.chain.add(Entry(fn, self._blocks(lock)))
        return self

    def use_wrapper(self, decorator: Callable[[AnyMiddleware], AnyMiddleware]) -> Self:
        """Apply a decorator, such as `StepTimer()`, to every middleware, including those added later."""
        self.chain.wrappers.append(decorator)
        self.chain.rebuild(self.chain.entries)
        return self

    def _blocks(self, lock: Lock) -> tuple[AbstractContextManager[object], ...]:
        return (self._lock if lock is True else lock,) if lock else ()

    def void(self) -> VoidMiddleware:
        """Return a placeholder that `use` drops."""
        return VoidMiddleware()

    def wrap(self, fn: AnyMiddleware, lock: Lock = False) -> AnyMiddleware:
        """Prepare a middleware to be called from inside another.

        The result, `forward(ctx)`, runs the code before the `yield`. It returns `backward()`, which you may call to run
        the rest early.
        """
        require_middleware(fn)
        return groups.wrapped(fn, generators.within(fn, self._blocks(lock), self._thread), self.forward, self._thread)

    def serial(self, *fns: AnyMiddleware) -> AnyMiddleware:
        """Combine middleware into one that runs them in order."""
        return groups.serial(fns, self.forward)

    def parallel(self, *fns: AnyMiddleware) -> AnyMiddleware:
        """Combine middleware into one that runs them on threads, each up to its `yield`, and waits for all."""
        return groups.parallel(fns, self.forward, self._thread)

    # Running.

    @forgiving_output()
    def run(self, max_step: int = int(1e12)) -> None:
        """Loop until a middleware ends the run, or for `max_step` iterations, including those before a resume.

        Raises:
            PipelineError: Before the first step, if a middleware is missing or misplaced. Also if there are two
                evaluators, or if one collector would overwrite another's unused rollout.
        """
        self._refuse_inside_run("run")
        if not self.chain.entries and not self.router.is_worker:
            return
        self.in_progress.append(self)
        try:
            with self._following_config(), DeferredSignals() as signals:
                self._run(max_step, signals)
        except BaseException as raised:
            try:
                error = generators.deliver(raised, self._thread.suspended)
            finally:
                self.in_progress.remove(self)
            self._stop_after(error)
            if error is raised:
                raise
            raise error  # noqa: B904 (a generator raised it, and chose its cause)
        self.in_progress.remove(self)

    def _following_config(self) -> AbstractContextManager[object]:
        if self.in_progress != [self]:  # The config is the outermost task's.
            return nullcontext()
        return RUN_TOOLS.get("following_config")(self, self._experiment)

    def _run(self, max_step: int, signals: DeferredSignals) -> None:
        if self._ctx_is_used:
            self.renew()
        if self._end is not None:
            self.finish = False
        # After a resume the count may be past the end of the last run, and those iterations belong to this one.
        self._end = end = min(self.ctx.total_step, math.inf if self._end is None else self._end) + max_step
        is_plain = not (self.chain.wrappers or self.router.is_active)
        stages = self.chain.middleware if is_plain else []
        self.ctx._run = self._shared = Run(Experiment.current, stages, end - 1, lambda: self.finish)
        if self.router.is_active:
            self.router.link.enter(self)  # A worker serves the chief in there, and never comes back.
        else:
            check_order(self.chain.middleware, self.ctx)
        members, experiment = self.chain.members(), self._experiment
        self._begin(members, experiment)
        rescue = Rescue(experiment, members, holds_copies=not self.router.is_active)
        try:
            while self.ctx.stop_reason is None and self.ctx.total_step < end:
                if self.ctx.total_step + 1 >= end:
                    self._finish = True  # Early, so that the middleware of the last iteration can see it.
                self._ctx_is_used = True
                self.chain.iterate(self.ctx)
                if self.finish or signals.received:
                    break
                self.renew()
                rescue.between_iterations(self.ctx)
            self._conclude(end, members, experiment)
        except BaseException as error:
            rescue.after(error, self.ctx, snapshot_only=signals.was_repeated)
            raise

    def _begin(self, members: Sequence[object], experiment: Experiment | None) -> None:
        """Restore or take a snapshot, and call the `on_start` hooks."""
        if experiment is not None:
            experiment.begin(self.ctx, members)
        with isolated_randomness():
            for member in with_hooks(members):  # Before an evaluator stops the run on a score that means nothing now.
                member.review_best(self.ctx, members)
        self.chain.start(self.ctx, members, is_resumed=self.ctx.total_step > 0)
        if experiment is not None:
            experiment.state.watch(members)  # Only now, as a resume repeats what the hooks have set up.
            if experiment.cfg.runtime.profile:
                self.chain.start_profile()

    def _conclude(self, end: float, members: Sequence[object], experiment: Experiment | None) -> None:
        if (profile := self.chain.profile) is not None:
            profile.stop()
        if self.ctx.stop_reason is None:
            at_end = self.ctx.total_step + self._ctx_is_used >= end
            self.ctx.stop_reason = "max_step" if at_end else "finish" if self._finish else "interrupted"
        Ending(self.chain, members).finish_and_save(self.ctx, experiment, self._ctx_is_used, self.ctx.total_step > end)
        if experiment is not None and profile is not None:
            profile.report(experiment.folder, members)
        self.has_concluded = True

    def forward(self, fn: AnyMiddleware, ctx: Context | None = None) -> None:
        """Run a middleware up to its `yield`. The rest waits for `backward`.

        With `forward`, `backward` and `renew` you can run an iteration by hand, without hooks or snapshots.
        """
        ctx = self.ctx if ctx is None else ctx
        if isinstance(ctx, Context):  # The script may iterate by hand.
            ctx._run.experiment = Experiment.current
        generators.first_half(fn, ctx, self._thread.suspended)

    def backward(self) -> None:
        """Run the waiting code after each `yield`, in reverse order."""
        generators.second_halves(self._thread.suspended)

    def renew(self) -> Self:
        """Replace `ctx` with the next iteration's context."""
        self.ctx, self._ctx_is_used = self.ctx.renew(), False
        return self

    def sync(self) -> Self:
        """Return at once: no middleware is ever left running in the background."""
        return self

    # Roles, labels and events.

    def add_role(self, role: Role | str) -> None:
        """Give this process a role. A task to which none was added has every role."""
        if self.router.is_active:
            self.router.link.confirm_role(Role(role))
        else:
            self.roles.add(Role(role))

    def has_role(self, role: Role | str) -> bool:
        """Return whether this process has the role. True for every role until one is added."""
        return Role(role) in self.roles or not self.roles

    def match_labels(self, patterns: str | Iterable[str]) -> bool:
        """Return whether any of the task's `labels` matches any of these glob patterns."""
        patterns = [patterns] if isinstance(patterns, str) else patterns
        return any(fnmatch.fnmatchcase(label, pattern) for pattern in patterns for label in self.labels)

    def on(self, event: str, fn: Listener) -> None:
        """Call `fn` each time the event is emitted. All listeners share one background thread."""
        self._events.listen(event, fn, once=False)

    def once(self, event: str, fn: Listener) -> None:
        """Call `fn` only the next time the event is emitted."""
        self._events.listen(event, fn, once=True)

    def off(self, event: str, fn: Listener | None = None) -> None:
        """Remove `fn`, or every listener, from the events that match the glob."""
        self._events.off(event, fn)

    def emit(
        self, event: str, *args: object, only_remote: bool = False, only_local: bool = False, **kwargs: object
    ) -> None:
        """Call the listeners on a background thread. An error in one is raised by the next `emit`, or by `stop`."""
        if only_remote and only_local:
            raise ValueError("Pass only_remote or only_local, not both.")
        if not only_remote:
            self._events.emit(event, args, kwargs)
        if self.router.is_active and not only_local:
            self.router.link.emit(event, args, kwargs)

    def wait_for(self, event: str, timeout: float = math.inf, ignore_timeout_exception: bool = True) -> Any:
        """Block until the event is next emitted, and return its `(args, kwargs)`, or `None` on timeout."""
        result = self._events.wait_for(event, timeout)
        if result is None and not ignore_timeout_exception:
            raise TimeoutError(f"The event '{event}' was not emitted within {timeout:g} s.")
        return result


task = Task(router)
"""The ready-made `Task` that scripts use."""

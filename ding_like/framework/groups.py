"""Fusing middleware into one, for `task.wrap`, `task.serial` and `task.parallel`."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass

from ding_like.framework.context import Context
from ding_like.framework.declarations import AnyMiddleware, Group, VoidMiddleware, require_middleware
from ding_like.framework.generators import Suspended, ThreadState, second_halves

Forward = Callable[[AnyMiddleware, Context], None]
"""`task.forward`, which runs a middleware's first half."""


@dataclass
class SecondHalf:
    """What `task.wrap(fn)(ctx)` returns: calling it runs the second half now."""

    own: Suspended
    pending: Suspended

    def __call__(self) -> None:
        while self.own:
            generator = self.own.pop()
            if generator in self.pending:
                self.pending.remove(generator)
            second_halves([generator])


def wrapped(fn: AnyMiddleware, runnable: AnyMiddleware, forward: Forward, thread: ThreadState) -> Group:
    def run(ctx: Context) -> SecondHalf:
        pending = thread.suspended
        earlier = len(pending)
        forward(runnable, ctx)
        return SecondHalf(pending[earlier:], pending)

    return Group([fn], run)


def serial(fns: Sequence[AnyMiddleware], forward: Forward) -> Group:
    parts = _without_voids(fns)

    def run(ctx: Context) -> None:
        for fn in parts:
            forward(fn, ctx)

    return Group(parts, run)


def parallel(fns: Sequence[AnyMiddleware], forward: Forward, thread: ThreadState) -> Group:
    parts = _without_voids(fns)

    def branch(fn: AnyMiddleware, ctx: Context, suspended: Suspended) -> None:
        thread.suspended = suspended
        forward(fn, ctx)

    def run(ctx: Context) -> None:
        stacks: list[Suspended] = [[] for _ in parts]
        pool = ThreadPoolExecutor(len(parts) or 1, "ding_like-parallel")
        futures = [pool.submit(branch, fn, ctx, stack) for fn, stack in zip(parts, stacks, strict=True)]
        pool.shutdown(wait=False)
        wait(futures)
        # Second halves join in the order of the arguments, whichever thread finished first.
        thread.suspended.extend(generator for stack in stacks for generator in stack)
        for future in futures:
            future.result()

    return Group(parts, run, concurrent=True)


def _without_voids(fns: Sequence[AnyMiddleware]) -> list[AnyMiddleware]:
    for fn in fns:
        require_middleware(fn)
    return [fn for fn in fns if not isinstance(fn, VoidMiddleware)]

"""Decorators for `task.use_wrapper`."""

import time
from collections import deque
from collections.abc import Generator

from ding_like.framework import generators
from ding_like.framework.context import Context
from ding_like.framework.declarations import AnyMiddleware, name_of, require_interval

__all__ = ["StepTimer"]


class StepTimer:
    """Prints how long each middleware takes. Turn it on with `task.use_wrapper(StepTimer())`.

    Args:
        print_per_step: The number of iterations between reports.
        smooth_window: The number of recent iterations in the printed mean.
    """

    def __init__(self, print_per_step: int = 1, smooth_window: int = 10) -> None:
        self.print_per_step = require_interval(self, "print_per_step", print_per_step)
        self.smooth_window = require_interval(self, "smooth_window", smooth_window)

    def __call__(self, fn: AnyMiddleware) -> AnyMiddleware:
        recent: deque[float] = deque(maxlen=self.smooth_window)

        def timed(ctx: Context) -> Generator[None, None, None]:
            suspended: generators.Suspended = []
            start = time.perf_counter()
            generators.first_half(fn, ctx, suspended)
            spent = time.perf_counter() - start
            try:
                yield
            except BaseException as error:
                raise generators.deliver(error, suspended)  # noqa: B904
            start = time.perf_counter()
            generators.second_halves(suspended)
            recent.append(1000 * (spent + time.perf_counter() - start))
            if ctx.total_step % self.print_per_step == 0:
                print(f"{name_of(fn)}: {recent[-1]:.2f} ms, mean {sum(recent) / len(recent):.2f} ms")

        timed.__name__ = name_of(fn)
        return timed

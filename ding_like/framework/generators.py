"""Running the two halves of middleware: up to a generator's `yield`, and after it."""

import functools
import inspect
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from types import FunctionType, GeneratorType
from typing import Any

from ding_like.framework.declarations import AnyMiddleware, Middleware, name_of, uncalled_factory
from ding_like.utils.errors import PipelineError

Suspended = list[Generator[Any, None, Any]]
_DONE = object()
_MADE_BY_FACTORIES = (FunctionType, functools.partial, Middleware)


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


def first_half(fn: AnyMiddleware, ctx: Any, suspended: Suspended) -> None:
    if (result := fn(ctx)) is not None:
        suspend(fn, result, suspended)


def suspend(fn: AnyMiddleware, result: Any, suspended: Suspended) -> None:
    """Run a generator that `fn` returned up to its `yield`."""
    if isinstance(result, GeneratorType):
        if next(result, _DONE) is not _DONE:
            suspended.append(result)
    elif isinstance(result, _MADE_BY_FACTORIES):
        raise uncalled_factory(fn)


def second_halves(suspended: Suspended) -> None:
    while suspended:
        generator = suspended.pop()
        if next(generator, _DONE) is not _DONE:
            generator.close()
            raise PipelineError(
                f"{getattr(generator, '__qualname__', generator)} yields a second time. A middleware yields once: "
                "the code after that runs when the later middleware are done."
            )


def deliver(error: BaseException, suspended: Suspended) -> BaseException:
    """Raise `error` at each `yield`, last first. A generator may replace it, but never swallows it."""
    while suspended:
        generator = suspended.pop()
        try:
            generator.throw(error)
            generator.close()
        except StopIteration:
            pass
        except BaseException as raised:
            error = raised
    return error


def within(fn: AnyMiddleware, block: AbstractContextManager[Any], pending: Callable[[], Suspended]) -> AnyMiddleware:
    """Enter `block`, such as a lock, for each half. `pending` gives the task's waiting second halves."""

    def run(ctx: Any) -> Generator[None, None, None]:
        waiting = pending()
        earlier = len(waiting)
        with block:
            first_half(fn, ctx, waiting)
        # This takes in the second halves of whatever `fn` ran through the task, as `serial` does.
        suspended = waiting[earlier:]
        del waiting[earlier:]
        if suspended:
            try:
                yield
            except BaseException as error:
                with block:
                    raise deliver(error, suspended)  # noqa: B904
            with block:
                second_halves(suspended)

    run.__name__ = name_of(fn)
    return run


def decorated(fn: AnyMiddleware, wrappers: Sequence[Callable[[AnyMiddleware], AnyMiddleware]]) -> AnyMiddleware:
    """Apply wrappers, and notice one that calls a generator middleware without running it."""
    if not wrappers:
        return fn
    results: list[Any] = []

    def innermost(ctx: Any) -> Any:
        results[:] = [fn(ctx)]
        return results[0]

    innermost.__name__ = innermost.__qualname__ = name_of(fn)
    outermost: AnyMiddleware = innermost
    for wrapper in wrappers:
        outermost = wrapper(outermost)
        if not callable(outermost):
            raise PipelineError(f"The wrapper {name_of(wrapper)} must return a middleware, but returned {outermost!r}.")

    def run(ctx: Any) -> Any:
        result = outermost(ctx)
        inner = results.pop() if results else None
        dropped = isinstance(inner, GeneratorType) and inspect.getgeneratorstate(inner) == inspect.GEN_CREATED
        if dropped and not isinstance(result, GeneratorType):
            raise PipelineError(
                f"A wrapper never ran {name_of(fn)}, which is a generator. Return the result of fn(ctx)."
            )
        return result

    run.__name__ = name_of(fn)
    return run

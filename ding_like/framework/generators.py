"""Running the two halves of middleware: up to a generator's `yield`, and after it."""

import functools
import inspect
import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager
from types import FunctionType, GeneratorType

from ding_like.framework.context import Context
from ding_like.framework.declarations import AnyMiddleware, Middleware, name_of, uncalled_factory
from ding_like.utils.errors import PipelineError

Suspended = list["GeneratorType[object, None, object]"]
_DONE = object()
_MADE_BY_FACTORIES = (FunctionType, functools.partial, Middleware)


class ThreadState(threading.local):
    """The second halves that wait on this thread, the latest last."""

    def __init__(self) -> None:
        self.suspended: Suspended = []


def first_half(fn: AnyMiddleware, ctx: Context, suspended: Suspended) -> None:
    if (result := fn(ctx)) is not None:
        suspend(fn, result, suspended)


def suspend(fn: AnyMiddleware, result: object, suspended: Suspended) -> None:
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
                f"{generator.__qualname__} yields a second time. A middleware yields once: "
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


def within(fn: AnyMiddleware, blocks: Sequence[AbstractContextManager[object]], thread: ThreadState) -> AnyMiddleware:
    """Enter the blocks, such as a lock, for each half. The last is the outermost."""
    if not blocks:
        return fn
    fn, block = within(fn, blocks[:-1], thread), blocks[-1]

    def run(ctx: Context) -> Generator[None, None, None]:
        waiting = thread.suspended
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
    results: list[object] = []

    def innermost(ctx: Context) -> object:
        results[:] = [fn(ctx)]
        return results[0]

    innermost.__name__ = innermost.__qualname__ = name_of(fn)
    outermost: AnyMiddleware = innermost
    for wrapper in wrappers:
        outermost = wrapper(outermost)
        if not callable(outermost):
            raise PipelineError(f"The wrapper {name_of(wrapper)} must return a middleware, but returned {outermost!r}.")

    def run(ctx: Context) -> object:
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

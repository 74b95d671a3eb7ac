"""A task's middleware in order, each with its wrappers and locks, and one pass through them."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from ding_like.framework import generators
from ding_like.framework.context import Context
from ding_like.framework.declarations import AnyMiddleware, Middleware
from ding_like.framework.eval_readers import noting_collection
from ding_like.framework.members import with_hooks, with_inner_middleware
from ding_like.framework.profile import Profile
from ding_like.utils.streams import isolated_randomness


class Entry(NamedTuple):
    middleware: AnyMiddleware
    blocks: tuple[AbstractContextManager[object], ...] = ()
    """Entered around each half, as a lock is."""


class Chain:
    def __init__(self, thread: generators.ThreadState) -> None:
        self.thread = thread
        self.entries: list[Entry] = []
        self.wrappers: list[Callable[[AnyMiddleware], AnyMiddleware]] = []
        self.runnables: list[AnyMiddleware] = []
        """What is called for each entry."""
        self.profile: Profile | None = None
        self._end_hooks: list[AnyMiddleware] = []

    @property
    def middleware(self) -> list[AnyMiddleware]:
        return [entry.middleware for entry in self.entries]

    def members(self) -> list[object]:
        return with_inner_middleware(self.middleware)

    def add(self, entry: Entry) -> None:
        runnable = noting_collection(entry.middleware, generators.decorated(entry.middleware, self.wrappers))
        timer = () if self.profile is None else (self.profile.timer(entry.middleware),)
        self.runnables.append(generators.within(runnable, (*timer, *entry.blocks), self.thread))
        self.entries.append(entry)

    def rebuild(self, entries: Iterable[Entry]) -> None:
        self.entries, self.runnables = [], []
        for entry in entries:
            self.add(entry)

    def clear(self) -> None:
        """Let go of the middleware, which may hold a large buffer."""
        self.entries, self.runnables, self._end_hooks = [], [], []

    def start(self, ctx: Context, members: Sequence[object], is_resumed: bool) -> None:
        """Call the `on_start` hooks. An unbroken run calls none midway, so after a resume their draws do not count."""
        hooked = with_hooks(members)
        with isolated_randomness() if is_resumed else nullcontext():
            for member in hooked:
                member.on_start(ctx)
        ending = (each for each in hooked if type(each).on_iteration_end is not Middleware.on_iteration_end)
        self._end_hooks = [each.on_iteration_end for each in ending]

    def start_profile(self) -> None:
        self.profile = Profile()
        self.rebuild(self.entries)
        self._end_hooks = list(map(self.profile.timed_hook, self._end_hooks))

    def iterate(self, ctx: Context) -> None:
        """Run the first halves, the second halves in reverse, and the `on_iteration_end` hooks."""
        suspended = self.thread.suspended
        for fn in self.runnables:
            if (result := fn(ctx)) is not None:
                generators.suspend(fn, result, suspended)
        generators.second_halves(suspended)
        for hook in self._end_hooks:
            hook(ctx)

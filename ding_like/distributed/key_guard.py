"""Refusing a middleware that uses a context key which never reaches the process that it was placed in."""

import functools
from typing import NoReturn

from ding_like.distributed.roles import NEVER_SEEN, PLACES
from ding_like.framework.context import Context
from ding_like.framework.declarations import Role
from ding_like.framework.task import Task
from ding_like.utils.errors import PipelineError


class KeyGuard:
    """Within the block those keys raise, where they would else be None and the middleware would silently do nothing."""

    def __init__(self, task: Task, middleware: str, role: Role) -> None:
        self._task, self._middleware, self._role = task, middleware, role

    def __enter__(self) -> None:
        # The context itself must stay, as the middleware may hand it on. So its class changes.
        self._ctx = self._task.ctx
        self._class: type = type(self._ctx)
        self._ctx.__class__ = _guarded_class(self._class, self._middleware, self._role)

    def __exit__(self, *_: object) -> None:
        self._ctx.__class__ = self._class


@functools.cache
def _guarded_class(kind: type, middleware: str, role: Role) -> type[Context]:
    def refuse(key: str, *_: object) -> NoReturn:
        needed = Role.COLLECTOR if key == "collect_kwargs" else Role.LEARNER
        raise PipelineError(
            f"{middleware} uses ctx.{key}, which means nothing in {PLACES[role]}, where it runs for lack of a role. "
            f"Set its attribute `role`, as in fn.role = Role.{needed.name}."
        )

    def show(ctx: Context) -> str:
        return f"{kind.__name__}({', '.join(f'{key}={value!r}' for key, value in vars(ctx).items() if key[0] != '_')})"

    keys = {key: property(functools.partial(refuse, key), functools.partial(refuse, key)) for key in NEVER_SEEN[role]}
    return type(kind.__name__, (kind,), {"__slots__": (), "__repr__": show, **keys})

"""The task runner, its contexts, and the run folder."""

from ding_like.framework.context import Context, OfflineRLContext, OnlineRLContext, RLContext
from ding_like.framework.declarations import Middleware, Role, VoidMiddleware
from ding_like.framework.experiment import ding_init
from ding_like.framework.run import Run
from ding_like.framework.task import Task, task

__all__ = [
    "Context",
    "Middleware",
    "OfflineRLContext",
    "OnlineRLContext",
    "RLContext",
    "Role",
    "Run",
    "Task",
    "VoidMiddleware",
    "ding_init",
    "task",
]

"""The training loop: the task that runs it, the contexts that carry its data, and the base class of middleware.

A run ends in one of these ways. `ctx.stop_reason` records which.

| Cause | `ctx.stop_reason` |
|---|---|
| A limit | `max_step`, `max_env_step`, `max_train_iter` or `stop_value` |
| A middleware | The text that it set, or `finish` if it set `task.finish` |
| SIGINT, SIGTERM or SIGHUP | `interrupted` |

In each case the iteration finishes, the `on_finish` hooks run, and a snapshot is saved. After a signal, `task.run` then
raises `KeyboardInterrupt` or `SystemExit`. A second SIGINT or SIGTERM stops the run at once. A SIGHUP that your program
handles, or ignores as under `nohup`, is left alone. A process that a middleware forks gets the signal handlers from
before the run. Output to a closed terminal or a dead pipe is dropped.

After an exception, the last finite weights go to `final.pth.tar`, and a recent snapshot is written. The exception is
raised at each waiting `yield`, where a middleware can replace it but not suppress it. Then the envs are closed and the
logs are flushed.
"""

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

"""What passes data and weights between the processes of a run. One process has nothing to pass."""

from typing import Any

from ding_like.framework.declarations import VoidMiddleware
from ding_like.framework.task import task
from ding_like.utils.errors import PipelineError


def ContextExchanger(skip_n_iter: int = 1, storage_loader: None = None) -> VoidMiddleware:
    """Return a placeholder that `task.use` drops: all middleware of a process share its context."""
    return _in_one_process("ContextExchanger")


def ModelExchanger(model: Any, model_loader: None = None) -> VoidMiddleware:
    """Return a placeholder that `task.use` drops: the views of a policy share its model."""
    return _in_one_process("ModelExchanger")


def _in_one_process(name: str) -> VoidMiddleware:
    if task.router.is_active:
        raise PipelineError(f"{name} cannot reach other processes. Run the script in one.")
    return task.void()

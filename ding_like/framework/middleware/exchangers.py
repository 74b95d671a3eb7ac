"""Asking for data and weights to pass between the processes of a run. `ding_like.distributed` carries them."""

from torch import nn

from ding_like.framework.declarations import VoidMiddleware
from ding_like.utils.errors import PipelineError
from ding_like.utils.router import router


def ContextExchanger(skip_n_iter: int = 1, storage_loader: None = None) -> VoidMiddleware:
    """Accepted from DI-engine's scripts, and does nothing.

    On Ray, the task itself sends rollouts and evaluations between processes. Set `runtime.policy_lag` in place of
    `skip_n_iter`.
    """
    _refuse_loader("storage_loader", storage_loader)
    return VoidMiddleware()


def ModelExchanger(model: nn.Module, model_loader: None = None) -> VoidMiddleware:
    """On Ray, copy this module's weights from the learner to the other processes. Policies do not need this."""
    _refuse_loader("model_loader", model_loader)
    if not isinstance(model, nn.Module):
        raise PipelineError(f"ModelExchanger takes a torch module, but was given a {type(model).__name__}.")
    if router.is_active:
        router.link.models.append(model)
    return VoidMiddleware()


def _refuse_loader(name: str, loader: object) -> None:
    if loader is not None:
        raise PipelineError(f"Ray's object store carries data and weights. Leave out {name}.")

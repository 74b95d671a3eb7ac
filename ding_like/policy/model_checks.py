"""Refusing a model that would fail later, or would learn the wrong thing without failing."""

import inspect
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ding_like.utils.errors import ConfigError
from ding_like.utils.streams import isolated_randomness
from ding_like.utils.torch_internals import watch_for_writes
from ding_like.utils.tree import tree_leaves, tree_map


def require_built(model: Any) -> None:
    if not isinstance(model, nn.Module):
        raise ConfigError(f"The model must be an instance of torch.nn.Module, not {model!r}.")
    if any(map(nn.parameter.is_lazy, model.parameters())):
        raise ConfigError(f"{type(model).__name__} has lazy layers without weights. Call it once on a batch first.")


def takes_mode(model: nn.Module) -> bool:
    return "mode" in inspect.signature(model.forward).parameters


def require_same_parameters(model: nn.Module, trained: Iterable[Tensor]) -> None:
    known = set(trained)
    for name, parameter in model.named_parameters():
        if parameter.requires_grad and parameter not in known:
            raise ConfigError(
                f"The model's {name} was added, replaced or unfrozen after the policy was built, so no optimiser "
                "trains it. Finish the model first; to change weights later, use load_state_dict or copy_."
            )


def try_model(policy: Any) -> None:
    """Run the policy's `check_model` on a few observations of zeros."""
    # With as many rows as actions, an output along the wrong axis would pass.
    raw = policy.observations.empty(4 if policy.actions.size == 3 else 3)
    obs = policy.preprocess(tree_map(lambda leaf: torch.from_numpy(np.zeros_like(leaf)).to(policy.device), raw))
    _refuse_batch_norm_on_single_rows(policy)
    is_written = watch_for_writes(tree_leaves(obs))
    name = type(policy.model).__name__
    policy.eval()
    try:
        with torch.no_grad(), isolated_randomness():
            policy.check_model(obs)
            policy._modes.find_parts_without_grad(lambda: policy.check_model(obs))
    except ConfigError:
        raise
    except Exception as error:
        raise ConfigError(
            f"{name} does not fit {type(policy).__name__} on observations of shape {policy.model_config['obs_shape']} "
            f"and actions {policy.actions.space}. {type(error).__name__}: {str(error).rstrip('.')}. {policy.model_form}"
        ) from error
    if is_written():
        raise ConfigError(
            f"{name} changes its input in place, which would change the stored observations too. "
            "Write `x = x / 2` for `x /= 2`."
        )


def _refuse_batch_norm_on_single_rows(policy: Any) -> None:
    if policy.settings.learn.batch_size == 1 and any(isinstance(each, nn.BatchNorm1d) for each in policy.modules()):
        raise ConfigError("Batch norm needs policy.learn.batch_size of 2 or more. Raise it, or use layer norm.")


def parameters_behind(outputs: Iterable[Tensor], model: nn.Module) -> set[Tensor]:
    """Return the model's trainable parameters that the outputs depend on."""
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    total = torch.stack([output.sum() for output in outputs]).sum()
    if not total.requires_grad:
        return set()
    grads = torch.autograd.grad(total, trainable, allow_unused=True)
    return {parameter for parameter, grad in zip(trainable, grads, strict=True) if grad is not None}

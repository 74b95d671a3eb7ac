"""Trying a model on made-up data, to refuse one that would fail later or learn the wrong thing, and to size it."""

import inspect
from collections.abc import Iterable
from contextlib import ExitStack

import numpy as np
import torch
from torch import Tensor, nn

from ding_like.policy.interface import PolicyInterface
from ding_like.policy.modes import Modes
from ding_like.utils.errors import ConfigError
from ding_like.utils.state import State
from ding_like.utils.streams import isolated_randomness
from ding_like.utils.torch_internals import watch_for_writes
from ding_like.utils.tree import TensorTree, tree_leaves, tree_map

_Convolution = nn.Conv1d | nn.Conv2d | nn.Conv3d


def require_built(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise ConfigError(f"The model must be an instance of torch.nn.Module, not {model!r}.")
    if any(map(nn.parameter.is_lazy, model.parameters())):
        raise ConfigError(f"{type(model).__name__} has lazy layers without weights. Call it once on a batch first.")


def takes_mode(model: nn.Module) -> bool:
    return "mode" in inspect.signature(model.forward).parameters


def optional_members(model: nn.Module, *names: str) -> State:
    """Return these attributes of a user's model, with None for each that it lacks."""
    return {name: getattr(model, name, None) for name in names}


def _zero_observations(policy: PolicyInterface, rows: int) -> TensorTree:
    zeros = tree_map(np.zeros_like, policy.observations.empty(rows))
    return policy.preprocess(tree_map(lambda leaf: torch.from_numpy(leaf).to(policy.device), zeros))


def try_model(policy: PolicyInterface, modes: Modes) -> None:
    """Run the policy's `check_model` on a few observations of zeros."""
    # With as many rows as actions, an output along the wrong axis would pass.
    obs = _zero_observations(policy, 4 if policy.actions.size == 3 else 3)
    if policy.settings.learn.batch_size == 1 and any(isinstance(each, nn.BatchNorm1d) for each in policy.modules()):
        raise ConfigError("Batch norm needs policy.learn.batch_size of 2 or more. Raise it, or use layer norm.")
    is_written = watch_for_writes(tree_leaves(obs))
    name = type(policy.model).__name__
    policy.eval()
    try:
        with torch.no_grad(), isolated_randomness():
            policy.check_model(obs)
            modes.find_parts_without_grad(lambda: policy.check_model(obs))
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


def multiplications_per_row(policy: PolicyInterface) -> int:
    """Return the multiplications in the dense and convolutional layers of the model, for one row or sequence."""
    counts: dict[nn.Module, int] = {}

    def count(layer: nn.Linear | _Convolution, _inputs: object, output: Tensor) -> None:
        counts[layer] = output[0].numel() * layer.weight[0].numel()

    with ExitStack() as hooks, torch.no_grad(), isolated_randomness():
        for layer in policy.model.modules():
            if isinstance(layer, nn.Linear | _Convolution):
                hooks.enter_context(layer.register_forward_hook(count))
        policy.eval().check_model(_zero_observations(policy, 2))
    return sum(counts.values()) * (policy.window.steps if policy.window else 1)


def parameters_behind(outputs: Iterable[Tensor], model: nn.Module) -> set[Tensor]:
    """Return the model's trainable parameters that the outputs depend on."""
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    total = torch.stack([output.sum() for output in outputs]).sum()
    if not total.requires_grad:
        return set()
    grads = torch.autograd.grad(total, trainable, allow_unused=True)
    return {parameter for parameter, grad in zip(trainable, grads, strict=True) if grad is not None}

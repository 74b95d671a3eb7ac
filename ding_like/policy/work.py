"""How much arithmetic a model takes, found by running it once on made-up data."""

from typing import Any

import numpy as np
import torch
from torch import nn

from ding_like.spaces import MASK
from ding_like.utils.streams import isolated_randomness
from ding_like.utils.tree import Tree, tree_map


def _zero_observations(policy: Any, rows: int) -> Tree:
    obs = tree_map(np.zeros_like, policy.observations.empty(rows))
    return obs | {MASK: np.ones_like(obs[MASK])} if policy.masked else obs


def multiplications_per_row(policy: Any) -> int:
    """Return the multiplications in the dense and convolutional layers of the model, for one row or sequence."""
    counts: dict[nn.Module, int] = {}

    def count(layer: Any, _inputs: Any, output: torch.Tensor) -> None:
        counts[layer] = output[0].numel() * layer.weight[0].numel()

    layers = (
        part for part in policy.model.modules() if isinstance(part, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d)
    )
    hooks = [layer.register_forward_hook(count) for layer in layers]
    obs = tree_map(lambda leaf: torch.as_tensor(leaf, device=policy.device), _zero_observations(policy, 2))
    try:
        with torch.no_grad(), isolated_randomness():
            policy.eval().check_model(policy.preprocess(obs))
    finally:
        for hook in hooks:
            hook.remove()
    return sum(counts.values()) * (policy.window.steps if policy.window else 1)

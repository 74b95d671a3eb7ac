"""Running a policy's steps once on made-up data, to learn their shapes and their size before training starts."""

from typing import Any

import numpy as np
import torch
from torch import nn

from ding_like.executor import Executor
from ding_like.policy.masks import MASK
from ding_like.utils.batch import Batch
from ding_like.utils.streams import isolated_randomness
from ding_like.utils.tree import Tree, tree_map


def _zero_observations(policy: Any, rows: int) -> Tree:
    obs = tree_map(np.zeros_like, policy.observations.empty(rows))
    return obs | {MASK: np.ones_like(obs[MASK])} if policy.masked else obs


def _steps_per_sample(policy: Any) -> int:
    return policy.window.steps if policy.window else 1


def rehearse(policy: Any, executor: Executor) -> None:
    """Act and learn once through `executor`, with the shapes of the real run. This spoils `policy`: pass a copy."""
    rows, kwargs = (
        policy.settings.learn.batch_size * _steps_per_sample(policy),
        {"eps": 1.0} if policy.epsilon_greedy else {},
    )
    obs, policy.executor = _zero_observations(policy, rows), Executor()
    output = policy.explore(obs, **kwargs)
    columns = dict.fromkeys(("reward", "discount", "priority_IS"), np.ones(rows, np.float32))
    columns |= dict.fromkeys(("terminated", "truncated"), np.zeros(rows, bool))
    if policy.window:
        columns |= dict.fromkeys(("valid", "in_loss"), np.ones(rows, bool))
    batch = Batch.wrap({"obs": obs, "next_obs": obs, **columns, **{key: output[key] for key in policy.recorded}})
    policy.prepare(batch)
    policy.executor = executor
    if policy.acting_rows:
        policy.explore(_zero_observations(policy, policy.acting_rows), **kwargs)
    policy.learn(batch)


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
    return sum(counts.values()) * _steps_per_sample(policy)

"""Trees of arrays: a leaf, or a dict of trees. Hot loops use these plain forms."""

import functools
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeGuard

import numpy as np
import torch

ArrayTree = np.ndarray | dict[str, Any]
"""A NumPy array, or a dict of such trees. `isinstance(tree, dict)` tells which."""
TensorTree = torch.Tensor | dict[str, Any]
Tree = np.ndarray | torch.Tensor | dict[str, Any]
Columns = dict[str, Any]
"""Trees by name, such as a batch or a step's outputs. The name tells the reader which kind of tree an entry is."""

_ARRAY_TYPE = frozenset({np.ndarray})


def tree_map(fn: Callable[..., Any], tree: object, *others: Any) -> Any:
    """Apply `fn` to each leaf of `tree`, with the leaves that the other trees have under the same keys."""
    if isinstance(tree, dict):
        if not others:  # The common case, without a call for each leaf.
            return {key: tree_map(fn, item) if isinstance(item, dict) else fn(item) for key, item in tree.items()}
        return {key: tree_map(fn, branch, *[other[key] for other in others]) for key, branch in tree.items()}
    return fn(tree, *others)


def tree_leaves(tree: object) -> list[Any]:
    if isinstance(tree, dict):
        leaves = []
        for branch in tree.values():
            if isinstance(branch, dict):
                leaves += tree_leaves(branch)
            else:
                leaves.append(branch)
        return leaves
    return [tree]


def unstack(columns: Columns) -> list[Columns]:
    """Split leaves [T, ...] into a tree for each step. The entries of flat leaves become Python numbers."""
    steps = (unstack(x) if isinstance(x, dict) else x.tolist() if x.ndim == 1 else x for x in columns.values())
    return [dict(zip(columns, step, strict=True)) for step in zip(*steps, strict=True)]


def copy_arrays(tree: ArrayTree) -> Any:
    return tree_map(np.ndarray.copy, tree) if isinstance(tree, dict) else tree.copy()


def are_arrays(values: Iterable[Any]) -> bool:
    """Whether each is a plain NumPy array, and so neither a tensor nor a branch."""
    return _ARRAY_TYPE.issuperset(map(type, values))


def to_arrays(value: object) -> Any:
    """Return tensors, numbers, mappings or treevalues as a tree of NumPy arrays, sharing memory where it can."""
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, torch.Tensor):
        return value.detach().cpu().numpy()
    if isinstance(value, Mapping) or is_tree_value(value):
        return {key: to_arrays(branch) for key, branch in value.items()}
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype == np.float64 else array


def to_tensors(tree: Tree) -> Any:
    """Return a tensor, or a treevalue of tensors, that shares the memory of a tree of arrays."""
    if isinstance(tree, np.ndarray):
        return torch.from_numpy(tree)
    tensors = tree_map(torch.as_tensor, tree)
    return tree_value_class()(tensors) if isinstance(tensors, dict) else tensors


def is_tree_value(value: object) -> TypeGuard[Mapping[str, Any]]:
    """Whether it is a treevalue, which reads like a mapping. There can be none before that package is imported."""
    return "treevalue" in sys.modules and isinstance(value, tree_value_class())


@functools.cache
def tree_value_class() -> Any:
    """Import treevalue at first use: it warns about torch's API, and imports JAX if that is installed."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        from treevalue import FastTreeValue
    return FastTreeValue


def to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Send an array to a device; to a GPU through pinned memory, so that the host does not wait for it."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)

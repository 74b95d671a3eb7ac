"""From raw observations, as envs give and replay stores them, to what a network takes."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from ding_like.model.layers import ObsShape, Shape
from ding_like.model.moments import RunningMoments
from ding_like.spaces import MASK, ObservationLayout, without_mask
from ding_like.utils.errors import ConfigError
from ding_like.utils.tree import TensorTree, Tree, tree_leaves, tree_map

_Categories = spaces.Discrete | spaces.MultiDiscrete


class Preprocessor(nn.Module):
    """Turns each leaf into float32: categories one-hot, byte images to [0, 1], other boxes standardised if asked.

    A Dict or Tuple gives a dict of tensors, or one vector if the model's `obs_shape` is a single number. A leaf
    of one number comes as [B, 1], or as [B] where `obs_shape` says `()`.
    """

    def __init__(self, layout: ObservationLayout, obs_shape: ObsShape | None = None, normalise: bool = False) -> None:
        super().__init__()
        self.encoding, self.drops_mask = encoding_of(layout), False
        self.flatten = must_flatten(layout, obs_shape)
        declared = encoded_obs_shape(layout) if self.flatten or obs_shape is None else obs_shape
        self.tree = tree_map(lambda space, shape: Leaf(space, normalise, shape), layout.leaves, declared)
        self.leaves = nn.ModuleList(tree_leaves(self.tree))

    def forward(self, obs: TensorTree) -> TensorTree:
        encoded = tree_map(Leaf.forward, self.tree, self._unmasked(obs) if self.drops_mask else obs)
        return torch.cat([leaf.flatten(1) for leaf in tree_leaves(encoded)], 1) if self.flatten else encoded

    def observe(self, obs: Tree) -> None:
        """Update the statistics from a tree of arrays."""
        tree_map(Leaf.observe, self.tree, self._unmasked(obs) if self.drops_mask else obs)

    @staticmethod
    def _unmasked(obs: Tree) -> Tree:
        if not isinstance(obs, dict):
            raise ValueError(f"This policy's observations are a dict with '{MASK}', not a {type(obs).__name__}.")
        return without_mask(obs)


class Leaf(nn.Module):
    owner: Tensor
    category: Tensor

    def __init__(self, space: spaces.Space, normalise: bool, declared: Shape) -> None:
        super().__init__()
        self.shape = _encoded_shape(space) if np.size(declared) else ()
        self.one_hot = isinstance(space, _Categories)
        box, self.image = isinstance(space, spaces.Box), _is_image(space)
        self.moments = RunningMoments(self.shape) if normalise and box and not self.image else None
        if isinstance(space, _Categories):
            counts = _category_counts(space)
            values = [start + np.arange(count) for start, count in zip(np.ravel(space.start), counts, strict=True)]
            self.register_buffer("owner", torch.from_numpy(np.arange(len(counts)).repeat(counts)), persistent=False)
            self.register_buffer("category", torch.from_numpy(np.concatenate(values)).long(), persistent=False)

    def forward(self, raw: Tensor) -> Tensor:
        if self.one_hot:
            return (raw.reshape(len(raw), -1)[:, self.owner] == self.category).float()
        value = raw.float() if raw.shape[1:] == self.shape else raw.float().reshape(len(raw), *self.shape)
        if self.image:
            return value / 255
        return value if self.moments is None else self.moments.standardise(value)

    def observe(self, raw: np.ndarray | Tensor) -> None:
        if self.moments is not None:
            self.moments.observe(torch.as_tensor(raw))


def _is_image(space: spaces.Space) -> bool:
    if not isinstance(space, spaces.Box) or space.dtype != np.uint8:
        return False
    return len(space.shape) > 1 and bool((space.high == 255).all())


def encoding_of(layout: ObservationLayout) -> object:
    """Return a value that is equal for two spaces just when a network's inputs mean the same in both."""

    def describe(part: spaces.Space | dict) -> object:
        if isinstance(part, dict):
            return [(key, describe(branch)) for key, branch in part.items()]
        if isinstance(part, _Categories):
            return "categories", np.ravel(part.start).tolist(), _category_counts(part).tolist()
        return "image" if _is_image(part) else type(part).__name__, _encoded_shape(part)

    return describe(layout.leaves)


def _category_counts(space: _Categories) -> np.ndarray:
    return np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(np.int64)


def _encoded_shape(space: spaces.Space) -> tuple[int, ...]:
    if isinstance(space, _Categories):
        return (int(_category_counts(space).sum()),)
    return tuple(int(size) for size in space.shape or ()) or (1,)


def encoded_obs_shape(layout: ObservationLayout) -> ObsShape:
    """Return the `obs_shape` of a model for this space: a width, a list of sizes, or a dict of those."""
    return _canonical(tree_map(_encoded_shape, layout.leaves))


def must_flatten(layout: ObservationLayout, obs_shape: ObsShape | None) -> bool:
    """Whether a model of this `obs_shape` takes the observation as one vector. Refuses a shape that does not fit."""
    natural = encoded_obs_shape(layout)
    if obs_shape is None or _canonical(obs_shape) == natural:
        return False
    if _canonical(obs_shape) == sum(math.prod(_encoded_shape(leaf)) for leaf in tree_leaves(layout.leaves)):
        return True
    raise ConfigError(
        f"policy.model.obs_shape is {obs_shape}, but the env's observations need {natural}. "
        "Leave the key out to take the shape from the env."
    )


def _canonical(shape: ObsShape) -> ObsShape:
    if isinstance(shape, Mapping):
        return {str(key): _canonical(part) for key, part in shape.items()}
    if isinstance(shape, Sequence):
        return int(math.prod(shape)) if len(shape) <= 1 else [int(size) for size in shape]
    return int(shape)


def space_of_shape(obs_shape: ObsShape) -> spaces.Space:
    """Return a space of unbounded floats, to assume until a policy meets its env."""
    if isinstance(obs_shape, Mapping):
        return spaces.Dict([(key, space_of_shape(part)) for key, part in obs_shape.items()])
    return spaces.Box(-np.inf, np.inf, tuple(np.atleast_1d(obs_shape).tolist()), np.float32)

"""Action masks of vector envs that are not the observation's `action_mask` entry."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from ding_like.envs.core.checks import to_numpy
from ding_like.envs.faults import Fault
from ding_like.envs.single.masks import (
    KEYS,
    MaskSource,
    flat_mask,
    key_in,
    look_for_mask,
    mask_reader,
    mentions_mask,
    owner_of,
    read_attribute,
    source_in_layers,
    source_in_space,
)
from ding_like.envs.vector.returns import probe_env
from ding_like.spaces import MASK, choice_counts, holds_mask

VectorInfo = dict[str, Any] | list[dict[str, Any]]
"""Columns by key, or one info for each env."""


class VectorMask:
    """Reads the masks of a vector env. `source` is None if it has none to move into its observations."""

    def __init__(self, env: VectorEnv, stack: list[Any], use_mask: bool) -> None:
        self._base: Any = env.unwrapped
        self._actions = env.single_action_space
        self._size, self._count = sum(choice_counts(self._actions)), int(env.num_envs)
        self.is_wanted = use_mask and bool(self._size) and not holds_mask(env.single_observation_space)
        place = [*map(id, stack)].index(id(self._base)) + 1
        self._layers, self._of_members = stack[:place], False
        self.source = self._find(env, stack[place:]) if self.is_wanted else None
        self._readers: list[Any] = []

    def _find(self, env: VectorEnv, first_env: list[Any]) -> MaskSource | None:
        if found := source_in_layers(self._layers) or source_in_space(env.single_observation_space, self._actions):
            return found
        if first_env and (source_in_layers(first_env) or mentions_mask(first_env)):
            with probe_env(self._base) as probe:
                found = look_for_mask(probe)
            if found and found.place != "observation":  # A vector wrapper has changed such observations.
                self._of_members = True
                return found
        if mentions_mask([each for each in self._layers if not isinstance(each, SyncVectorEnv | AsyncVectorEnv)]):
            info = env.reset(seed=0)[1]
            with suppress(TypeError, IndexError):
                first = (
                    info[0] if isinstance(info, list) else {key: row_of(info[key], 0) for key in KEYS if key in info}
                )
                if key := key_in(first, self._actions):
                    return MaskSource("info", key)
            return source_in_layers(self._layers)
        return None

    def read(self, obs: object, info: VectorInfo, rows: np.ndarray) -> np.ndarray:
        """Return the masks [N, choices] of the envs where `rows` is true, and zeros for the others."""
        given, masks = self._given(obs, info, rows), np.zeros((self._count, self._size), np.int8)
        if isinstance(given, np.ndarray) and given.shape == masks.shape and given.dtype.kind in "biuf":
            masks[rows] = given[rows] != 0
            return masks
        for index in rows.nonzero()[0].tolist():
            masks[index] = self._checked(None if given is None else row_of(given, index), index)
        return masks

    def final(self, obs: Any, info: Mapping[str, Any], index: int, terminated: bool) -> np.ndarray:
        """Return the mask that goes with the final observation of an env that has reset itself since."""
        assert self.source is not None
        holder = {"info": info, "observation": obs}.get(self.source.place, {})
        if terminated or self.source.name not in holder:
            return np.full(self._size, not terminated)
        return self._checked(holder[self.source.name], index)

    def _given(self, obs: Any, info: VectorInfo, rows: np.ndarray) -> Any:
        assert self.source is not None
        place, name = self.source
        if place == "observation":
            return obs[name]
        if place == "info":
            if isinstance(info, list):
                return [each.get(name) for each in info]
            if (lacking := rows & ~np.asarray(info.get(f"_{name}", name in info))).any():
                self._checked(None, int(lacking.argmax()))
            return info.get(name)
        if not self._of_members:
            given = read_attribute(owner_of(self._layers, name)[0], name)
            return to_numpy(given) if isinstance(given, torch.Tensor) else given
        if isinstance(self._base, AsyncVectorEnv):
            return list(self._base.call(name))
        self._readers = self._readers or [mask_reader(env, self.source) for env in self._base.envs]
        return [read(None, None) if wanted else None for read, wanted in zip(self._readers, rows, strict=True)]

    def _checked(self, raw: object, index: int) -> np.ndarray:
        if raw is None:
            raise Fault("gave no action mask. Give it at every reset and step, or set env.use_mask=false.", index)
        mask = to_numpy(flat_mask(raw, self._actions))
        if mask.shape != (self._size,):
            raise Fault(f"gave an action mask of shape {mask.shape}, but has {self._size} choices.", index)
        return mask != 0

    def refuse_unseen(self, info: VectorInfo) -> None:
        if self.is_wanted and self.source is None and isinstance(info, dict) and MASK in info:
            raise Fault(
                f"has an action mask in its info that was not found when it was built. Make it the entry '{MASK}' of "
                "the observation, or set env.use_mask=false to ignore it."
            )


def row_of(batch: Any, index: int) -> Any:
    """Return one env's part of a batch, in which dicts and tuples hold an array [N, ...] for each of their entries."""
    if isinstance(batch, Mapping):
        return {key: row_of(part, index) for key, part in batch.items()}
    return tuple(row_of(part, index) for part in batch) if isinstance(batch, tuple) else batch[index]

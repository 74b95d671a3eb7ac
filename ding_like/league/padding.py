"""Compiled moves in games, where a player's batch changes its size at each step."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import nn

from ding_like.executor import Executor
from ding_like.policy.acting import has_stock_noise, is_plain, traced_move
from ding_like.policy.base import Policy
from ding_like.utils.tree import ArrayTree, Columns, tree_map

_FEW_ROWS = 16
# An eager call's overhead costs about this many multiplications, so padding may waste no more.
_MOST_WASTE = 3_000_000
_ROW_OVERHEAD = 2000
"""The cost, in multiplications, of drawing a row's noise, copying it and choosing its action."""
_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)


class Padding:
    """Fills a policy's batches up to one of two sizes, since each size costs a compilation."""

    def __init__(self, policy: Policy, executor: Executor | None = None) -> None:
        """Without an `executor` it takes the policy's."""
        self.policy, self._executor = policy, executor
        # A convolution uses each weight many times, and gains little from compiling.
        convolves = any(isinstance(part, _CONVOLUTIONS) for part in policy.model.modules())
        weights = sum(weight.numel() for weight in policy.model.parameters())
        self._work_per_row = np.inf if convolves else weights + _ROW_OVERHEAD

    def load(self, player: Policy) -> bool:
        """Get ready to act as `player` would, and say whether that can be done."""
        return player is self.policy

    def move(
        self,
        player: Policy,
        obs: ArrayTree,
        rows: int,
        most_rows: int,
        kwargs: Mapping[str, Any] | None,
        **state: np.ndarray,
    ) -> Columns | None:
        """Explore with `kwargs`, or exploit if those are None. Return None if the player should act eagerly."""
        size = _FEW_ROWS if rows <= _FEW_ROWS < most_rows // 2 else most_rows
        # Copying a weight, as `SharedPolicy` does, takes about as long as using it on a few rows.
        executor = self._executor or self.policy.executor
        if not executor.traces or (size - rows + _FEW_ROWS) * self._work_per_row > _MOST_WASTE:
            return None
        plain = is_plain(player, "exploit") if kwargs is None else is_plain(player, "explore")
        if not (plain and (kwargs is None or has_stock_noise(player)) and self.load(player)):
            return None
        filled = np.arange(size)  # The last row is repeated, which keeps every mask legal.
        padded = tree_map(lambda leaf: leaf.take(filled, 0, mode="clip"), {"obs": obs, **state})
        output = traced_move(self.policy, executor, size, kwargs, **padded)
        return tree_map(lambda leaf: leaf[:rows] if type(leaf) is np.ndarray else leaf, output)

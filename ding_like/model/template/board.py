"""An actor and a critic for board games."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from ding_like.model.layers import MLP, StockModel, Width, require_choice
from ding_like.utils.errors import ConfigError


class BoardVAC(StockModel, stock=True):
    """An actor and a critic for board games, with observations of shape `[rows, columns, planes]`.

    Its convolutions keep the board's size, so a pattern that is learned in one place is recognised everywhere.

    Args:
        moves: What an action selects: `"cells"`, numbered row by row; `"columns"`; or `"other"`, for a dense layer.
        channels: The number of filters in each layer.
        kernel_sizes: An odd kernel size for each layer.
    """

    def __init__(
        self,
        obs_shape: Sequence[int],
        action_shape: int,
        moves: Literal["cells", "columns", "other"] = "other",
        channels: Width = 32,
        kernel_sizes: Sequence[Width] = (3, 3, 3),
    ) -> None:
        super().__init__(locals())
        require_choice("moves", moves, "cells", "columns", "other")
        if not isinstance(obs_shape, Sequence) or len(obs_shape) != 3:
            raise ConfigError(
                f"BoardVAC takes observations [rows, columns, planes], not {obs_shape}. Set policy.model.type=vac."
            )
        if not kernel_sizes or not all(size % 2 for size in kernel_sizes):
            raise ConfigError(f"BoardVAC's kernel_sizes are {list(kernel_sizes)}. Give one or more odd numbers.")
        rows, columns, planes = obs_shape
        if (named := {"cells": rows * columns, "columns": columns}.get(moves, action_shape)) != action_shape:
            raise ConfigError(
                f"The board has {named} {moves}, but the game {action_shape} actions. Set moves to other."
            )
        self.moves, self.body = moves, nn.Sequential()
        for layer, size in enumerate(kernel_sizes):
            self.body.extend(
                [nn.Conv2d(channels if layer else planes + 1, channels, size, padding=size // 2), nn.ReLU()]
            )
        self.actor_head = nn.Linear(*((rows * columns * channels, action_shape) if moves == "other" else (channels, 1)))
        self.critic_head = MLP(channels, [channels], 1)

    def forward(self, obs: Tensor) -> dict[str, Tensor]:
        # A plane of ones tells an empty cell from the padding around the board.
        planes = torch.cat([obs, torch.ones_like(obs[..., :1])], 3)
        features = self.body(planes.movedim(3, 1)).movedim(1, 3)
        if self.moves == "columns":
            logit = self.actor_head(features.sum(1)).flatten(1)
        else:
            logit = self.actor_head(features if self.moves == "cells" else features.flatten(1)).flatten(1)
        return {"logit": logit, "value": self.critic_head(features.mean((1, 2))).squeeze(1)}

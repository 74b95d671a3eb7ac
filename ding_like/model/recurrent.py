"""Recurrent cells, and running a recurrent model along sequences."""

from typing import Any, Literal, Protocol

import torch
from torch import Tensor, nn

from ding_like.model.layers import require_choice
from ding_like.utils.loops import loop_over
from ding_like.utils.tree import TensorTree

CellType = Literal["normal", "pytorch", "gru"] | None


class RecurrentModel(Protocol):
    """Only `step` runs once for each time step. A state is [B, state_size], and is zero when an episode begins."""

    state_size: int

    def encode(self, obs: TensorTree) -> Tensor: ...

    def step(self, encoded: Tensor, state: Tensor) -> tuple[Tensor, Tensor]: ...

    def decode(self, features: Tensor) -> Any: ...


def unroll(
    model: RecurrentModel,
    obs: TensorTree,
    state: Tensor | None,
    restart: Tensor | None = None,
    stored: Tensor | None = None,
) -> tuple[Tensor, Any]:
    """Return the features [T * B, F] of observations [T * B, ...], time first, and the states [T, B, S] after each.

    Args:
        state: The first state, [B, S]; None for a model without memory.
        restart, stored: Before a later step where `restart` [T, B] is true, the state becomes `stored` [T, B, S].
    """
    encoded = model.encode(obs)
    if state is None:
        return encoded, [None]
    steps = encoded.unflatten(0, (-1, len(state)))
    if restart is None or stored is None:
        return loop_over(model.step, [steps], state)

    def step(inputs: Tensor, restarts: Tensor, replacement: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        return model.step(inputs, torch.where(restarts, replacement, state))

    restart = torch.cat([torch.zeros_like(restart[:1]), restart[1:]])
    return loop_over(step, [steps, restart.unsqueeze(2), stored], state)


class RecurrentEncoder(nn.Module):
    """An encoder, then an LSTM or a GRU in plain operations, which any executor can trace.

    Without a `cell`, a dense layer of the same width stands in its place.
    """

    def __init__(
        self, encoder: nn.Module, features: int, cell: CellType, width: int | None, res_link: bool = False
    ) -> None:
        super().__init__()
        require_choice("lstm_type", cell, "normal", "pytorch", "gru", None)
        self.encoder = encoder
        self.width = width = width or features
        gates, vectors = {None: (1, 0), "gru": (3, 1)}.get(cell, (4, 2))
        self.is_gru, self.res_link, self.state_size = cell == "gru", res_link, vectors * width
        self.from_input = nn.Linear(features, gates * width)
        if cell is not None:
            self.from_state = nn.Linear(width, gates * width, bias=self.is_gru)
            with torch.no_grad():
                for block in self.from_state.weight.chunk(gates):
                    nn.init.orthogonal_(block)

    def encode(self, obs: TensorTree) -> Tensor:
        features = self.encoder(obs)
        projected = self.from_input(features)
        if not self.state_size:
            return projected.tanh() + features if self.res_link else projected.tanh()
        return torch.cat([projected, features], 1) if self.res_link else projected

    def step(self, encoded: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        cell = self._gru if self.is_gru else self._lstm
        if not self.res_link:
            return cell(encoded, state)
        projected, features = encoded.split([self.from_input.out_features, self.width], 1)
        output, state = cell(projected, state)
        return output + features, state

    def _lstm(self, projected: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        hidden, content = state.chunk(2, 1)
        gates, candidate = (projected + self.from_state(hidden)).split([3 * self.width, self.width], 1)
        write, keep, read = gates.sigmoid().chunk(3, 1)
        content = keep * content + write * candidate.tanh()
        hidden = read * content.tanh()
        return hidden, torch.cat([hidden, content], 1)

    def _gru(self, projected: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        sizes = [2 * self.width, self.width]
        (gates, candidate), (own_gates, own) = projected.split(sizes, 1), self.from_state(state).split(sizes, 1)
        read, keep = (gates + own_gates).sigmoid().chunk(2, 1)
        candidate = (candidate + read * own).tanh()
        state = candidate + keep * (state - candidate)
        return state, state

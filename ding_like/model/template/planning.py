"""The networks that MOPP plans with."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ding_like.model.dynamics import GaussianDynamics
from ding_like.model.layers import Activation, EncoderChoice, ObsShape, Shape, StockModel, Width, size_of
from ding_like.model.own_encoder import make_encoder
from ding_like.model.template.qac import Network, squashed_sigma
from ding_like.utils.errors import ConfigError

_RECENT_ROWS = 4096


class MOPPModel(StockModel, stock=True):
    """MOPP's ensembles, for the logged behaviour (`actor`), its Q-values (`critic`) and the env (`dynamics`).

    The buffer `uncertainties` holds how much the dynamics models disagreed on the latest training samples. Its entries
    are -1 until they are filled.
    """

    uncertainties: Tensor

    def __init__(
        self,
        obs_shape: ObsShape,
        action_shape: Shape,
        actor_hidden_size_list: Sequence[Width] = (256, 256),
        actor_num: Width = 3,
        critic_hidden_size_list: Sequence[Width] = (256, 256),
        critic_num: Width = 2,
        dynamics_hidden_size_list: Sequence[Width] = (200, 200),
        dynamics_num: Width = 3,
        with_reward: bool = True,
        activation: Activation = "relu",
        encoder: EncoderChoice = None,
        encoder_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(locals())
        if not isinstance(obs_shape, int):
            raise ConfigError(f"MOPP predicts observations that are one vector, not of shape {obs_shape}. Use iql.")
        actions = size_of(action_shape)

        def network(action_size: int, widths: Sequence[int], outputs: int) -> Network:
            own = make_encoder(self.arguments, is_first=False)
            return Network(obs_shape, action_size, widths, outputs, own, activation=activation)

        self.actor = nn.ModuleList(network(0, actor_hidden_size_list, 2 * actions) for _ in range(actor_num))
        self.critic = nn.ModuleList(network(actions, critic_hidden_size_list, 1) for _ in range(critic_num))
        self.dynamics = GaussianDynamics(
            obs_shape, actions, dynamics_num, dynamics_hidden_size_list, with_reward=with_reward
        )
        self.register_buffer("uncertainties", torch.full((_RECENT_ROWS,), -1.0))

    def forward(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """Return each behaviour model's mean and standard deviation of the action, both `[K, B, A]` for K models.

        `obs` is `[B, S]`, or `[K, B, S]` to give each model its own batch.
        """
        outputs = [member(obs[index] if obs.ndim == 3 else obs) for index, member in enumerate(self.actor)]
        mu, spread = torch.stack(outputs).chunk(2, -1)
        return mu, squashed_sigma(spread)

    def usual_uncertainty(self, share: float) -> Tensor:
        """Return the quantile `share` of the recorded uncertainties."""
        return (
            torch.where(self.uncertainties < 0, torch.nan, self.uncertainties).nanquantile(share).nan_to_num(torch.inf)
        )

    def record(self, uncertainty: Tensor) -> None:
        """Add a batch's uncertainties to the record, and drop the oldest."""
        self.uncertainties.copy_(torch.cat([uncertainty.detach(), self.uncertainties])[:_RECENT_ROWS])

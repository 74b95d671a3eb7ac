"""An actor with a critic of state values."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from ding_like.model.encoder import Encoder, measure_features
from ding_like.model.layers import (
    MLP,
    Activation,
    Convolve,
    Depth,
    NormType,
    ObsShape,
    Shape,
    StockModel,
    Width,
    require_choice,
    size_of,
)
from ding_like.utils.copying import copy_model
from ding_like.utils.torch_internals import submodule
from ding_like.utils.tree import TensorTree

_MODES = ("compute_actor", "compute_critic", "compute_actor_critic")


class VAC(StockModel, stock=True):
    """`forward(obs, mode)` gives `logit` ([B, A], or `{"mu", "sigma"}` if continuous), `value` ([B]), or both."""

    encoder: nn.Module = submodule()
    actor_head: MLP = submodule()
    critic_head: MLP = submodule()

    def __init__(
        self,
        obs_shape: ObsShape,
        action_shape: Shape,
        action_space: Literal["discrete", "continuous"] = "discrete",
        share_encoder: bool = True,
        encoder_hidden_size_list: Sequence[Width] = (128, 128, 64),
        actor_head_hidden_size: Width = 64,
        actor_head_layer_num: Depth = 1,
        critic_head_hidden_size: Width = 64,
        critic_head_layer_num: Depth = 1,
        activation: Activation = "relu",
        norm_type: NormType = None,
        sigma_type: Literal["independent", "conditioned", "fixed"] = "independent",
        fixed_sigma_value: Annotated[float, Field(gt=0)] = 0.3,
        bound_type: Literal["tanh"] | None = None,
        encoder: nn.Module | None = None,
        convolve: Convolve = True,
    ) -> None:
        super().__init__(locals())
        require_choice("action_space", action_space, "discrete", "continuous")
        require_choice("sigma_type", sigma_type, "independent", "conditioned", "fixed")
        require_choice("bound_type", bound_type, "tanh", None)
        self.continuous, self.bounded = action_space == "continuous", bound_type == "tanh"
        self.sigma_type = sigma_type if self.continuous else None

        def make_encoder() -> nn.Module:
            return Encoder(obs_shape, encoder_hidden_size_list, activation, norm_type, convolve=convolve)

        self.encoder = make_encoder() if encoder is None else encoder
        self.critic_encoder = None if share_encoder else make_encoder() if encoder is None else copy_model(encoder)
        features, actions = measure_features(self.encoder, obs_shape), size_of(action_shape)
        if not self.continuous and isinstance(action_shape, Sequence):
            actions = sum(action_shape)  # The logits of several choices, side by side.
        options: dict[str, Any] = {"activation": activation, "norm_type": norm_type}
        outputs = 2 * actions if self.sigma_type == "conditioned" else actions
        self.actor_head = MLP(features, [actor_head_hidden_size] * actor_head_layer_num, outputs, **options)
        self.critic_head = MLP(features, [critic_head_hidden_size] * critic_head_layer_num, 1, **options)
        if self.sigma_type == "independent":
            self.log_sigma = nn.Parameter(torch.zeros(actions))
        elif self.sigma_type == "fixed":
            self.register_buffer("log_sigma", torch.full((actions,), math.log(fixed_sigma_value)))
        self._first_weights = self._weight_sum()

    def forward(self, obs: TensorTree, mode: str = "compute_actor_critic") -> dict[str, Any]:
        if mode not in _MODES:
            raise ValueError(f"VAC's mode is one of {', '.join(_MODES)}, not '{mode}'.")
        output: dict[str, Any] = {}
        features = None
        if mode != "compute_critic":
            features = self.encoder(obs)
            output["logit"] = self._distribution(self.actor_head(features))
        if mode != "compute_actor":
            if self.critic_encoder is not None:
                features = self.critic_encoder(obs)
            output["value"] = self.critic_head(self.encoder(obs) if features is None else features).squeeze(1)
        return output

    def _distribution(self, head: Tensor) -> Tensor | dict[str, Tensor]:
        if not self.continuous:
            return head
        mu, log_sigma = head.chunk(2, 1) if self.sigma_type == "conditioned" else (head, self.log_sigma.expand_as(head))
        return {"mu": mu.tanh() if self.bounded else mu, "sigma": log_sigma.clamp(-20, 2).exp()}

    def initialise_orthogonally(self) -> None:
        """Apply PPO's usual first weights, but never over a user's encoder or over weights loaded or trained since."""
        if not math.isclose(self._weight_sum(), self._first_weights, rel_tol=1e-9):
            return
        stock = [part for part in (self.encoder, self.critic_encoder) if isinstance(part, Encoder)]
        gains: dict[nn.Module, float] = {self.actor_head.last: 0.01, self.critic_head.last: 1.0}
        for layer in nn.ModuleList([*stock, self.actor_head, self.critic_head]).modules():
            if isinstance(layer, nn.Linear | nn.Conv2d) and layer.bias is not None:
                nn.init.orthogonal_(layer.weight, gains.get(layer, math.sqrt(2)))
                nn.init.zeros_(layer.bias)

    def _weight_sum(self) -> float:
        return sum(float(weight.detach().double().abs().sum()) for weight in self.parameters())

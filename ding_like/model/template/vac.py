"""An actor with a critic of state values."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from ding_like.model.encoder import Encoder
from ding_like.model.first_std import first_log_std, fix_second_half
from ding_like.model.layers import (
    MLP,
    Activation,
    Convolve,
    Depth,
    EncoderChoice,
    NormType,
    ObsShape,
    Shape,
    StockModel,
    Width,
    head_widths,
    require_choice,
    size_of,
)
from ding_like.model.named_encoders import PerEntryEncoder
from ding_like.model.own_encoder import make_encoder
from ding_like.utils.errors import ConfigError
from ding_like.utils.registry import ENCODER_REGISTRY
from ding_like.utils.torch_internals import submodule
from ding_like.utils.tree import TensorTree

_MODES = ("compute_actor", "compute_critic", "compute_actor_critic")


class VAC(StockModel, stock=True):
    """The network of PPO and A2C: an actor, and a critic of state values.

    `forward(obs, mode)` returns a dict:

    - `logit`: `[B, A]` for discrete actions, or `{"mu", "sigma"}` for continuous ones.
    - `value`: `[B]`.

    The mode `"compute_actor"` returns only `logit`, and `"compute_critic"` only `value`.
    """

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
        encoder: EncoderChoice = None,
        convolve: Convolve = True,
        encoder_kwargs: Mapping[str, Any] | None = None,
        actor_hidden_size_list: Sequence[Width] | None = None,
        critic_hidden_size_list: Sequence[Width] | None = None,
        initial_std: Annotated[float, Field(gt=0)] | None = None,
    ) -> None:
        super().__init__(locals())
        require_choice("action_space", action_space, "discrete", "continuous")
        require_choice("sigma_type", sigma_type, "independent", "conditioned", "fixed")
        require_choice("bound_type", bound_type, "tanh", None)
        self.continuous, self.bounded = action_space == "continuous", bound_type == "tanh"
        self.sigma_type = sigma_type if self.continuous else None
        if initial_std is not None and self.sigma_type in (None, "fixed"):
            fix = "Set fixed_sigma_value instead" if self.continuous else "These actions are discrete, so leave it out"
            raise ConfigError(
                f"policy.model.initial_std needs continuous actions with a learned standard deviation. {fix}."
            )
        self._first_log_std = None if initial_std is None else first_log_std(initial_std)

        self.encoder, features = make_encoder(self.arguments)
        self.critic_encoder = None if share_encoder else make_encoder(self.arguments, is_first=False)[0]
        actions = size_of(action_shape)
        if not self.continuous and isinstance(action_shape, Sequence):
            actions = sum(action_shape)  # The logits of several choices, side by side.
        options: dict[str, Any] = {"activation": activation, "norm_type": norm_type}
        outputs = 2 * actions if self.sigma_type == "conditioned" else actions
        of_actor = head_widths(actor_hidden_size_list, actor_head_hidden_size, actor_head_layer_num)
        of_critic = head_widths(critic_hidden_size_list, critic_head_hidden_size, critic_head_layer_num)
        self.actor_head = MLP(features, of_actor, outputs, **options)
        self.critic_head = MLP(features, of_critic, 1, **options)
        if self.sigma_type == "independent":
            self.log_sigma = nn.Parameter(torch.full((actions,), self._first_log_std or 0.0))
        elif self.sigma_type == "fixed":
            self.register_buffer("log_sigma", torch.full((actions,), math.log(fixed_sigma_value)))
        self._set_conditioned_std()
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
        """Initialise the weights orthogonally. Your own encoder, and loaded or trained weights, are left alone."""
        if not math.isclose(self._weight_sum(), self._first_weights, rel_tol=1e-9):
            return
        choice = self.arguments["encoder"]
        is_built_here = choice is None or (isinstance(choice, str) and choice in ENCODER_REGISTRY)
        parts = (self.encoder, self.critic_encoder) if is_built_here else ()
        stock = [part for part in parts if isinstance(part, Encoder | PerEntryEncoder)]
        gains: dict[nn.Module, float] = {self.actor_head.last: 0.01, self.critic_head.last: 1.0}
        for layer in nn.ModuleList([*stock, self.actor_head, self.critic_head]).modules():
            if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d) and layer.bias is not None:
                nn.init.orthogonal_(layer.weight, gains.get(layer, math.sqrt(2)))
                nn.init.zeros_(layer.bias)
        self._set_conditioned_std()

    def _set_conditioned_std(self) -> None:
        if self.sigma_type == "conditioned" and self._first_log_std is not None:
            fix_second_half(self.actor_head.last, self._first_log_std)

    def _weight_sum(self) -> float:
        return sum(float(weight.detach().double().abs().sum()) for weight in self.parameters())

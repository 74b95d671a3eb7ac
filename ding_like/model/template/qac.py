"""An actor with critics of action values."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from ding_like.model.encoder import Encoder
from ding_like.model.layers import (
    MLP,
    Activation,
    Depth,
    NormType,
    ObsShape,
    Shape,
    Width,
    constructor_arguments,
    require_choice,
    size_of,
)


class ContinuousQAC(nn.Module):
    """`forward(obs, "compute_actor")` gives `action` (regression) or `logit=[mu, sigma]` (reparameterization);
    `forward({"obs", "action"}, "compute_critic")` gives `q_value`, [B], or a list of two with `twin_critic`.

    Each head has `layer_num + 1` hidden layers.
    """

    def __init__(
        self,
        obs_shape: ObsShape,
        action_shape: Shape,
        action_space: Literal["regression", "reparameterization"],
        twin_critic: bool = False,
        actor_head_hidden_size: Width = 64,
        actor_head_layer_num: Depth = 1,
        critic_head_hidden_size: Width = 64,
        critic_head_layer_num: Depth = 1,
        activation: Activation = "relu",
        norm_type: NormType = None,
        encoder_hidden_size_list: Sequence[Width] | None = None,
    ) -> None:
        super().__init__()
        self.arguments = constructor_arguments(locals())
        require_choice("action_space", action_space, "regression", "reparameterization")
        self.stochastic, actions = action_space == "reparameterization", size_of(action_shape)
        self.actor = _Network(self.arguments, "actor", 0, actions * (1 + self.stochastic))
        self.critic = nn.ModuleList(_Network(self.arguments, "critic", actions, 1) for _ in range(1 + twin_critic))

    def forward(self, inputs: Any, mode: str) -> dict[str, Any]:
        if mode == "compute_critic":
            values = [critic(inputs["obs"], inputs["action"]).squeeze(1) for critic in self.critic]
            return {"q_value": values if len(values) > 1 else values[0]}
        if mode != "compute_actor":
            raise ValueError(f"ContinuousQAC's mode is compute_actor or compute_critic, not '{mode}'.")
        if not self.stochastic:
            return {"action": self.actor(inputs).tanh()}
        mu, log_sigma = self.actor(inputs).chunk(2, 1)
        return {"logit": [mu, log_sigma.clamp(-20, 2).exp()]}


QAC = ContinuousQAC
"""The name under which older DI-engine scripts import it."""


class DiscreteQAC(nn.Module):
    """`forward(obs, "compute_actor")` gives `logit`, [B, A]; `forward(obs, "compute_critic")` gives `q_value`, [B, A],
    or a list of two with `twin_critic`. The layers are those of `ContinuousQAC`.
    """

    def __init__(
        self,
        obs_shape: ObsShape,
        action_shape: Shape,
        twin_critic: bool = False,
        actor_head_hidden_size: Width = 64,
        actor_head_layer_num: Depth = 1,
        critic_head_hidden_size: Width = 64,
        critic_head_layer_num: Depth = 1,
        activation: Activation = "relu",
        norm_type: NormType = None,
        encoder_hidden_size_list: Sequence[Width] | None = None,
    ) -> None:
        super().__init__()
        self.arguments = constructor_arguments(locals())
        self.actor = _Network(self.arguments, "actor", 0, size_of(action_shape))
        self.critic = nn.ModuleList(
            _Network(self.arguments, "critic", 0, size_of(action_shape)) for _ in range(1 + twin_critic)
        )

    def forward(self, obs: Any, mode: str) -> dict[str, Any]:
        if mode == "compute_critic":
            values = [critic(obs) for critic in self.critic]
            return {"q_value": values if len(values) > 1 else values[0]}
        if mode != "compute_actor":
            raise ValueError(f"DiscreteQAC's mode is compute_actor or compute_critic, not '{mode}'.")
        return {"logit": self.actor(obs)}


class _Network(nn.Module):
    def __init__(self, given: dict[str, Any], part: str, extra_inputs: int, outputs: int) -> None:
        super().__init__()
        options = {name: given[name] for name in ("activation", "norm_type")}
        self.encoder = Encoder(given["obs_shape"], given["encoder_hidden_size_list"] or (), **options)
        widths = [given[f"{part}_head_hidden_size"]] * (given[f"{part}_head_layer_num"] + 1)
        self.head = MLP(self.encoder.output_size + extra_inputs, widths, outputs, **options)

    def forward(self, obs: Any, action: Tensor | None = None) -> Tensor:
        features = self.encoder(obs)
        return self.head(features if action is None else torch.cat([features, action.reshape(len(features), -1)], 1))

"""An actor with critics of action values, for continuous actions."""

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

        def network(extra_inputs: int, width: int, depth: int, outputs: int) -> _Network:
            encoder = Encoder(obs_shape, encoder_hidden_size_list or (), activation, norm_type)
            inputs = encoder.output_size + extra_inputs
            return _Network(
                encoder, MLP(inputs, [width] * (depth + 1), outputs, activation=activation, norm_type=norm_type)
            )

        self.actor = network(0, actor_head_hidden_size, actor_head_layer_num, actions * (1 + self.stochastic))
        self.critic = nn.ModuleList(
            network(actions, critic_head_hidden_size, critic_head_layer_num, 1) for _ in range(1 + twin_critic)
        )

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


class _Network(nn.Module):
    def __init__(self, encoder: Encoder, head: MLP) -> None:
        super().__init__()
        self.encoder, self.head = encoder, head

    def forward(self, obs: Any, action: Tensor | None = None) -> Tensor:
        features = self.encoder(obs)
        return self.head(features if action is None else torch.cat([features, action.reshape(len(features), -1)], 1))

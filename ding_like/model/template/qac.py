"""An actor with critics of action values."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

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
from ding_like.model.own_encoder import make_encoder
from ding_like.utils.errors import ConfigError
from ding_like.utils.tree import TensorTree

_NEAR_ONE = 1 - 1e-6


class ContinuousQAC(StockModel, stock=True):
    """The network of SAC, TD3 and DDPG: an actor for continuous actions, and critics of Q-values.

    - `forward(obs, "compute_actor")` returns `{"action": ...}` if `action_space` is `"regression"`, and
      `{"logit": [mu, sigma]}` if it is `"reparameterization"`.
    - `forward({"obs": ..., "action": ...}, "compute_critic")` returns `{"q_value": [B]}`. With several critics,
      `q_value` is a list.

    Each head has `*_head_layer_num + 1` hidden layers, unless you pass its `*_hidden_size_list`.

    Args:
        critic_num: The number of critics. It takes precedence over `twin_critic`.
        sigma_type: `"clamp"` clamps the log standard deviation to [-20, 2], and `"tanh"` squashes it into [-5, 2].
        learned_range: The actor also learns which part of [-1, 1] it uses. `init_from` turns this on when the new env
            has wider action bounds, so that the actor starts with its old actions.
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
        actor_hidden_size_list: Sequence[Width] | None = None,
        critic_hidden_size_list: Sequence[Width] | None = None,
        critic_num: Depth | None = None,
        sigma_type: Literal["clamp", "tanh"] = "clamp",
        learned_range: bool = False,
        convolve: Convolve = True,
        encoder: EncoderChoice = None,
        encoder_kwargs: Mapping[str, Any] | None = None,
        initial_std: Annotated[float, Field(gt=0)] | None = None,
    ) -> None:
        super().__init__(locals())
        require_choice("action_space", action_space, "regression", "reparameterization")
        require_choice("sigma_type", sigma_type, "clamp", "tanh")
        self.squashes_sigma = sigma_type == "tanh"
        self.stochastic, actions = action_space == "reparameterization", size_of(action_shape)
        self.actor = _network(self.arguments, "actor", 0, actions * (1 + self.stochastic))
        self.critic = _critics(self.arguments, actions, 1)
        if initial_std is not None:
            self._begin_with_std(initial_std)
        self.learned_range = learned_range
        if learned_range:
            self.actor.register_parameter("range", nn.Parameter(torch.tensor([[-1.0], [1.0]]).repeat(1, actions)))

    def _begin_with_std(self, initial_std: float) -> None:
        if not self.stochastic:
            raise ConfigError(
                "policy.model.initial_std is for a Gaussian actor, and this one is deterministic. "
                "Set its exploration noise with action_noise (policy.collect.noise_sigma)."
            )
        log_std = first_log_std(initial_std, -5 if self.squashes_sigma else -20)
        fix_second_half(self.actor.head.last, math.atanh((log_std + 5) / 3.5 - 1) if self.squashes_sigma else log_std)

    def forward(self, inputs: Any, mode: str) -> dict[str, Any]:
        if mode == "compute_critic":
            values = [critic(inputs["obs"], inputs["action"]).squeeze(1) for critic in self.critic]
            return {"q_value": values if len(values) > 1 else values[0]}
        if mode != "compute_actor":
            raise ValueError(f"ContinuousQAC's mode is compute_actor or compute_critic, not '{mode}'.")
        if not self.stochastic:
            action = self.actor(inputs).tanh()
            return {"action": self._in_range(action)[0] if self.learned_range else action}
        mu, log_sigma = self.actor(inputs).chunk(2, 1)
        sigma = squashed_sigma(log_sigma) if self.squashes_sigma else log_sigma.clamp(-20, 2).exp()
        if self.learned_range:
            action, radius = self._in_range(mu.tanh())
            mu, sigma = action.clamp(-_NEAR_ONE, _NEAR_ONE).atanh(), sigma * radius.abs().clamp(min=1e-6)
        return {"logit": [mu, sigma]}

    def _in_range(self, action: Tensor) -> tuple[Tensor, Tensor]:
        low, high = self.actor.get_parameter("range").clamp(-1, 1)
        radius = (high - low) / 2
        return (low + high) / 2 + radius * action, radius

    @torch.no_grad()
    def move_actions(self, scale: Tensor, shift: Tensor) -> None:
        """Adapt the networks to new action bounds, under which an old `action` becomes `scale * action + shift`."""
        ends = self.actor.get_parameter("range")
        ends.copy_(ends.clamp(-1, 1) * scale + shift)
        for critic in self.critic:
            first: Any = critic.get_submodule("head.0")
            of_action = first.weight[:, -len(scale) :]
            of_action.mul_(torch.where(scale > 0, 1 / scale, 0))  # An action that never varied has taught nothing.
            first.bias.sub_(of_action @ shift)


QAC = ContinuousQAC
"""The name under which older DI-engine scripts import it."""


class DiscreteQAC(StockModel, stock=True):
    """The network of discrete SAC, with the same layers as `ContinuousQAC`.

    - `forward(obs, "compute_actor")` returns `{"logit": [B, A]}`.
    - `forward(obs, "compute_critic")` returns `{"q_value": [B, A]}`. With several critics, `q_value` is a list.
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
        actor_hidden_size_list: Sequence[Width] | None = None,
        critic_hidden_size_list: Sequence[Width] | None = None,
        critic_num: Depth | None = None,
        convolve: Convolve = True,
        encoder: EncoderChoice = None,
        encoder_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(locals())
        self.actor = _network(self.arguments, "actor", 0, size_of(action_shape))
        self.critic = _critics(self.arguments, 0, size_of(action_shape))

    def forward(self, obs: TensorTree, mode: str) -> dict[str, Any]:
        if mode == "compute_critic":
            values = [critic(obs) for critic in self.critic]
            return {"q_value": values if len(values) > 1 else values[0]}
        if mode != "compute_actor":
            raise ValueError(f"DiscreteQAC's mode is compute_actor or compute_critic, not '{mode}'.")
        return {"logit": self.actor(obs)}


class Network(nn.Module):
    """From an observation, and optionally an action of `action_size` numbers, to `outputs` numbers.

    `encoder` is what `make_encoder` returns. By default it flattens the observation, or convolves an image.
    """

    def __init__(
        self,
        obs_shape: ObsShape,
        action_size: int,
        widths: Sequence[int],
        outputs: int,
        encoder: tuple[nn.Module, int] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        self.encoder, features = encoder or make_encoder({"obs_shape": obs_shape, **options})
        self.head = MLP(features + action_size, widths, outputs, **options)

    def forward(self, obs: TensorTree, action: Tensor | None = None) -> Tensor:
        features = self.encoder(obs)
        return self.head(features if action is None else torch.cat([features, action.reshape(len(features), -1)], 1))


def squashed_sigma(output: Tensor) -> Tensor:
    """Return a standard deviation whose logarithm lies in [-5, 2]. Unlike a clamp, this has a gradient everywhere."""
    return (3.5 * (output.tanh() + 1) - 5).exp()


def _network(given: dict[str, Any], part: str, action_size: int, outputs: int) -> Network:
    depth = given[f"{part}_head_layer_num"] + 1
    widths = head_widths(given[f"{part}_hidden_size_list"], given[f"{part}_head_hidden_size"], depth)
    encoder = make_encoder(given, is_first=part == "actor")
    options = {name: given[name] for name in ("activation", "norm_type")}
    return Network(given["obs_shape"], action_size, widths, outputs, encoder, **options)


def _critics(given: dict[str, Any], action_size: int, outputs: int) -> nn.ModuleList:
    count = 1 + given["twin_critic"] if given["critic_num"] is None else given["critic_num"]
    return nn.ModuleList(_network(given, "critic", action_size, outputs) for _ in range(count))

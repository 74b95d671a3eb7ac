"""Networks with memory, in the form of `RecurrentModel`."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor

from ding_like.model.layers import (
    Activation,
    Convolve,
    Depth,
    EncoderChoice,
    NormType,
    ObsShape,
    Shape,
    StockModel,
    Width,
)
from ding_like.model.own_encoder import make_encoder
from ding_like.model.recurrent import CellType, RecurrentEncoder, unroll
from ding_like.model.template.q_learning import DQN
from ding_like.model.template.vac import VAC
from ding_like.utils.errors import ConfigError
from ding_like.utils.tree import TensorTree, tree_leaves, tree_map


class DRQN(StockModel, stock=True):
    """The network of R2D2: `DQN` with a recurrent layer between its encoder and its heads."""

    def __init__(
        self,
        obs_shape: ObsShape,
        action_shape: Shape,
        encoder_hidden_size_list: Sequence[Width] = (128, 128, 64),
        dueling: bool = True,
        head_hidden_size: Width | None = None,
        head_layer_num: Depth = 1,
        lstm_type: CellType = "normal",
        activation: Activation = "relu",
        norm_type: NormType = None,
        res_link: bool = False,
        lstm_size: Width | None = None,
        convolve: Convolve = True,
        encoder: EncoderChoice = None,
        encoder_kwargs: Mapping[str, Any] | None = None,
        head_hidden_size_list: Sequence[Width] | None = None,
    ) -> None:
        super().__init__(locals())
        body, features = make_encoder(self.arguments)
        self.core = core = RecurrentEncoder(body, features, lstm_type, lstm_size, res_link)
        if res_link and core.width != features:
            raise ConfigError(
                f"policy.model.res_link adds the encoder's {features} features to the recurrent "
                f"layer's {core.width}. Leave policy.model.lstm_size out."
            )
        self.state_size = core.state_size
        heads = (dueling, head_hidden_size, head_layer_num, activation, norm_type)
        self.heads = DQN(core.width, action_shape, (), *heads, head_hidden_size_list=head_hidden_size_list)

    def encode(self, obs: TensorTree) -> Tensor:
        """Return the recurrent layer's input for a batch of observations."""
        return self.core.encode(obs)

    def step(self, encoded: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Advance the recurrent layer by one step, and return its features and its next state."""
        return self.core.step(encoded, state)

    def decode(self, features: Tensor) -> dict[str, Tensor]:
        """Apply the heads to the recurrent layer's features."""
        return self.heads(features)

    def forward(
        self, inputs: Mapping[str, Any], inference: bool = False, saved_state_timesteps: Sequence[int] | None = None
    ) -> dict[str, Any]:
        """Return the Q-values as `logit`, and the recurrent state as `next_state`.

        Args:
            inputs: A dict with `obs`, `[T, B, ...]`, and `prev_state`, which is `[B, S]`, a list of rows, or None.
                None means the start of an episode, also as an entry of the list.
            inference: Take a single step, so `obs` is `[B, ...]`.
            saved_state_timesteps: Also return, as `saved_state`, the states after these numbers of steps.
        """
        obs, first = inputs["obs"], tree_leaves(inputs["obs"])[0]
        axes = first.shape[: 1 if inference else 2]
        state, blank = inputs.get("prev_state"), torch.zeros(self.state_size, device=first.device)
        if not isinstance(state, Tensor):
            state = torch.stack([blank if row is None else row for row in state or [None] * axes[-1]])
        flat = obs if inference else tree_map(lambda leaf: leaf.flatten(0, 1), obs)
        features, states = unroll(self, flat, state if self.state_size else None)
        states = states if self.state_size else [state] * (1 if inference else axes[0])
        output = {"logit": self.decode(features)["logit"].unflatten(0, axes), "next_state": states[-1]}
        if saved_state_timesteps is None:
            return output
        return output | {"saved_state": [each for time, each in enumerate(states, 1) if time in saved_state_timesteps]}


class RecurrentVAC(StockModel, stock=True):
    """The network of recurrent PPO: `VAC` with a recurrent layer after its encoder.

    With `share_encoder=False`, the critic has its own encoder and its own recurrent layer.
    """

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
        lstm_type: CellType = "normal",
        lstm_size: Width | None = None,
        convolve: Convolve = True,
        encoder: EncoderChoice = None,
        encoder_kwargs: Mapping[str, Any] | None = None,
        actor_hidden_size_list: Sequence[Width] | None = None,
        critic_hidden_size_list: Sequence[Width] | None = None,
        initial_std: Annotated[float, Field(gt=0)] | None = None,
    ) -> None:
        super().__init__(locals())

        def make_core(is_first: bool) -> RecurrentEncoder:
            return RecurrentEncoder(*make_encoder(self.arguments, is_first), lstm_type, lstm_size)

        self.core, self.critic_core = make_core(True), None if share_encoder else make_core(False)
        self.state_size = self.core.state_size * (1 if share_encoder else 2)
        for_heads = {name: value for name, value in self.arguments.items() if not name.startswith(("lstm_", "encoder"))}
        for_heads.update(obs_shape=self.core.width, encoder_hidden_size_list=(), convolve=True)
        self.heads = VAC(**for_heads)

    def encode(self, obs: TensorTree) -> Tensor:
        """Return the recurrent layer's input for a batch of observations."""
        if self.critic_core is None:
            return self.core.encode(obs)
        return torch.cat([self.core.encode(obs), self.critic_core.encode(obs)], 1)

    def step(self, encoded: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Advance the recurrent layer by one step, and return its features and its next state."""
        if self.critic_core is None:
            return self.core.step(encoded, state)
        inputs, states = encoded.chunk(2, 1), state.chunk(2, 1)
        actor, critic = self.core.step(inputs[0], states[0]), self.critic_core.step(inputs[1], states[1])
        return torch.cat([actor[0], critic[0]], 1), torch.cat([actor[1], critic[1]], 1)

    def decode(self, features: Tensor) -> dict[str, Any]:
        """Apply the heads to the recurrent layer's features."""
        if self.critic_core is None:
            return self.heads(features)
        actor, critic = features.chunk(2, 1)
        return self.heads(actor, "compute_actor") | self.heads(critic, "compute_critic")

"""Networks of action values, and of their distributions."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn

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
    make_activation,
    size_of,
)
from ding_like.model.noisy import NoisyMLP
from ding_like.model.own_encoder import make_encoder
from ding_like.utils.errors import ConfigError
from ding_like.utils.torch_internals import submodule
from ding_like.utils.tree import TensorTree


class _QNetwork(StockModel):
    """An encoder and a head with `per_action` outputs for each action, plain or dueling (Wang et al., 2016)."""

    encoder: nn.Module = submodule()
    head: Any = submodule()

    def __init__(self, arguments: Mapping[str, Any], per_action: int) -> None:
        super().__init__(arguments)
        given = self.arguments
        options: dict[str, Any] = {name: given.get(name) for name in ("activation", "norm_type", "dropout")}
        self.encoder, features = make_encoder(given)
        self.feature_size, self.per_action = features, per_action
        widths = head_widths(
            given["head_hidden_size_list"], given["head_hidden_size"] or features, given["head_layer_num"]
        )

        def head(outputs: int) -> MLP:
            return (NoisyMLP if given.get("noise") else MLP)(features, widths, outputs, **options)

        self.head = head(size_of(given["action_shape"]) * per_action)
        self.value_head = head(per_action) if given["dueling"] else None
        self.noise_size = sum(part.noise_size for part in (self.head, self.value_head) if isinstance(part, NoisyMLP))

    def _heads(self, features: Tensor, noise: Tensor | None = None) -> Tensor:
        """From features [B, F] to [B, A] or, for several outputs an action, [B, A, per_action]."""
        split = 0 if noise is None else self.head.noise_size
        q = self.head(features) if noise is None else self.head(features, noise[:split])
        if self.per_action > 1:
            q = q.unflatten(1, (-1, self.per_action))
        if self.value_head is None:
            return q
        value = self.value_head(features) if noise is None else self.value_head(features, noise[split:])
        return (value.unsqueeze(1) if self.per_action > 1 else value) + q - q.mean(1, keepdim=True)


class DQN(_QNetwork, stock=True):
    """The network of DQN. `forward(obs)` returns the Q-values as `{"logit": [B, A]}`."""

    def __init__(
        self,
        obs_shape: ObsShape,
        action_shape: Shape,
        encoder_hidden_size_list: Sequence[Width] = (128, 128, 64),
        dueling: bool = True,
        head_hidden_size: Width | None = None,
        head_layer_num: Depth = 1,
        activation: Activation = "relu",
        norm_type: NormType = None,
        dropout: Annotated[float, Field(ge=0, lt=1)] | None = None,
        init_bias: float | None = None,
        noise: bool = False,
        convolve: Convolve = True,
        encoder: EncoderChoice = None,
        encoder_kwargs: Mapping[str, Any] | None = None,
        head_hidden_size_list: Sequence[Width] | None = None,
    ) -> None:
        super().__init__(locals(), 1)
        if init_bias is not None:
            nn.init.constant_((self.value_head or self.head).last.bias, init_bias)

    def forward(self, obs: TensorTree, noise: Tensor | None = None) -> dict[str, Tensor]:
        return {"logit": self._heads(self.encoder(obs), noise)}


class _Categorical(_QNetwork):
    support: Tensor
    fixed_buffers = ("support",)

    def __init__(self, arguments: Mapping[str, Any], distributional: bool = True) -> None:
        v_min, v_max, atoms = (arguments[name] for name in ("v_min", "v_max", "n_atom"))
        if not v_min < v_max or atoms < 2:
            raise ConfigError(
                f"policy.model needs v_min below v_max and n_atom of 2 or more, but has {v_min}, {v_max} and {atoms}. "
                "Set v_min and v_max to the range of the discounted returns."
            )
        super().__init__(arguments, atoms if distributional else 1)
        self.register_buffer("support", torch.linspace(v_min, v_max, atoms))

    def forward(self, obs: TensorTree, noise: Tensor | None = None) -> dict[str, Tensor]:
        output = self._heads(self.encoder(obs), noise)
        if self.per_action == 1:
            return {"logit": output}
        distribution = output.softmax(2)
        return {"logit": (distribution * self.support).sum(2), "distribution": distribution}


class C51DQN(_Categorical, stock=True):
    """The network of C51, which predicts a distribution of returns for each action.

    `forward(obs)` returns a dict:

    - `distribution`: the probabilities `[B, A, n_atom]` of the returns in the buffer `support`.
    - `logit`: the Q-values `[B, A]`, which are the distributions' means.
    """

    def __init__(
        self,
        obs_shape: ObsShape,
        action_shape: Shape,
        encoder_hidden_size_list: Sequence[Width] = (128, 128, 64),
        head_hidden_size: Width | None = None,
        head_layer_num: Depth = 1,
        activation: Activation = "relu",
        norm_type: NormType = None,
        v_min: float = -10.0,
        v_max: float = 10.0,
        n_atom: Width = 51,
        dueling: bool = False,
        noise: bool = False,
        convolve: Convolve = True,
        encoder: EncoderChoice = None,
        encoder_kwargs: Mapping[str, Any] | None = None,
        head_hidden_size_list: Sequence[Width] | None = None,
    ) -> None:
        super().__init__(locals())


class RainbowDQN(_Categorical, stock=True):
    """`C51DQN` with dueling, noisy heads. With `distributional=False`, it returns only `logit`."""

    def __init__(
        self,
        obs_shape: ObsShape,
        action_shape: Shape,
        encoder_hidden_size_list: Sequence[Width] = (128, 128, 64),
        head_hidden_size: Width | None = None,
        head_layer_num: Depth = 1,
        activation: Activation = "relu",
        norm_type: NormType = None,
        v_min: float = -10.0,
        v_max: float = 10.0,
        n_atom: Width = 51,
        dueling: bool = True,
        noise: bool = True,
        distributional: bool = True,
        convolve: Convolve = True,
        encoder: EncoderChoice = None,
        encoder_kwargs: Mapping[str, Any] | None = None,
        head_hidden_size_list: Sequence[Width] | None = None,
    ) -> None:
        super().__init__(locals(), distributional)


def _midpoints(count: int) -> Tensor:
    return (torch.arange(count) + 0.5) / count


class QRDQN(_QNetwork, stock=True):
    """The network of QR-DQN, which predicts N fixed quantiles of each action's return.

    `forward(obs)` returns a dict:

    - `q`: the quantiles, `[B, A, N]`.
    - `tau`: their fractions, `[B, N]`.
    - `logit`: the Q-values `[B, A]`, which are the quantiles' means.
    """

    tau: Tensor

    def __init__(
        self,
        obs_shape: ObsShape,
        action_shape: Shape,
        encoder_hidden_size_list: Sequence[Width] = (128, 128, 64),
        head_hidden_size: Width | None = None,
        head_layer_num: Depth = 1,
        num_quantiles: Annotated[int, Field(ge=2)] = 32,
        activation: Activation = "relu",
        norm_type: NormType = None,
        dueling: bool = False,
        noise: bool = False,
        convolve: Convolve = True,
        encoder: EncoderChoice = None,
        encoder_kwargs: Mapping[str, Any] | None = None,
        head_hidden_size_list: Sequence[Width] | None = None,
    ) -> None:
        super().__init__(locals(), num_quantiles)
        self.register_buffer("tau", _midpoints(num_quantiles), persistent=False)

    def forward(self, obs: TensorTree, noise: Tensor | None = None) -> dict[str, Tensor]:
        q = self._heads(self.encoder(obs), noise)
        return {"logit": q.mean(2), "q": q, "tau": self.tau.expand(len(q), -1)}


class IQN(_QNetwork, stock=True):
    """The network of IQN, which predicts any quantile of each action's return.

    `forward(obs, noise)` takes N fractions as `noise`, `[B, N]`. By default they are evenly spaced. It returns a dict:

    - `q`: the quantiles at those fractions, `[B, A, N]`.
    - `quantiles`: the fractions.
    - `logit`: the Q-values `[B, A]`, which are the means of `q`.
    """

    tau: Tensor
    frequencies: Tensor

    def __init__(
        self,
        obs_shape: ObsShape,
        action_shape: Shape,
        encoder_hidden_size_list: Sequence[Width] = (128, 128, 64),
        head_hidden_size: Width | None = None,
        head_layer_num: Depth = 1,
        num_quantiles: Width = 32,
        quantile_embedding_size: Width = 128,
        activation: Activation = "relu",
        norm_type: NormType = None,
        dueling: bool = False,
        convolve: Convolve = True,
        encoder: EncoderChoice = None,
        encoder_kwargs: Mapping[str, Any] | None = None,
        head_hidden_size_list: Sequence[Width] | None = None,
    ) -> None:
        super().__init__(locals(), 1)
        self.num_quantiles = num_quantiles
        self.embed = nn.Sequential(nn.Linear(quantile_embedding_size, self.feature_size), make_activation(activation))
        self.register_buffer("tau", _midpoints(num_quantiles), persistent=False)
        self.register_buffer("frequencies", math.pi * torch.arange(quantile_embedding_size), persistent=False)

    def forward(self, obs: TensorTree, noise: Tensor | None = None) -> dict[str, Tensor]:
        features = self.encoder(obs)
        fractions = self.tau.expand(len(features), -1) if noise is None else noise
        embedded = self.embed((fractions.reshape(-1, 1) * self.frequencies).cos()).unflatten(0, fractions.shape)
        q = self._heads((features.unsqueeze(1) * embedded).flatten(0, 1)).unflatten(0, fractions.shape).transpose(1, 2)
        return {"logit": q.mean(2), "q": q, "quantiles": fractions}

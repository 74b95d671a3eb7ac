"""Networks of action values."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field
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
    size_of,
)


class DQN(nn.Module):
    """An encoder and a head, plain or dueling (Wang et al., 2016). `forward` gives `{"logit": [B, A]}`."""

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
    ) -> None:
        super().__init__()
        self.arguments = constructor_arguments(locals())
        self.encoder = Encoder(obs_shape, encoder_hidden_size_list, activation, norm_type, dropout)
        features = self.encoder.output_size

        def head(outputs: int) -> MLP:
            widths = [head_hidden_size or features] * head_layer_num
            return MLP(features, widths, outputs, activation=activation, norm_type=norm_type, dropout=dropout)

        self.head = head(size_of(action_shape))
        self.value_head = head(1) if dueling else None
        if init_bias is not None:
            nn.init.constant_((self.value_head or self.head).last.bias, init_bias)

    def forward(self, obs: Any) -> dict[str, Tensor]:
        features = self.encoder(obs)
        q = self.head(features)
        if self.value_head is not None:
            q = self.value_head(features) + q - q.mean(1, keepdim=True)
        return {"logit": q}

"""How the next token is drawn."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ding_like.llm.contracts import require_number
from ding_like.utils.errors import ConfigError


@dataclass(frozen=True)
class Sampling:
    """Settings for generating text. The model's own generation settings are not used.

    Attributes:
        max_new_tokens: The most tokens in one text. For the target, 0 turns replies off.
        top_p: Sample from the likeliest tokens that together have this probability. 1 keeps all tokens.
        top_k: Sample from this many of the likeliest tokens. 0 keeps all tokens.
        temperature: Divides the logits.
    """

    max_new_tokens: int = 32
    top_p: float = 0.9
    top_k: int = 50
    temperature: float = 1.0

    def __post_init__(self) -> None:
        require_number(self, "max_new_tokens", self.max_new_tokens, 0)
        require_number(self, "top_k", self.top_k, 0)
        require_number(self, "temperature", self.temperature, 0.0, strictly=True)
        if require_number(self, "top_p", self.top_p, 0.0, strictly=True) > 1:
            raise ConfigError(f"Sampling's top_p is a share of the probability, at most 1, not {self.top_p}.")

    def draw(self, logits: Tensor) -> Tensor:
        """From [B, vocabulary] to [B].

        transformers sorts the whole vocabulary and draws a number for each entry, which takes as long as a small model.
        """
        logits, tokens = logits.float() / self.temperature, None
        if self.top_k or self.top_p < 1:
            logits, tokens = logits.topk(min(self.top_k or logits.shape[1], logits.shape[1]))
        chances = logits.softmax(1)
        if self.top_p < 1:
            chances = chances.masked_fill(chances.cumsum(1) - chances >= self.top_p, 0)
        totals = chances.cumsum(1, dtype=torch.float64)
        drawn = torch.searchsorted(totals, torch.rand_like(totals[:, -1:]) * totals[:, -1:], right=True)
        drawn = drawn.clamp(max=totals.shape[1] - 1)
        return (drawn if tokens is None else tokens.gather(1, drawn)).squeeze(1)

    def __call__(self, _ids: Tensor, logits: Tensor) -> Tensor:
        """As a logits processor, after which a greedy search takes the token that was drawn."""
        return torch.full_like(logits, -torch.inf).scatter_(1, self.draw(logits)[:, None], 0.0)

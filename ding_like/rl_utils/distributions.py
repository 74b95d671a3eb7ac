"""Action distributions, with the noise passed in so that a traced step draws nothing itself."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Generic, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from ding_like.rl_utils.shapes import require_same_shape
from ding_like.rl_utils.td import select

ActionT = TypeVar("ActionT")
"""A tensor, or a dict of them."""

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class Distribution(ABC, Generic[ActionT]):
    """A batch of B distributions over actions on the policy's scale. `ActionSpec.distribution` makes one."""

    @abstractmethod
    def sample(self, noise: ActionT) -> ActionT:
        """Turn the result of `ActionSpec.noise` into actions."""

    @abstractmethod
    def mode(self) -> ActionT:
        """Return the actions of a deterministic policy."""

    @abstractmethod
    def log_prob(self, action: ActionT) -> Tensor:
        """Return the log-probability or log-density of each action, [B]."""

    @abstractmethod
    def entropy(self) -> Tensor:
        """Return the entropies, [B]."""


class Categorical(Distribution[Tensor]):
    """One of A choices, from logits [B, A]. The noise is uniform, [B, A]."""

    def __init__(self, logits: Tensor) -> None:
        self.logits = logits
        self._log_probs: Tensor | None = None

    @property
    def log_probs(self) -> Tensor:
        if self._log_probs is None:
            self._log_probs = self.logits.log_softmax(-1)
        return self._log_probs

    def sample(self, noise: Tensor) -> Tensor:
        return categorical_sample(self.logits, noise)

    def mode(self) -> Tensor:
        return self.logits.argmax(-1)

    def log_prob(self, action: Tensor) -> Tensor:
        return select(self.log_probs, action)

    def entropy(self) -> Tensor:
        # The floor keeps a choice that is ruled out with -inf from giving 0 * -inf.
        return -(self.log_probs.exp() * self.log_probs.clamp(min=-1e4)).flatten(1).sum(1)


class MultiCategorical(Categorical):
    """Independent choices, from their logits side by side, [B, sum(counts)]. Actions are [B, len(counts)]."""

    def __init__(self, logits: Tensor, counts: Sequence[int]) -> None:
        super().__init__(_split_choices(logits, counts, -torch.inf))
        self.counts = counts

    def sample(self, noise: Tensor) -> Tensor:
        return super().sample(_split_choices(noise, self.counts, 0.5))

    def log_prob(self, action: Tensor) -> Tensor:
        return select(self.log_probs.flatten(0, 1), action.flatten()).view(action.shape).sum(1)


class Gaussian(Distribution[Tensor]):
    """Independent normal entries, from `mu` and `sigma` [B, A]. The noise is standard normal, [B, A]."""

    def __init__(self, mu: Tensor, sigma: Tensor) -> None:
        self.mu, self.sigma = mu, sigma

    def sample(self, noise: Tensor) -> Tensor:
        return self.mu + self.sigma * noise

    def mode(self) -> Tensor:
        return self.mu

    def log_prob(self, action: Tensor) -> Tensor:
        require_same_shape(action=action, mu=self.mu, sigma=self.sigma)
        return normal_log_density((action - self.mu) / self.sigma, self.sigma.log()).sum(-1)

    def entropy(self) -> Tensor:
        return (self.sigma.log() + 0.5 + _LOG_SQRT_2PI).sum(-1)


def categorical_sample(logits: Tensor, uniform: Tensor) -> Tensor:
    """Sample an action [B] from the softmax of `logits` [B, A], given random numbers `uniform` [B, A] in [0, 1)."""
    return (logits - (-uniform.clamp(min=1e-10).log()).log()).argmax(-1)


def _split_choices(values: Tensor, counts: Sequence[int], fill: float) -> Tensor:
    """From the values of several choices side by side, [B, sum(counts)], to [B, len(counts), max(counts)]."""
    if len(set(counts)) == 1:
        return values.unflatten(1, (len(counts), -1))
    parts = values.split(list(counts), 1)
    return torch.stack([pad(part, (0, max(counts) - part.shape[1]), value=fill) for part in parts], 1)


def squashed_gaussian_sample(mu: Tensor, sigma: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Return `tanh(mu + sigma * noise)`, [B, A], and its log-density, [B], for standard normal `noise`."""
    require_same_shape(mu=mu, sigma=sigma, noise=noise)
    raw = mu + sigma * noise
    return raw.tanh(), (normal_log_density(noise, sigma.log()) - _log_tanh_slope(raw)).sum(-1)


def squashed_gaussian_log_density(action: Tensor, mu: Tensor, sigma: Tensor) -> Tensor:
    """Return the log-density of each entry of a given action in [-1, 1], [B, A]. It is finite on the bounds too."""
    require_same_shape(action=action, mu=mu, sigma=sigma)
    raw = action.clamp(-1 + 1e-6, 1 - 1e-6).atanh()
    return normal_log_density((raw - mu) / sigma, sigma.log()) - _log_tanh_slope(raw)


def normal_log_density(standardised: Tensor, log_sigma: Tensor) -> Tensor:
    """Return the log-density of each entry, given how many standard deviations it lies from the mean."""
    return -0.5 * standardised.square() - log_sigma - _LOG_SQRT_2PI


def _log_tanh_slope(raw: Tensor) -> Tensor:
    """log(1 - tanh(x)^2), in a form that stays finite where tanh rounds to 1."""
    return 2 * (math.log(2) - raw - softplus(-2 * raw))

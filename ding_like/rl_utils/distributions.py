"""Action distributions, with the noise passed in so that a traced step draws nothing itself."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from ding_like.rl_utils.shapes import require_same_shape

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


def categorical_sample(logits: Tensor, uniform: Tensor) -> Tensor:
    """Return a draw from the softmax of `logits`, [B]: the largest, after Gumbel noise made from `uniform` [B, A]."""
    return (logits - (-uniform.clamp(min=1e-10).log()).log()).argmax(-1)


def split_choices(values: Tensor, counts: Sequence[int], fill: float) -> Tensor:
    """From the values of several choices side by side, [B, sum(counts)], to [B, len(counts), max(counts)]."""
    if len(set(counts)) == 1:
        return values.unflatten(1, (len(counts), -1))
    parts = values.split(list(counts), 1)
    return torch.stack([pad(part, (0, max(counts) - part.shape[1]), value=fill) for part in parts], 1)


def gaussian_log_prob(action: Tensor, mu: Tensor, sigma: Tensor) -> Tensor:
    """Return the log-density of a diagonal Gaussian, [B], from arguments of shape [B, A]."""
    require_same_shape(action=action, mu=mu, sigma=sigma)
    return normal_log_density((action - mu) / sigma, sigma.log()).sum(-1)


def gaussian_entropy(sigma: Tensor) -> Tensor:
    """Return the entropy of a diagonal Gaussian, [B], from deviations [B, A]."""
    return (sigma.log() + 0.5 + _LOG_SQRT_2PI).sum(-1)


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
    """Return the log-density of each entry, given how many deviations it lies from the mean."""
    return -0.5 * standardised.square() - log_sigma - _LOG_SQRT_2PI


def _log_tanh_slope(raw: Tensor) -> Tensor:
    """log(1 - tanh(x)^2), in a form that stays finite where tanh rounds to 1."""
    return 2 * (math.log(2) - raw - softplus(-2 * raw))

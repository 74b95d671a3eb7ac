"""Networks such as users bring. Each maps [B, 12] to [B, F]."""

import torch
from torch import distributions, nn
from torch.nn import functional


class Applied(nn.Module):
    """`function(x, *layers)`."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers).flatten(1)


def dense(*layers, width=12):
    return nn.Sequential(nn.Linear(12, width), *layers)


def on_steps(function, *layers):
    """The input as [B, 3, 4], after a layer, so that a gradient passes through all of `function`."""
    return dense(nn.Unflatten(1, (3, 4)), Applied(function, *layers))


def side_by_side(*layers):
    return dense(Applied(lambda x, *each: torch.cat([layer(3 * x) for layer in each], 1), *layers))


def lstm_cells(x, cell):
    state = None
    for step in x.unbind(1):
        state = cell(step, state)
    return torch.cat(state, 1)


def attention(x):
    x = x.unflatten(2, (2, 2)).transpose(1, 2)
    plain, causal = (functional.scaled_dot_product_attention(x, x.sin(), x, is_causal=each) for each in (False, True))
    allowed = torch.ones(3, 3, dtype=torch.bool).triu()
    return plain + causal + functional.scaled_dot_product_attention(x, x, x.cos(), allowed)


def likelihoods(x):
    mean, scale = x[:, :4], functional.softplus(x[:, 4:8]) + 0.1
    normal, choice = distributions.Normal(mean, scale), distributions.Categorical(logits=x[:, 8:])
    coin = distributions.Bernoulli(logits=mean)
    squashed = distributions.TransformedDistribution(normal, distributions.TanhTransform())
    parts = [normal.log_prob(x[:, 8:]), normal.entropy(), choice.log_prob(mean.argmax(1)), choice.entropy()]
    parts += [distributions.kl_divergence(normal, distributions.Normal(0.0, 1.0)), coin.entropy()]
    parts += [coin.log_prob((mean > 0).float()), squashed.log_prob(0.5 * mean.tanh())]
    return torch.column_stack(parts)


def losses(x):
    a, b = x.chunk(2, 1)
    parts = [loss(a, b.detach()) for loss in (functional.mse_loss, functional.l1_loss, functional.smooth_l1_loss)]
    parts += [functional.huber_loss(a, b.detach(), delta=0.3), functional.cross_entropy(a, b.argmax(1))]
    parts += [functional.binary_cross_entropy(a.sigmoid(), b.detach().sigmoid())]
    parts += [functional.kl_div(a.log_softmax(1), b.softmax(1), reduction="batchmean")]
    return torch.stack(parts) + functional.cosine_similarity(a, b)[:, None]


def extractor(x, vector, category):
    """One branch for each part of an observation, as Stable-Baselines3's combined extractor has."""
    index = x[:, :3].argmax(1)
    parts = [vector(x[:, 3:]), category(index), functional.one_hot(index, 3).float(), functional.normalize(x)]
    return torch.cat(parts, 1)


ACTIVATIONS = (
    *(nn.ReLU, nn.LeakyReLU, nn.ELU, nn.SELU, nn.CELU, nn.GELU, lambda: nn.GELU("tanh"), nn.SiLU, nn.Mish, nn.PReLU),
    *(nn.Tanh, nn.Sigmoid, nn.Softplus, nn.Softsign, nn.LogSigmoid, nn.ReLU6, nn.Hardswish, nn.Hardsigmoid, nn.GLU),
    *(lambda: nn.ReLU(inplace=True), lambda: nn.ELU(inplace=True), lambda: nn.SiLU(inplace=True)),
    *(lambda: nn.LeakyReLU(inplace=True), lambda: nn.Softmax(1), lambda: nn.LogSoftmax(1)),
)

NATIVE = {
    "activations": lambda: side_by_side(*(make() for make in ACTIVATIONS)),
    "norms": lambda: side_by_side(
        nn.LayerNorm(12), nn.LayerNorm(12, elementwise_affine=False), nn.RMSNorm(12), nn.GroupNorm(3, 12)
    ),
    "batch_norms": lambda: side_by_side(
        nn.BatchNorm1d(12),
        nn.BatchNorm1d(12, affine=False, track_running_stats=False),
        nn.Sequential(nn.Unflatten(1, (2, 2, 3)), nn.BatchNorm2d(2), nn.Flatten()),
        nn.Sequential(nn.Unflatten(1, (2, 6)), nn.InstanceNorm1d(2, affine=True), nn.Flatten()),
    ),
    "gru": lambda: on_steps(lambda x, gru: gru(x)[0], nn.GRU(4, 5, 2, batch_first=True)),
    "lstm": lambda: on_steps(lambda x, lstm: lstm(x)[0], nn.LSTM(4, 5, batch_first=True, bidirectional=True)),
    "cells": lambda: on_steps(lambda x, lstm, gru: gru(lstm_cells(x, lstm)), nn.LSTMCell(4, 3), nn.GRUCell(6, 2)),
    "attention": lambda: on_steps(attention),
    "transformer": lambda: on_steps(
        lambda x, layer: layer(x), nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0, batch_first=True)
    ),
    "distributions": lambda: dense(Applied(likelihoods)),
    "losses": lambda: dense(Applied(losses)),
    "extractor": lambda: dense(Applied(extractor, nn.Linear(9, 4), nn.Embedding(3, 2))),
}
"""Those that need no torch call."""

CONVOLUTIONAL = {
    "conv1d": lambda: nn.Sequential(
        *(nn.Unflatten(1, (2, 6)), nn.Conv1d(2, 3, 3, padding=1), nn.ReLU(), nn.MaxPool1d(2), nn.Conv1d(3, 4, 2)),
        *(nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.LayerNorm(4)),
    ),
    "conv2d": lambda: dense(
        *(nn.Unflatten(1, (2, 6, 6)), nn.Conv2d(2, 4, 3, stride=2, padding=2), nn.BatchNorm2d(4), nn.ReLU()),
        *(nn.Conv2d(4, 4, 3, padding="same"), nn.MaxPool2d(2), nn.AvgPool2d(2), nn.Flatten()),
        width=72,
    ),
    "grouped": lambda: dense(
        nn.Unflatten(1, (2, 6)), nn.Conv1d(2, 4, 3, groups=2), nn.ConvTranspose1d(4, 1, 2), nn.Flatten()
    ),
}


def samples(x):
    normal, choice = distributions.Normal(x[:, :4], x[:, 4:8].exp()), distributions.Categorical(logits=x[:, 8:])
    parts = [normal.rsample(), normal.sample(), choice.sample(), distributions.Bernoulli(logits=x).sample()]
    parts += [distributions.Uniform(x, x + 1).rsample(), functional.gumbel_softmax(x, hard=True)]
    return torch.column_stack(parts)


def noise(x):
    parts = [torch.randn_like(x), torch.rand(x.shape), torch.randint(5, x.shape), torch.empty_like(x).uniform_(-1, 2)]
    return x * sum(parts) + x[:, torch.randperm(12)]


DRAWING = {
    "dropout": lambda: side_by_side(nn.Dropout(0.3), nn.Dropout(0.5, inplace=True), nn.AlphaDropout(0.2)),
    "between_layers": lambda: on_steps(lambda x, lstm: lstm(x)[0], nn.LSTM(4, 3, 2, dropout=0.3, batch_first=True)),
    "stock_transformer": lambda: on_steps(lambda x, layer: layer(x), nn.TransformerEncoderLayer(4, 2, 8)),
    "noise": lambda: dense(Applied(noise)),
    "samples": lambda: dense(Applied(samples)),
}

"""Encoders as users write them."""

import dataclasses

import torch
from torch import nn


class Body(nn.Module):
    """A class that a config can name."""

    def __init__(self, obs_shape, width=5, squash=nn.Tanh):
        super().__init__()
        self.layer, self.squash = nn.Linear(obs_shape, width), squash()

    def forward(self, obs):
        return self.squash(self.layer(obs))


class Scaled(nn.Module):
    """Reads its bounds from the space, and keeps them outside its `state_dict`."""

    def __init__(self, observation_space):
        super().__init__()
        self.high = torch.tensor(observation_space.high).clamp(max=10)
        self.layer = nn.Linear(len(self.high), 5)

    def forward(self, obs):
        return self.layer(obs / self.high)


@dataclasses.dataclass
class Options:
    gain: float
    columns: slice


class Assorted(nn.Module):
    """Tied and frozen weights, a recurrent layer, batch statistics, a function and plain objects."""

    def __init__(self, size):
        super().__init__()
        self.first, self.second = nn.Linear(size, size), nn.Linear(size, size)
        self.second.weight = self.first.weight
        self.first.bias.requires_grad_(False)
        self.norm, self.memory = nn.BatchNorm1d(size).eval(), nn.GRU(size, 4, batch_first=True)
        self.register_buffer("shift", torch.randn(size), persistent=False)
        self.function, self.options, self.kind = torch.tanh, Options(2.0, slice(0, 3)), torch.float32

    def forward(self, obs):
        hidden = self.norm(self.second(self.function(self.first(obs + self.shift)))).to(self.kind)
        return self.options.gain * self.memory(hidden[:, None])[0][:, 0, self.options.columns]


class Fourier(nn.Module):
    """Draws its frequencies, and keeps them outside its `state_dict`."""

    def __init__(self, obs_shape):
        super().__init__()
        self.frequencies, self.layer = torch.randn(obs_shape, 4), nn.Linear(4, 4)

    def forward(self, obs):
        return self.layer((obs @ self.frequencies).sin())


def first_layer(obs_shape):
    """Takes a small part of a large network, as one does of a pretrained one."""
    return nn.Sequential(nn.Linear(obs_shape, 4), nn.Linear(4000, 4000, device="meta"))[:1]

"""Policies of a user's, which act with more than their model."""

from collections import defaultdict

import numpy as np
import torch
from torch import nn

from ding_like.config.schema import Schedule
from ding_like.policy import DQNPolicy
from ding_like.policy.optim import Adam, Scheduled

CFG = {"model": {"obs_shape": 3, "action_shape": 2, "encoder_hidden_size_list": [4]}}


class Shifted(DQNPolicy):
    """Adds `shift(obs)` to its action values. `drift` changes that, as training would."""

    def greedy(self, obs):
        q = self.model(obs)["logit"] + self.shift(obs)
        return {"action": q.argmax(1), "logit": q}

    def shift(self, obs):
        return 0


class UnusedCritic(Shifted):
    def build(self):
        super().build()
        self.critic, self.head = nn.Linear(3, 1), self.model.head


class Layer(Shifted):
    def build(self):
        super().build()
        self.env = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2))  # A checkpoint has an entry of this name.
        self.helpers = nn.ModuleList([Adam(self.env.parameters(), 0.1)])

    def shift(self, obs):
        return self.env(obs)

    def drift(self):
        self.env[0].weight.data += 1
        self.env[1].running_mean += 2


class Tensors(Shifted):
    def build(self):
        super().build()
        self.gain, self.loose = nn.Parameter(torch.zeros(2)), torch.zeros(2)
        self.register_buffer("seen", torch.zeros(1, 2))

    def shift(self, obs):
        return self.gain + self.loose + self.seen.sum(0)

    def drift(self):
        self.gain.data += 1
        self.loose, self.seen = torch.tensor([3.0, 1.0]), torch.ones(5, 2)


class Target(Shifted):
    def shift(self, obs):
        return self.target_model(obs)["logit"]

    def drift(self):
        for weight in self.target_model.parameters():
            weight.data += 0.5


class Numbers(Shifted):
    def build(self):
        super().build()
        self.warmth, self.table, self.rate = 1.0, defaultdict(float), Scheduled(Schedule(start=1, end=0.1, decay=10))
        self.unread = np.zeros(100_000)

    def shift(self, obs):
        return self.warmth + self.table.get(3, 0) + self.update_count + self.rate.value

    def drift(self):
        self.warmth, self.table[3], self.update_count = 0.25, 2.0, 7
        self.set_env_step(5)


class Phased(Shifted):
    def build(self):
        super().build()
        self.phase = "early"

    def shift(self, obs):
        return self.phase == "late"

    def drift(self):
        self.phase = "late"


class Unregistered(Shifted):
    def build(self):
        super().build()
        self.members = [nn.Linear(3, 2), nn.Linear(3, 2)]

    def shift(self, obs):
        return sum(member(obs) for member in self.members)

    def drift(self):
        self.members[1].bias.data += 1


DRIFTING = (Layer, Tensors, Target, Numbers, Phased, Unregistered)

import queue
import sys
import threading

import pytest
import torch
from torch import nn

from ding_like.utils import ConfigError
from ding_like.utils.copying import copy_model
from tests.policy.support import collected, make

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm.*:FutureWarning")


class Keeper(nn.Module):
    """Holds whatever `keep` makes of it, and has run once."""

    def __init__(self, keep=lambda self: None, run=lambda self, obs: self.layer(obs), wrap=lambda layer: layer):
        super().__init__()
        self.layer, self.run = wrap(nn.Linear(3, 2)), run
        self.kept = keep(self)
        self(torch.ones(1, 3))

    def forward(self, obs):
        self.outputs = {"latest": [self.run(self, obs)]}
        return self.outputs["latest"][0]


MODELS = {
    "cached output": {},
    "weight_norm": {"wrap": nn.utils.weight_norm},
    "spectral_norm": {"wrap": nn.utils.spectral_norm},
    "parametrised": {"wrap": nn.utils.parametrizations.weight_norm},
    "locks and files": {"keep": lambda _: (threading.Lock(), threading.RLock(), queue.Queue(), sys.stderr, torch)},
    "view": {"keep": lambda self: self.layer.weight.t()[1:], "run": lambda self, obs: obs[:, 1:] @ self.kept},
    "closure": {"keep": lambda self: lambda obs: self.layer(obs), "run": lambda self, obs: self.kept(obs)},
}


@pytest.mark.parametrize("kind", MODELS)
def test_a_target_network_stands_still_until_it_is_moved(kind):
    policy = make("dqn", Keeper(**MODELS[kind]), learn={"target_update_freq": 2})
    obs, batch = torch.randn(4, 3), collected(policy)
    first = policy.target_model(obs).clone()
    assert torch.equal(first, policy.eval().model(obs))
    policy.learn(batch)
    assert torch.equal(policy.target_model(obs), first) and not torch.equal(policy.eval().model(obs), first)
    policy.learn(batch)
    assert torch.equal(policy.target_model(obs), policy.eval().model(obs))


def test_what_cannot_be_copied_is_named():
    model = nn.Sequential(nn.Tanh(), Keeper(lambda _: (step for step in range(3))))
    with pytest.raises(ConfigError, match=r"its 1\.kept cannot be \(TypeError.*generator"):
        copy_model(model)


def test_a_replaced_part_is_not_copied():
    model = nn.Sequential(nn.Linear(1, 1), Keeper(lambda _: (step for step in range(3))))
    assert copy_model(model, {id(model[1]): None})[1] is None


def test_a_lazy_layer_is_copied_beside_one_that_keeps_a_result():
    copied = copy_model(nn.Sequential(nn.LazyLinear(3), Keeper()))
    assert copied(torch.ones(1, 5)).shape == (1, 2)

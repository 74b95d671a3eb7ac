"""Frozen parts of a model keep their statistics and drop nothing, while the others train."""

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from ding_like.model import VAC
from ding_like.policy import DQNPolicy
from tests.policy.support import CHOICE, VECTOR, actor_critic, collected, make


def block():
    layers = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout(0.5))
    layers[1].running_mean.fill_(0.25)
    return layers


def model_with(name, backbone):
    """The backbone, and then an ordinary batch norm. Returns the model and that layer."""
    body = nn.Sequential(backbone, ordinary := nn.BatchNorm1d(3))
    if name == "ppo":
        return VAC(3, 2, encoder=body), ordinary
    if name == "dqn":
        return nn.Sequential(body, nn.Linear(3, 2)), ordinary
    model = actor_critic()
    model.actor.layer = nn.Sequential(body, model.actor.layer)
    return model, ordinary


def learn(policy):
    policy.learn_mode.forward(collected(policy))


def has_moved(backbone):
    return bool((backbone[1].running_mean != 0.25).any())


FREEZINGS = {
    "weights and mode": lambda part: part.requires_grad_(False).eval(),
    "weights": lambda part: part.requires_grad_(False),
    "mode": lambda part: part.eval(),
}


@pytest.mark.parametrize("name", ["dqn", "ppo", "sac"])
@pytest.mark.parametrize("freezing", FREEZINGS)
def test_a_frozen_backbone_is_left_alone(name, freezing):
    model, ordinary = model_with(name, backbone := FREEZINGS[freezing](block()))
    dropping = []
    backbone[2].register_forward_hook(lambda layer, *_: dropping.append(layer.training))
    for _ in range(2):  # The second policy meets the model as the first left it.
        learn(policy := make(name, model))
        policy.eval()
    assert set(dropping) == {False} and ordinary.running_mean.any()
    copies = [part for part in policy.modules() if isinstance(part, nn.Sequential) and len(part) == 3]
    copies = [part for part in copies if isinstance(part[2], nn.Dropout)]
    assert len(copies) == (1 if name == "ppo" else 2) and not any(map(has_moved, copies))


class Calling(nn.Module):
    def __init__(self, part, call):
        super().__init__()
        self.first, self.part, self.call = nn.Linear(3, 3), part, call

    def forward(self, obs):
        return self.call(self.part, self.first(obs)) + self.first(obs)


@pytest.mark.parametrize("name", ["dqn", "ppo", "sac"])
def test_a_backbone_that_is_called_under_no_grad_is_left_alone(name):
    model, ordinary = model_with(name, Calling(backbone := block(), torch.no_grad()(lambda part, obs: part(obs))))
    learn(make(name, model))
    assert ordinary.running_mean.any() and not has_moved(backbone)


def test_another_librarys_batch_norm_is_left_alone_under_no_grad():
    class AnyRank(nn.modules.batchnorm._BatchNorm):
        def _check_input_dim(self, rows):
            pass

    calling = Calling(norm := AnyRank(3), torch.no_grad()(lambda part, obs: part(obs)))
    learn(make("dqn", nn.Sequential(calling, nn.Linear(3, 2))))
    assert not norm.running_mean.any()


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing_freezes_nothing(reentrant):
    calling = Calling(backbone := block(), lambda part, obs: checkpoint(part, obs, use_reentrant=reentrant))
    policy = make("dqn", model_with("dqn", calling)[0])
    collected(policy)
    assert policy.train() and backbone[1].training


@pytest.mark.parametrize("wrap", [lambda model: model, nn.Sequential])
@pytest.mark.parametrize("frozen", [False, True])
def test_a_whole_model_in_evaluation_mode_trains_all_that_has_trainable_weights(frozen, wrap):
    model, ordinary = model_with("dqn", backbone := block().requires_grad_(not frozen))
    learn(make("dqn", wrap(model.eval())))
    assert ordinary.running_mean.any() and has_moved(backbone) != frozen


def test_freezing_and_thawing_between_two_updates_take_effect():
    policy = make("dqn", model_with("dqn", backbone := block())[0])
    batch, counts = collected(policy), []
    for trainable in (True, False, True):
        backbone.requires_grad_(trainable)
        policy.learn(batch)
        counts.append(int(backbone[1].num_batches_tracked))
    assert counts == [2, 2, 4]  # Double Q-learning runs the model twice.


def test_a_policys_other_networks_act_in_evaluation_mode_and_learn_in_training_mode():
    class WithMore(DQNPolicy):
        def build(self):
            super().build()
            self.extra, self.teacher = block(), block().requires_grad_(False)

    policy = WithMore({"nstep": 1}, nn.Linear(3, 2))
    policy.bind(VECTOR, CHOICE)
    parts = policy.extra[1], policy.teacher[1], policy.target_model
    batch = collected(policy)
    assert [part.training for part in parts] == [False, False, False]
    policy.learn(batch)
    assert [part.training for part in parts] == [True, False, False]

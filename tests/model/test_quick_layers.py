"""The shortcuts round torch's module machinery must not show."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

from ding_like.model import DQN
from ding_like.model.layers import MLP

X = torch.linspace(-1, 1, 6).view(2, 3)


def add_one(_module, _inputs, output):
    return output + 1


CHANGES = {
    "none": lambda mlp: None,
    "forward hook": lambda mlp: mlp[1].register_forward_hook(add_one),
    "pre-hook": lambda mlp: prune.l1_unstructured(mlp[0], "weight", 0.5),
    "backward hook": lambda mlp: mlp[2].register_full_backward_hook(lambda _, grads, __: (2 * grads[0],)),
    "parametrisation": lambda mlp: parametrizations.weight_norm(mlp[0]),
    "own forward": lambda mlp: setattr(mlp[1], "forward", torch.sin),
    "no bias": lambda mlp: setattr(mlp[0], "bias", None),
    "weight as a plain tensor": lambda mlp: (delattr(mlp[2], "weight"), setattr(mlp[2], "weight", torch.ones(2, 4))),
}


@pytest.mark.parametrize("activation", ["relu", "tanh", "elu"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_stack_of_layers_acts_as_sequential_does(change, activation):
    mlp, x = MLP(3, [4], 2, activation=activation), X.clone().requires_grad_()
    CHANGES[change](mlp)
    ours, plain = mlp(x), nn.Sequential.forward(mlp, x)
    assert torch.equal(ours, plain)
    assert torch.equal(*(torch.autograd.grad(output.sum(), x)[0] for output in (ours, plain)))


def test_a_global_hook_sees_every_layer():
    seen = []
    with nn.modules.module.register_module_forward_hook(lambda module, *_: seen.append(type(module))):
        MLP(3, [4], 2)(X)
    assert seen == [nn.Linear, nn.ReLU, nn.Linear, MLP]


@pytest.mark.parametrize("replace", [setattr, nn.Module.add_module])
def test_a_declared_submodule_can_be_replaced_and_copied(replace):
    model, head = DQN(3, 2, [4], dueling=False), nn.Linear(4, 2)
    replace(model, "head", head)
    assert torch.equal(model(X)["logit"], head(model.encoder(X)))
    twin = copy.deepcopy(model)
    assert twin.head is twin._modules["head"] is not head
    del model.head
    assert not hasattr(model, "head")

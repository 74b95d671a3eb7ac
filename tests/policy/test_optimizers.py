"""`policy.learn.optimizer`: each choice takes torch's steps, in every algorithm, compiled and across a resume."""

import copy
import logging
from pathlib import Path

import pytest
import torch
from torch import nn

from ding_like.config import load_config
from ding_like.config.schema import Schedule
from ding_like.config.schema.optimizer import TORCH_OPTIMIZERS, OptimizerConfig
from ding_like.executor.compiled import CompiledExecutor
from ding_like.policy import PPOPolicy
from ding_like.policy.optim import Adam, Optimizer
from ding_like.policy.optimizers import SGD, TorchOptimizer, make_optimizer
from ding_like.recipes.trained.saved import SavedPolicy
from ding_like.utils.errors import CheckpointError, ConfigError
from ding_like.utils.registry import POLICY_REGISTRY
from tests.entry.support import succeed

COMPILING = [
    ("adamw", {"betas": (0.8, 0.9)}),
    ("rmsprop", {"alpha": 0.9, "momentum": 0.5, "centered": True, "eps": 1e-4}),
    ("sgd", {"momentum": 0.9, "dampening": 0.3}),
    ("sgd", {"momentum": 0.9, "nesterov": True}),
    ("rmsprop", {}),
    ("sgd", {}),
    ("adam", {"eps": 1e-3}),
]
RATE = Schedule(start=0.05, end=0.01, decay=6)


class SignDescent(torch.optim.Optimizer):
    def __init__(self, params, lr, scale=1.0):
        super().__init__(params, {"lr": lr, "scale": scale})

    def step(self):
        for group in self.param_groups:
            for each in group["params"]:
                each.data -= group["lr"] * group["scale"] * each.grad.sign()


class Fit(nn.Module):
    device = torch.device("cpu")

    def __init__(self, name, options, decay=0.1):
        super().__init__()
        torch.manual_seed(0)
        self.model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
        learn = OptimizerConfig(optimizer=name, optimizer_kwargs=options, weight_decay=decay)
        self.optimizer = make_optimizer(learn, self.model.parameters(), RATE, max_grad_norm=0.5)

    def update(self, x):
        self.optimizer.step(loss := (self.model(x) - 1).square().mean())
        return {"total_loss": loss}


def rows(step):
    return torch.randn(8, 3, generator=torch.Generator().manual_seed(step))


def train(fit, steps, executor=None):
    for step in steps:
        fit.optimizer.rate.move_to(step, None)
        executor.run(fit, "update", (rows(step).numpy(),), {}, True) if executor else fit.update(rows(step))
    return nn.utils.parameters_to_vector(fit.model.parameters())


def assert_takes_torchs_steps(name, options, executor=None):
    fit = Fit(name, options)
    net = copy.deepcopy(fit.model)
    theirs = getattr(torch.optim, TORCH_OPTIMIZERS[name])(net.parameters(), lr=1, weight_decay=0.1, **options)
    for step in range(8):
        theirs.param_groups[0]["lr"] = RATE.at(step)
        theirs.zero_grad()
        (net(rows(step)) - 1).square().mean().backward()
        nn.utils.clip_grad_norm_(net.parameters(), 0.5)
        theirs.step()
    expected = nn.utils.parameters_to_vector(net.parameters())
    torch.testing.assert_close(train(fit, range(8), executor), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("name", "options"), [*COMPILING, ("adam", {"amsgrad": True}), ("adagrad", {"lr_decay": 0.1})])
def test_it_takes_torchs_steps_with_clipping_decay_and_a_schedule(name, options):
    assert_takes_torchs_steps(name, options)


@pytest.mark.parametrize(
    ("name", "options"), [COMPILING[0], *(pytest.param(*each, marks=pytest.mark.slow) for each in COMPILING[1:4])]
)
def test_the_compiled_step_is_torchs_too(name, options):
    assert_takes_torchs_steps(name, options, executor := CompiledExecutor())
    assert list(executor.is_compiled.values()) == [True]


def test_any_other_class_runs_eagerly_and_says_why(caplog):
    with caplog.at_level(logging.WARNING, "ding_like"):
        assert_takes_torchs_steps("adamax", {}, CompiledExecutor())
    assert "Running eagerly, because the optimiser is Adamax. These compile: adam, " in caplog.text


@pytest.mark.parametrize("name", [*TORCH_OPTIMIZERS, SignDescent])
def test_every_class_moves_every_weight_and_continues_exactly_from_its_state(name):
    straight, first, second = (Fit(name, {}, decay=0) for _ in range(3))
    start = train(first, ()).clone()
    train(first, range(3))
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    assert torch.equal(end := train(second, range(3, 6)), train(straight, range(6)))
    assert (end != start).all()


def test_another_class_refuses_the_state():
    with pytest.raises(CheckpointError, match="saved optimiser is Adagrad, not Adamax"):
        Fit("adamax", {}).load_state_dict(Fit("adagrad", {}).state_dict())


@pytest.mark.parametrize("algorithm", list(POLICY_REGISTRY))
def test_every_algorithm_trains_its_networks_with_it(algorithm):
    shapes = {"obs_shape": 3, "action_shape": 2}
    policy = POLICY_REGISTRY.get(algorithm)({"model": shapes, "learn": {"optimizer": "sgd", "weight_decay": 0.25}})
    for name, part in policy.named_children():
        if isinstance(part, Optimizer):  # A temperature is no network.
            assert (type(part), part.weight_decay) == ((Adam, 0) if name == "optimizer_alpha" else (SGD, 0.25))
    assert any(isinstance(part, SGD) for part in policy.children())


@pytest.mark.parametrize(
    ("given", "name", "decay"),
    [
        ({"optimizer": torch.optim.AdamW}, "adamw", 0.01),
        ({"optimizer": "AdamW", "weight_decay": 0}, "adamw", 0),
        ({"optimizer": "torch.optim.RAdam", "optimizer_kwargs": {"weight_decay": 0.5}}, "radam", 0.5),
        ({"optimizer": "torch.optim:SGD"}, "sgd", 0),
        ({"optimizer": SignDescent}, f"{__name__}:SignDescent", 0),
    ],
)
def test_a_config_holds_the_choice_as_text(given, name, decay):
    learn = load_config("ppo", {"policy.learn": given}).policy.learn
    assert (learn.optimizer, learn.weight_decay, learn.optimizer_kwargs) == (name, decay, {})


@pytest.mark.parametrize(
    ("learn", "message"),
    [
        ({"optimizer": "adamv"}, "there is no 'adamv'. Did you mean 'adam"),
        ({"optimizer_kwargs": {"momentum": 0.9}}, "adam takes no 'momentum'"),
        ({"optimizer_kwargs": {"lr": 0.1}}, "Give it as the learning rate"),
        ({"optimizer_kwargs": {"betas": (0.9, 2)}}, r"optimizer_kwargs.betas.1: .* less than 1"),
        ({"optimizer": "sgd", "optimizer_kwargs": {"nesterov": True}}, "nesterov needs a momentum"),
        ({"optimizer": "adagrad", "optimizer_kwargs": {"decay": 1}}, "Adagrad cannot be built"),
        ({"optimizer": "rprop", "weight_decay": 0.1}, "Rprop cannot be built"),
        ({"optimizer": "lbfgs", "optimizer_kwargs": {"max_iter": 5}}, "evaluates its loss once"),
        ({"optimizer": "torch.nn:Linear"}, "no subclass of torch.optim.Optimizer"),
    ],
)
def test_a_wrong_choice_is_refused(learn, message):
    with pytest.raises(ConfigError, match=message):
        PPOPolicy({"model": {"obs_shape": 3, "action_shape": 2}, "learn": learn})


TINY = ["env.env_id=CartPole-v1", "n_envs=2", "n_steps=8", "batch_size=8", "n_epochs=1", "eval_episodes=0"]


def saved(run):
    return SavedPolicy.open(Path(run, "ckpt", "final.pth.tar")).rebuild()


def weights(run):
    return nn.utils.parameters_to_vector(saved(run).model.parameters())


@pytest.mark.parametrize("name", ["rmsprop", "nadam"])
def test_a_run_resumes_exactly(name, caplog):
    for run, steps in (("straight", 64), ("split", 32)):
        succeed("train", "ppo", *TINY, f"optimizer={name}", f"exp_name={run}", f"max_env_step={steps}")
    succeed("resume", "split", "max_env_step=64")
    assert torch.equal(weights("split"), weights("straight"))
    assert "inexact" not in caplog.text


def test_a_checkpoint_never_imports_the_users_optimiser():
    succeed("train", "ppo", *TINY, f"optimizer={__name__}:SignDescent", "exp_name=run", "max_env_step=16")
    assert not isinstance(saved("run").optimizer, TorchOptimizer)


@pytest.mark.parametrize(
    ("algorithm", "learn", "name", "options"),
    [
        ("impala", {"optim": "rmsprop"}, "rmsprop", {}),
        ("bc", {"optimizer": "SGD"}, "sgd", {"momentum": 0.9}),
        ("bc", {"optimizer": "SGD", "momentum": 0.5}, "sgd", {"momentum": 0.5}),
        ("bc", {"optimizer": "Adam", "momentum": 0.5}, "adam", {}),
    ],
)
def test_di_engines_keys_choose_it(algorithm, learn, name, options):
    ours = load_config(({"policy": {"learn": learn}}, {"policy": {"type": algorithm}})).policy.learn
    assert (ours.optimizer, ours.optimizer_kwargs) == (name, options)


@pytest.mark.slow
def test_several_learners_refuse_an_optimiser_whose_state_they_cannot_share():
    learners = pytest.importorskip("ding_like.distributed.learners")
    policy = PPOPolicy({"model": {"obs_shape": 3, "action_shape": 2}, "learn": {"optimizer": "radam"}})
    with pytest.raises(ConfigError, match="cannot share the state of RAdam"):
        learners.OtherLearners(None, [], [policy], 0)

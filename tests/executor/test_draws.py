"""What a compiled network draws follows the run's seed, and nothing but training moves it."""

import torch
from torch import nn

from ding_like.config import load_config
from ding_like.recipes import train
from tests.compiled_configs import CONFIGS


class Noisy(nn.Module):
    """It draws in updates, in acting and in evaluation."""

    def __init__(self, obs_shape, action_shape):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(obs_shape, 8), nn.Dropout(0.2), nn.Linear(8, action_shape))

    def forward(self, obs):
        return self.layers(obs + 0.1 * torch.randn_like(obs))


def weights(name, *overrides, steps=160, executor="compiled"):
    settings = CONFIGS["dqn"] | {"policy": CONFIGS["dqn"]["policy"] | {"model": {"type": f"{__name__}:Noisy"}}}
    common = [f"exp_name={name}", f"max_env_step={steps}", f"runtime.executor={executor}", "runtime.progress=false"]
    torch.manual_seed(len(name) + len(overrides))  # What the process drew before must not matter.
    policy = train(load_config(settings, [*common, *overrides]))
    if executor == "compiled":
        assert len(policy.executor.is_compiled) >= 2 and all(policy.executor.is_compiled.values())
    return torch.cat([parameter.detach().flatten() for parameter in policy.model.parameters()])


def test_neither_resuming_nor_tracing_again_nor_evaluating_changes_the_draws():
    alone = weights("alone")
    weights("resumed", steps=96)
    assert torch.equal(weights("resumed", "runtime.resume=true"), alone)
    assert torch.equal(weights("evaluated", "policy.eval.evaluator.eval_freq=4"), alone)
    # Eager makes the same draws in the same order. Others would move the weights by a hundred times this.
    torch.testing.assert_close(weights("eager", executor="eager"), alone, rtol=0, atol=2e-5)

"""Ways to turn a network's output into actions. Set one as your policy's `acting`.

They have no parameters, so they add nothing to saved weights.
"""

from collections.abc import Callable
from typing import ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor

from ding_like.policy.optim import Scheduled
from ding_like.rl_utils.masks import best_action, masked_logits, uniform_action
from ding_like.spaces import ActionSpec
from ding_like.utils.tree import Columns, Tree

__all__ = ["Actor", "Deterministic", "EpsilonGreedy", "SquashedGaussian", "Stochastic"]

ResultT = TypeVar("ResultT")


def open_signature(method: Callable[..., ResultT]) -> Callable[..., ResultT]:
    """Tell type checkers that an override names its own arguments, such as its noise and its phase."""
    return method


class Actor:
    """The base class. In its methods, `output` comes from `network_output`, and `legal` is the action mask or None."""

    input_count: ClassVar[int] = 1
    """How many arrays `inputs` returns."""

    @open_signature
    def inputs(self, actions: ActionSpec, rng: np.random.Generator, rows: int) -> tuple[Tree, ...]:
        """Draw the noise for `explore`. It is drawn here, in Python, because `explore` is compiled."""
        return (actions.noise(rng, rows),)

    @open_signature
    def explore(self, actions: ActionSpec, output: Columns, legal: Tensor | None, *noise: Tensor) -> Columns:
        """Return a dict with the `action` to take in training."""
        raise NotImplementedError

    def greedy(self, actions: ActionSpec, output: Columns, legal: Tensor | None) -> Columns:
        """Return a dict with the `action` to take in evaluation."""
        raise NotImplementedError


class EpsilonGreedy(Actor):
    """Takes the best action, or a random one with probability `eps`. Evaluation always takes the best.

    It reads action values [B, A] from the output `logit`, and respects action masks.
    """

    input_count = 2

    def inputs(self, actions: ActionSpec, rng: np.random.Generator, rows: int, eps: float) -> tuple[Tree, ...]:
        return rng.random((2, rows)), np.array(eps, float)

    def explore(self, _: ActionSpec, output: Columns, legal: Tensor | None, uniform: Tensor, eps: Tensor) -> Columns:
        q = output["logit"]
        random_action = uniform_action(uniform[1], q.shape[1], legal)
        return {"action": torch.where(uniform[0] < eps, random_action, best_action(q, legal)), **output}

    def greedy(self, actions: ActionSpec, output: Columns, legal: Tensor | None) -> Columns:
        return {"action": best_action(output["logit"], legal), **output}


class Stochastic(Actor):
    """Samples from the policy's distribution. Evaluation takes the distribution's mode.

    It reads the output `logit`: logits [B, A], or for a Box a dict of `mu` and `sigma`. It supports every kind of
    action, and respects action masks.

    Args:
        with_logp: Also return each sampled action's log-probability, as `logp`.
    """

    def __init__(self, with_logp: bool = False) -> None:
        self.with_logp = with_logp

    def explore(self, actions: ActionSpec, output: Columns, legal: Tensor | None, noise: Tensor) -> Columns:
        distribution = actions.distribution(logit := masked_logits(output["logit"], legal))
        drawn = {"action": distribution.sample(noise), **output, "logit": logit}
        return drawn | {"logp": distribution.log_prob(drawn["action"])} if self.with_logp else drawn

    def greedy(self, actions: ActionSpec, output: Columns, legal: Tensor | None) -> Columns:
        logit = masked_logits(output["logit"], legal)
        return {"action": actions.distribution(logit).mode(), **output, "logit": logit}


class SquashedGaussian(Actor):
    """Takes the tanh of a normal sample, from the outputs `mu` and `sigma`. Evaluation takes `tanh(mu)`."""

    def explore(self, actions: ActionSpec, output: Columns, legal: Tensor | None, noise: Tensor) -> Columns:
        return {"action": (output["mu"] + output["sigma"] * noise).tanh()}

    def greedy(self, actions: ActionSpec, output: Columns, legal: Tensor | None) -> Columns:
        return {"action": output["mu"].tanh()}


class Deterministic(Actor):
    """Adds normal noise to the output `action`, and clips to [-1, 1]. Evaluation adds no noise.

    Args:
        sigma: The noise's standard deviation. It follows a schedule only if it is also an attribute of the policy. So
            in `build`, write `self.sigma = Scheduled(...)` and `self.acting = Deterministic(self.sigma)`.
    """

    def __init__(self, sigma: Scheduled) -> None:
        self.sigma = sigma

    def explore(self, actions: ActionSpec, output: Columns, legal: Tensor | None, noise: Tensor) -> Columns:
        return {"action": (output["action"] + self.sigma.value * noise).clamp(-1, 1)}

    def greedy(self, actions: ActionSpec, output: Columns, legal: Tensor | None) -> Columns:
        return {"action": output["action"].clamp(-1, 1)}

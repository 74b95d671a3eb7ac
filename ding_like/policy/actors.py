"""Actors turn a network's output into actions. They have no parameters, so they add nothing to saved weights."""

from collections.abc import Callable
from typing import ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor

from ding_like.policy.optim import Scheduled
from ding_like.rl_utils.masks import best_action, masked_logits, uniform_action
from ding_like.spaces import ActionSpec
from ding_like.utils.tree import Columns, Tree

ResultT = TypeVar("ResultT")


def open_signature(method: Callable[..., ResultT]) -> Callable[..., ResultT]:
    """Tell type checkers that an override names its own arguments, such as its noise and its phase."""
    return method


class Actor:
    """A policy's `acting`. `output` comes from its `network_output`, and `legal` is its action mask or None."""

    input_count: ClassVar[int] = 1
    """How many arrays `inputs` returns."""

    @open_signature
    def inputs(self, actions: ActionSpec, rng: np.random.Generator, rows: int) -> tuple[Tree, ...]:
        """Draw the last arguments of `explore`, which is traced and so must not draw them itself."""
        return (actions.noise(rng, rows),)

    @open_signature
    def explore(self, actions: ActionSpec, output: Columns, legal: Tensor | None, *noise: Tensor) -> Columns:
        raise NotImplementedError

    def greedy(self, actions: ActionSpec, output: Columns, legal: Tensor | None) -> Columns:
        raise NotImplementedError


class EpsilonGreedy(Actor):
    """From action values under `logit`: the best legal action, or with probability `eps` any legal one."""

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
    """A draw from the distribution that `logit` stands for, or its mode. It works for every kind of action."""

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
    """The tanh of a normal draw with `mu` and `sigma`, or of `mu` itself."""

    def explore(self, actions: ActionSpec, output: Columns, legal: Tensor | None, noise: Tensor) -> Columns:
        return {"action": (output["mu"] + output["sigma"] * noise).tanh()}

    def greedy(self, actions: ActionSpec, output: Columns, legal: Tensor | None) -> Columns:
        return {"action": output["mu"].tanh()}


class Deterministic(Actor):
    """The network's `action`, clipped to [-1, 1]. Exploring first adds normal noise of scale `sigma`."""

    def __init__(self, sigma: Scheduled) -> None:
        self.sigma = sigma

    def explore(self, actions: ActionSpec, output: Columns, legal: Tensor | None, noise: Tensor) -> Columns:
        return {"action": (output["action"] + self.sigma.value * noise).clamp(-1, 1)}

    def greedy(self, actions: ActionSpec, output: Columns, legal: Tensor | None) -> Columns:
        return {"action": output["action"].clamp(-1, 1)}

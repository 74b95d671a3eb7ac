"""An env made of a learned model, for planning and for judging policies."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from ding_like.utils.errors import ConfigError
from ding_like.utils.objects import own_name

StepFunction = Callable[[Tensor, Tensor, Tensor, Tensor], Any]
"""Maps rows of the previous action, the observation, the action and the next observation to one value each."""


class Dynamics(Protocol):
    """An ensemble that maps observations and actions to its members' means [K, B, D], and then their spreads."""

    with_reward: bool

    def __call__(self, obs: Tensor, action: Tensor, /) -> tuple[Tensor, Tensor]: ...


class Prediction(NamedTuple):
    next_obs: Tensor
    reward: Tensor
    done: Tensor
    uncertainty: Tensor
    """The largest distance between two members' means, the reward included."""


class LearnedEnv:
    """Steps rows of observations by the means of a `GaussianDynamics`. It keeps no state.

    Without `done_fn` no episode ends. `reward_fn` replaces the learned reward.
    """

    def __init__(
        self, dynamics: Dynamics, done_fn: StepFunction | None = None, reward_fn: StepFunction | None = None
    ) -> None:
        if reward_fn is None and not dynamics.with_reward:
            raise ConfigError("This model of the env predicts no reward. Give a reward_fn, or set with_reward.")
        self.dynamics, self.done_fn, self.reward_fn = dynamics, done_fn, reward_fn

    def step(self, previous_action: Tensor, obs: Tensor, action: Tensor, member: Tensor) -> Prediction:
        """Each row moves as its `member` [B] says, and earns the members' mean reward. Actions are in env units."""
        means = self.dynamics(obs, action)[0]
        next_obs = means[member, torch.arange(len(obs), device=obs.device), : obs.shape[1]]

        def call(function: StepFunction) -> Tensor:
            result = torch.as_tensor(function(previous_action, obs, action, next_obs), device=obs.device)
            if result.numel() != len(obs):
                raise ConfigError(
                    f"{own_name(function) or 'The function'} returned shape {tuple(result.shape)} for "
                    f"{len(obs)} rows. Return one value for each row."
                )
            return result.reshape(len(obs))

        reward = means[..., -1].mean(0) if self.reward_fn is None else call(self.reward_fn).float()
        done = torch.zeros_like(reward, dtype=torch.bool) if self.done_fn is None else call(self.done_fn).bool()
        return Prediction(next_obs, reward, done, disagreement(means))


def disagreement(means: Tensor) -> Tensor:
    """Return the largest distance between two members' predictions: from [K, B, D] to [B]."""
    return (means[:, None] - means).square().sum(-1).amax((0, 1)).sqrt()

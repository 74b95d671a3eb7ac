"""A learned model of an env's steps."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from ding_like.model.layers import MLP
from ding_like.model.moments import RunningMoments
from ding_like.rl_utils.distributions import normal_log_density


class GaussianDynamics(nn.Module):
    """An ensemble of diagonal Gaussians over the next observation and, `with_reward`, the reward after it.

    Observations are vectors, and all is in the data's own units. Inside, inputs and outputs are standardised by what
    `observe` has seen, and with `predicts_change` the networks give the change of the observation.
    """

    def __init__(
        self,
        obs_size: int,
        action_size: int,
        members: int = 3,
        hidden_size_list: Sequence[int] = (200, 200),
        *,
        with_reward: bool = True,
        predicts_change: bool = True,
    ) -> None:
        super().__init__()
        self.obs_size, self.with_reward, self.predicts_change = obs_size, with_reward, predicts_change
        inputs, outputs = obs_size + action_size, obs_size + with_reward
        self.members = nn.ModuleList(MLP(inputs, hidden_size_list, 2 * outputs) for _ in range(members))
        self.highest = nn.Parameter(torch.full((members, 1, outputs), 2.0))
        self.lowest = nn.Parameter(torch.full((members, 1, outputs), -10.0))
        self.input_moments, self.output_moments = RunningMoments([inputs]), RunningMoments([outputs])

    def observe(self, obs: Tensor, action: Tensor, next_obs: Tensor, reward: Tensor) -> None:
        """Update the statistics from rows [B, ...]."""
        self.input_moments.observe(torch.cat([obs, action], 1))
        self.output_moments.observe(self._outcome(next_obs, reward) - self._origin(obs))

    def forward(self, obs: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """Return each member's mean and log sigma, [K, B, D], for shared rows [B, ...] or its own, [K, B, ...]."""
        inputs = self.input_moments.standardise(torch.cat([obs, action], -1))
        outputs = [member(inputs[index] if obs.ndim == 3 else inputs) for index, member in enumerate(self.members)]
        mean, spread = torch.stack(outputs).chunk(2, -1)
        log_sigma = self.lowest + softplus(self.highest - softplus(self.highest - spread) - self.lowest)
        scale = self.output_moments.std()
        return self._origin(obs) + (self.output_moments.mean.float() + scale * mean), log_sigma + scale.log()

    def log_density(
        self, obs: Tensor, action: Tensor, next_obs: Tensor, reward: Tensor, has_next_obs: Tensor | None = None
    ) -> Tensor:
        """Return each member's log-density of each number of the outcome, [K, B, D]; 0 for one that is not known."""
        mean, log_sigma = self(obs, action)
        log_density = normal_log_density((self._outcome(next_obs, reward) - mean) / log_sigma.exp(), log_sigma)
        return log_density if has_next_obs is None else log_density * self.known(has_next_obs)

    def known(self, has_next_obs: Tensor) -> Tensor:
        """Return which numbers of each row's outcome were logged, [..., D]. The reward always was."""
        is_reward = torch.arange(self.obs_size + self.with_reward, device=has_next_obs.device) == self.obs_size
        return is_reward | has_next_obs.unsqueeze(-1)

    def loss(self, *columns: Tensor) -> Tensor:
        """Return the members' summed losses on the arguments of `log_density`. Each has its own part of the rows."""
        members, count = len(self.members), len(columns[0])
        if count < members:
            raise ValueError(f"A batch of {count} rows is too small for {members} members. Raise the batch size.")
        parts = (each[: count - count % members].unflatten(0, (members, -1)) for each in columns)
        return members * (0.01 * (self.highest - self.lowest).mean() - self.log_density(*parts).mean())

    def _outcome(self, next_obs: Tensor, reward: Tensor) -> Tensor:
        return torch.cat([next_obs, reward.unsqueeze(-1)], -1) if self.with_reward else next_obs

    def _origin(self, obs: Tensor) -> Tensor | float:
        return self._outcome(obs, obs.new_zeros(obs.shape[:-1])) if self.predicts_change else 0.0

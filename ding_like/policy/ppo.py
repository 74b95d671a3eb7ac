"""Proximal policy optimisation: Schulman et al. (2017), "Proximal Policy Optimization Algorithms"."""

from torch import Tensor
from typing_extensions import TypeVar

from ding_like.config.algorithms.ppo import PPOConfig
from ding_like.executor.eager import exceeds
from ding_like.model import VAC
from ding_like.policy.on_policy import OnPolicy
from ding_like.policy.optim import Scheduled
from ding_like.policy.optimizers import make_optimizer
from ding_like.rl_utils.policy_gradient import clipped_surrogate_loss
from ding_like.utils.batch import Batch
from ding_like.utils.errors import PipelineError
from ding_like.utils.tree import Columns

PPOConfigT = TypeVar("PPOConfigT", bound=PPOConfig, default=PPOConfig, covariant=True)


class PPOPolicy(OnPolicy[PPOConfigT]):
    """PPO (`ppo`), for Discrete, Box, MultiDiscrete and MultiBinary actions.

    It learns from each rollout for several epochs, and then discards the rollout. Each minibatch is one update. If an
    epoch's last minibatch is short, it is filled up with rows from the first. Schedules are read at the env step where
    the rollout began.

    The default model is `ding_like.model.VAC`. Your own model's `forward(obs)` returns `(logit, value)`, or a dict with
    those keys. For discrete actions, `logit` is [B, A], before any softmax. For a Box, it is `(mu, sigma)` or a dict
    with those keys.

    ```python
    import torch
    from torch import nn


    class ActorCritic(nn.Module):
        def __init__(self, obs_shape, action_shape):
            super().__init__()
            self.body = nn.Sequential(nn.Linear(obs_shape, 32), nn.Tanh())
            self.mu, self.value = nn.Linear(32, action_shape), nn.Linear(32, 1)
            self.log_sigma = nn.Parameter(torch.zeros(action_shape))

        def forward(self, obs):
            features = self.body(obs)
            return (self.mu(features), self.log_sigma.exp()), self.value(features)
    ```

    If `forward` has a parameter `mode`, as in DI-engine, it returns a dict: `logit` for `compute_actor`, `value` for
    `compute_critic`, and both for `compute_actor_critic`.
    """

    Config = PPOConfig
    metrics = (*OnPolicy.metrics, "approx_kl", "clipfrac")

    def build(self) -> None:
        super().build()
        learn = self.settings.learn
        if learn.ppo_param_init and isinstance(self.model, VAC):
            self.model.initialise_orthogonally()
        self.optimizer = make_optimizer(
            learn, self.model.parameters(), learn.learning_rate, learn.grad_clip_value, eps=1e-5
        )
        self.clip_ratio = Scheduled(learn.clip_ratio)

    def update(self, batch: Columns) -> dict[str, Tensor]:
        """Take one step on the clipped loss. `batch` has the old `logp`, the advantage `adv` and `return_`."""
        learn = self.settings.learn
        distribution, value = self.actor_and_critic(batch)
        logp, entropies = distribution.log_prob(batch["action"]), distribution.entropy()
        advantage = self.standardised(batch["adv"]) if learn.adv_norm else batch["adv"]

        # -min(r A, clip(r, 1 - e, 1 + e) A), where r = exp(logp - old logp).
        surrogate, kl, clipped = clipped_surrogate_loss(logp, batch["logp"], advantage, self.clip_ratio.value)
        policy_loss, entropy = surrogate.mean(), entropies.mean()
        # With `value_norm`, the critic predicts returns divided by their running standard deviation.
        value_loss = (value - self.to_critic_scale(batch["return_"])).square().mean()
        loss = policy_loss + learn.value_weight * value_loss - self.entropy_weight.value * entropy
        self.optimizer.step(loss)

        terms = {"total_loss": loss, "policy_loss": policy_loss, "value_loss": value_loss, "entropy_loss": entropy}
        return terms | {"approx_kl": kl.mean(), "clipfrac": clipped.float().mean()} | self.statistics(batch, value)

    def learn_from(self, batch: Batch) -> list[Columns]:
        if self.settings.recompute_adv and self.settings.learn.epoch_per_collect > 1 and "traj_flag" not in batch:
            raise PipelineError(
                "PPO's data lacks traj_flag, so its advantages cannot be estimated again. To keep your own through all "
                "epochs, set policy.recompute_adv=false."
            )
        learn, outputs = self.settings.learn, []
        limits = {} if learn.target_kl is None else {"approx_kl": 1.5 * learn.target_kl}
        epochs_at_once = 1 if self.settings.recompute_adv else learn.epoch_per_collect
        for epoch in range(0, learn.epoch_per_collect, epochs_at_once):
            estimate = self.estimate_advantages(batch) if epoch else batch.arrays
            columns = self.training_columns(batch, estimate, is_new=epoch == 0)
            outputs += self.learn_for(epochs_at_once, batch, columns, learn.batch_size, limits)
            if exceeds(outputs[-1], limits):
                break
        return outputs

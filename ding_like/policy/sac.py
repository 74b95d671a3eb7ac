"""SAC: Haarnoja et al. (2018), "Soft Actor-Critic Algorithms and Applications"."""

from typing import ClassVar

import torch
from torch import Tensor

from ding_like.config.algorithms.sac import SACConfig
from ding_like.policy.actor_critic import GaussianPolicy, critic_outputs
from ding_like.policy.optim import move_target
from ding_like.policy.replay import UpdatePlan, weighted_mean
from ding_like.rl_utils.distributions import squashed_gaussian_sample
from ding_like.rl_utils.td import td_errors
from ding_like.utils.tree import Columns


class SACPolicy(GaussianPolicy[SACConfig]):
    """SAC (`sac`), for Box actions with finite bounds.

    It learns a Gaussian actor squashed by tanh, two critics, and the temperature that weights the entropy. The critics'
    loss is the sum of their mean squared errors.

    The default model is `ding_like.model.ContinuousQAC`. Your own model needs two submodules:

    - `actor(obs)` returns `(mu, sigma)` before the tanh, or a dict with those keys.
    - `critic(obs, action)` returns a value, or a list with one value for each critic.

    Put a layer that only the actor uses inside `actor`, and not inside `critic`. A layer that both use learns only from
    the critics' loss. If such a layer is inside `actor`, make it a submodule of `critic` too.

    If `forward` has a parameter `mode`, as in DI-engine, the policy calls `forward` instead, but both submodules must
    still exist. `compute_actor` returns `{"logit": [mu, sigma]}`. `compute_critic` takes a dict with `obs` and
    `action`, and returns `{"q_value": ...}`.
    """

    Config = SACConfig
    model_keywords: ClassVar = {"twin_critic": True, "action_space": "reparameterization"}
    metrics = (
        *("total_loss", "critic_loss", "policy_loss", "alpha", "entropy", "td_error", "target_q_value"),
        *("cur_lr_q", "cur_lr_p"),
    )
    reported_rates: ClassVar = {"cur_lr_q": "optimizer_q", "cur_lr_p": "optimizer_policy"}

    def build(self) -> None:
        super().build()
        self.build_soft(self.settings.learn)

    def update(self, batch: Columns, noise: Tensor) -> dict[str, Tensor]:
        """`noise` is [2, B, A]: for the next action, and for the actor's loss."""
        learn, obs, next_obs = self.settings.learn, self.preprocess(batch["obs"]), self.preprocess(batch["next_obs"])
        alpha = self.current_alpha(learn)

        # The critics fit r + discount * (min Q_target(s', a') - alpha * log pi(a' | s')).
        with torch.no_grad():
            next_action, next_logp = squashed_gaussian_sample(*self.gaussian(next_obs), noise[0])
            next_value = self.lowest_q(self.target_model, next_obs, next_action) - alpha * next_logp
        values = self.q_values(self.model, obs, batch["action"])
        errors = td_errors(values, self.scale_reward(batch["reward"]), batch["discount"], next_value)
        critic_loss = weighted_mean(errors.square().sum(0), batch)
        self.optimizer_q.step(critic_loss)
        output = critic_outputs(critic_loss, errors) | {"target_q_value": next_value.mean(), "alpha": alpha}

        # The actor maximises min Q(s, a) - alpha * log pi(a | s), through the reparameterised action.
        action, logp = squashed_gaussian_sample(*self.gaussian(obs), noise[1])
        policy_loss = (alpha * logp - self.lowest_q(self.model, obs, action)).mean()
        self.optimizer_policy.step(policy_loss)

        # alpha rises while the entropy is below its target. The step is on log alpha, which keeps alpha positive.
        entropy = -logp.detach().mean()
        if learn.auto_alpha:
            target_entropy = -self.actions.size if learn.target_entropy is None else learn.target_entropy
            self.optimizer_alpha.step(self.log_alpha * (entropy - target_entropy))

        move_target(self.target_model, self.model, learn.target_theta)
        return output | {"total_loss": critic_loss + policy_loss, "policy_loss": policy_loss, "entropy": entropy}

    def plan_update(self, update_count: int, rows: int) -> UpdatePlan:
        return UpdatePlan((self.normal_noise(2, rows),))

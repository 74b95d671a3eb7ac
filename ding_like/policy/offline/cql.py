"""CQL: Kumar et al. (2020), "Conservative Q-Learning for Offline Reinforcement Learning"."""

import math
from typing import ClassVar, TypeVar

import torch
from torch import Tensor, nn

from ding_like.config.algorithms.cql import CQLConfig, DiscreteCQLConfig
from ding_like.config.algorithms.h2o import H2OConfig
from ding_like.policy.actor_critic import GaussianPolicy, critic_outputs
from ding_like.policy.offline.base import GAUSSIAN, OfflinePolicy, repeat_rows, target_share
from ding_like.policy.optim import Adam
from ding_like.policy.q_learning import CHOOSER, TARGET, QLearningPolicy, outputs_of, q_outputs
from ding_like.policy.replay import UpdatePlan
from ding_like.policy.sac import SACPolicy
from ding_like.rl_utils.distributional import quantile_loss
from ding_like.rl_utils.distributions import squashed_gaussian_sample
from ding_like.rl_utils.masks import best_action
from ding_like.rl_utils.offline import conservative_gap, discrete_conservative_gap
from ding_like.rl_utils.td import huber, select, td_error, td_errors
from ding_like.utils.tree import Columns

ConservativeConfigT = TypeVar("ConservativeConfigT", bound=CQLConfig | H2OConfig, covariant=True)


class ConservativePolicy(OfflinePolicy[ConservativeConfigT], GaussianPolicy[ConservativeConfigT]):
    """What CQL and H2O both build: SAC's networks and temperature, and a learned weight for the critics' penalty."""

    model_keywords = GAUSSIAN | {"twin_critic": True}
    metrics: ClassVar[tuple[str, ...]] = (*SACPolicy.metrics, "conservative_gap", "lagrange")
    reported_rates = SACPolicy.reported_rates

    def build(self) -> None:
        super().build()
        learn = self.settings.learn
        self.build_soft(learn)
        if learn.with_lagrange:
            self.log_lagrange = nn.Parameter(torch.tensor(math.log(learn.initial_lagrange)))
            self.optimizer_lagrange = Adam([self.log_lagrange], learn.learning_rate_lagrange)

    def sample(self, mu: Tensor, sigma: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return actions [..., B, A] for noise of that shape, and their log-densities in `learn.action_units`."""
        action, logp = squashed_gaussian_sample(mu.expand_as(noise), sigma.expand_as(noise), noise)
        return action, logp - self.unit.log().sum()


class CQLPolicy(ConservativePolicy[CQLConfig]):
    """Conservative Q-learning: SAC with a penalty that keeps the values of unseen actions low.

    The penalty lowers a soft maximum of the critics' values towards the value of the logged action. The actor and the
    temperature are SAC's.

    - The factor that `learn.with_lagrange` learns is at most a million.
    - Without `learn.with_q_entropy`, the target uses the deterministic next action.
    - In this class `obs_norm` is off by default, as in DI-engine. `ding-like train cql` turns it on, and uses a
      `learn.min_q_weight` of 5.
    """

    Config = CQLConfig
    for_discrete_actions = "discrete_cql"

    def update(self, batch: Columns, noise: Tensor, uniform: Tensor) -> dict[str, Tensor]:
        """`noise` is [2 N + 2, B, A]: for the penalty, the next action and the actor. `uniform` is [N, B, A]."""
        learn, obs, next_obs = self.settings.learn, self.preprocess(batch["obs"]), self.preprocess(batch["next_obs"])
        alpha, (count, rows) = self.current_alpha(learn), uniform.shape[:2]
        with torch.no_grad():
            following = self.gaussian(next_obs)
            if learn.with_q_entropy:
                next_action, next_logp = self.sample(*following, noise[-2])
                next_value = self.lowest_q(self.target_model, next_obs, next_action) - alpha * next_logp
            else:
                next_value = self.lowest_q(self.target_model, next_obs, following[0].tanh())
            # N actions each from the actor, the actor at the next state, and the whole box, after the logged one.
            here, there = self.sample(*self.gaussian(obs), noise[:count]), self.sample(*following, noise[count:-2])
            log_density = torch.cat([here[1], there[1], -(2 * self.unit).log().sum().expand(count, rows)])
            actions = torch.cat([batch["action"][None], here[0], there[0], uniform])
        values = self.q_values(self.model, repeat_rows(obs, len(actions)), actions.flatten(0, 1))
        values = [value.view(-1, rows) for value in values]

        # The penalty: log sum exp Q(s, .) - Q(s, a), with a fixed or a learned weight.
        gaps = torch.stack([conservative_gap(value[1:], log_density, value[0]).mean() for value in values])
        output = {"conservative_gap": gaps.detach().mean(), "alpha": alpha, "target_q_value": next_value.mean()}
        if learn.with_lagrange:
            excess = learn.min_q_weight * (gaps - learn.lagrange_thresh)
            factor = self.log_lagrange.exp().clamp(max=1e6)
            self.optimizer_lagrange.step(-factor * excess.detach().mean())
            output["lagrange"] = factor.detach()
        penalty = output["lagrange"] * excess.sum() if learn.with_lagrange else learn.min_q_weight * gaps.sum()

        logged = [value[0] for value in values]
        errors = td_errors(logged, self.scale_reward(batch["reward"]), batch["discount"], next_value)
        critic_loss = errors.square().sum(0).mean() + penalty
        self.optimizer_q.step(critic_loss)
        output |= critic_outputs(critic_loss, errors)

        # The actor and the temperature are SAC's.
        action, logp = self.sample(*self.gaussian(obs), noise[-1])
        policy_loss = (alpha * logp - self.lowest_q(self.model, obs, action)).mean()
        self.optimizer_policy.step(policy_loss)
        entropy = -logp.detach().mean()
        if learn.auto_alpha:
            target_entropy = -self.actions.size if learn.target_entropy is None else learn.target_entropy
            self.optimizer_alpha.step(self.log_alpha * (entropy - target_entropy))
        self.move_targets(learn)
        return output | {"total_loss": critic_loss + policy_loss, "policy_loss": policy_loss, "entropy": entropy}

    def plan_update(self, update_count: int, rows: int) -> UpdatePlan:
        learn = self.settings.learn
        noise = self.normal_noise(2 * learn.num_actions + 2, rows), self.uniform_noise(learn.num_actions, rows)
        return UpdatePlan(noise, target_share=target_share(learn, update_count))


class DiscreteCQLPolicy(OfflinePolicy[DiscreteCQLConfig], QLearningPolicy[DiscreteCQLConfig]):
    """Conservative Q-learning for discrete actions: double DQN with the exact penalty over the legal actions.

    With `model.type: qrdqn` it learns quantiles, as QR-DQN does.
    """

    Config = DiscreteCQLConfig
    default_model = "dqn"

    def build(self) -> None:
        super().build()
        self.optimizer.weight_decay = self.settings.learn.weight_decay

    def td_loss(self, batch: Columns, noise: Tensor | None = None) -> dict[str, Tensor]:
        learn, action = self.settings.learn, batch["action"]
        with torch.no_grad():
            next_obs = self.preprocess(batch["next_obs"])
            target = outputs_of(self.target_model, next_obs, noise, TARGET)
            chooser = outputs_of(self.model, next_obs, noise, CHOOSER) if learn.double else target
            next_action = best_action(chooser["logit"], self.legal(batch["next_obs"]))
        online = outputs_of(self.model, self.preprocess(batch["obs"]), noise)
        reward, discount = self.scale_reward(batch["reward"]), self.discount_of(batch)

        if "q" in online:
            quantiles, next_quantiles = select(online["q"], action), select(target["q"], next_action)
            losses = quantile_loss(quantiles, online["tau"], next_quantiles, reward, discount, 1.0)
            priority = losses.detach()
        else:
            error = td_error(select(online["logit"], action), reward, discount, select(target["logit"], next_action))
            losses, priority = huber(error) if learn.loss == "huber" else error.square(), error.detach().abs()
        gap = discrete_conservative_gap(online["logit"], action, self.legal(batch["obs"]))  # log sum exp Q - Q(s, a)
        return q_outputs((losses + learn.min_q_weight * gap).mean(), priority, online["logit"], target["logit"])

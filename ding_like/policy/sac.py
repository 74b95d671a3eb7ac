"""Soft actor-critic (Haarnoja et al., 2018), with a learned temperature."""

import inspect
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from ding_like.config import schema
from ding_like.config.schema import Count, Fraction, NonNegative, Number, Positive, Schedule, Whole
from ding_like.envs.spaces import ActionLayout
from ding_like.policy.base import Policy
from ding_like.policy.model_checks import parameters_behind, require_gaussian, require_shape
from ding_like.policy.optim import Adam, frozen_copy, move_target
from ding_like.policy.replay import replay_columns, weighted_mean
from ding_like.rl_utils import squashed_gaussian_sample, td_error
from ding_like.utils.batch import Batch
from ding_like.utils.errors import ConfigError
from ding_like.utils.tree import Tree, tree_leaves


class SACLearnConfig(schema.OffPolicyLearnConfig):
    batch_size: Count = 256
    learning_rate_q: Positive | Schedule = 3e-4
    learning_rate_policy: Positive | Schedule = 3e-4
    learning_rate_alpha: Positive | Schedule = 3e-4
    target_theta: Fraction = 0.005
    """The share by which the target critics move at each update."""
    alpha: NonNegative = 0.2
    """The weight of the entropy; its first value, with `auto_alpha`."""
    auto_alpha: bool = True
    target_entropy: Number | None = None
    """What `auto_alpha` aims for; minus the action size if left out."""


class SACCollectConfig(schema.CollectConfig):
    n_sample: Count = 1


class SACReplayConfig(schema.ReplayConfig):
    replay_buffer_size: Count = 1_000_000


class SACOtherConfig(schema.OffPolicyOtherConfig):
    replay_buffer: SACReplayConfig = SACReplayConfig()


class SACConfig(schema.OffPolicyConfig):
    type: str | None = "sac"
    random_collect_size: Whole = 10_000
    transition_with_policy_data: bool = True
    learn: SACLearnConfig = SACLearnConfig()
    collect: SACCollectConfig = SACCollectConfig()
    other: SACOtherConfig = SACOtherConfig()


class SACPolicy(Policy):
    """Learns a squashed Gaussian actor. A model whose `forward` takes a `mode` is called as `ContinuousQAC` is."""

    Config = SACConfig
    default_model = "continuous_qac"
    action_kinds = ("continuous",)
    needs_bounded_actions = True
    metrics = (
        *("total_loss", "critic_loss", "policy_loss", "alpha", "entropy", "td_error", "target_q_value"),
        *("cur_lr_q", "cur_lr_p"),
    )
    reported_rates: ClassVar = {"cur_lr_q": "optimizer_q", "cur_lr_p": "optimizer_policy"}
    model_form = (
        "The submodule actor(obs) must return (mu, sigma), each [B, A], and critic(obs, action) a value [B] or a list "
        "of them; the stock model needs action_space='reparameterization'."
    )

    @classmethod
    def model_defaults(cls, actions: ActionLayout | None) -> dict[str, Any]:
        return {"twin_critic": True, "action_space": "reparameterization"}

    def build(self) -> None:
        learn = self.settings.learn
        actor, critic = getattr(self.model, "actor", None), getattr(self.model, "critic", None)
        if not isinstance(actor, nn.Module) or not isinstance(critic, nn.Module):
            raise ConfigError(
                f"SAC's model needs the submodules `actor` and `critic`; {type(self.model).__name__} lacks them."
            )
        if learn.auto_alpha and learn.alpha == 0:
            raise ConfigError(
                "policy.learn.alpha cannot be learned from 0. Raise it, or set policy.learn.auto_alpha=false."
            )
        self.model_takes_mode = "mode" in inspect.signature(self.model.forward).parameters
        self.target_model = frozen_copy(self.model)
        # Whatever is not the actor's alone, such as a shared encoder, learns from the critics' loss.
        actor_only = set(actor.parameters()) - set(critic.parameters())
        self.optimizer_q = Adam([p for p in self.model.parameters() if p not in actor_only], learn.learning_rate_q)
        self.optimizer_policy = Adam([p for p in actor.parameters() if p in actor_only], learn.learning_rate_policy)
        if learn.auto_alpha:
            self.log_alpha = nn.Parameter(torch.tensor(math.log(learn.alpha)))
            self.optimizer_alpha = Adam([self.log_alpha], learn.learning_rate_alpha)

    def check_model(self, obs: Tree) -> None:
        rows = len(tree_leaves(obs)[0])
        mu, sigma = self._gaussian(obs)
        require_gaussian(mu, sigma, rows, self.actions.size)
        for value in self._q_values(self.model, obs, mu):
            require_shape("each critic's value", value, rows)
        with torch.enable_grad():
            for_actor = parameters_behind(self._gaussian(obs), self.model)
            for_critic = parameters_behind(self._q_values(self.model, obs, mu.detach()), self.model)
        actors_own = set(self.optimizer_policy.trained)
        for name, parameter in self.model.named_parameters():
            if parameter in for_actor - for_critic - actors_own:
                raise ConfigError(f"Only the actor uses {name}, so it would never learn. Move it into `actor` alone.")
            if parameter in for_critic & actors_own:
                raise ConfigError(
                    f"The critic uses {name}, which the actor's loss would train to inflate its values. Make that "
                    "layer a submodule of `critic` too."
                )

    def _gaussian(self, obs: Tree) -> tuple[Tensor, Tensor]:
        model: Any = self.model
        output = model(obs, mode="compute_actor")["logit"] if self.model_takes_mode else model.actor(obs)
        if isinstance(output, Tensor):
            raise ValueError("the actor returns one tensor")
        mu, sigma = (output["mu"], output["sigma"]) if isinstance(output, Mapping) else output
        return mu, sigma.expand_as(mu)

    def _q_values(self, model: Any, obs: Tree, action: Tensor) -> list[Tensor]:
        if self.model_takes_mode:
            values = model({"obs": obs, "action": action}, mode="compute_critic")["q_value"]
        else:
            values = model.critic(obs, action)
        return [value.flatten() for value in ([values] if isinstance(values, Tensor) else values)]

    def greedy(self, obs: Tree) -> dict[str, Tensor]:
        return {"action": self._gaussian(self.preprocess(obs))[0].tanh()}

    def act(self, obs: Tree, noise: Tensor) -> dict[str, Tensor]:
        mu, sigma = self._gaussian(self.preprocess(obs))
        return {"action": (mu + sigma * noise).tanh()}

    def act_inputs(self, rows: int) -> tuple[np.ndarray, ...]:  # type: ignore[override]
        return (self.act_noise.standard_normal((rows, self.actions.size), np.float32),)

    def update(self, batch: dict[str, Any], noise: Tensor) -> dict[str, Tensor]:
        learn = self.settings.learn
        obs, next_obs = self.preprocess(batch["obs"]), self.preprocess(batch["next_obs"])
        alpha = self.log_alpha.detach().exp() if learn.auto_alpha else noise.new_full((), learn.alpha)

        with torch.no_grad():
            next_action, next_logp = squashed_gaussian_sample(*self._gaussian(next_obs), noise[0])
            next_q = torch.stack(self._q_values(self.target_model, next_obs, next_action)).amin(0)
            next_value, reward = next_q - alpha * next_logp, self.scale_reward(batch["reward"])
        values = self._q_values(self.model, obs, batch["action"])
        errors = torch.stack([td_error(value, reward, batch["discount"], next_value) for value in values])
        critic_loss = weighted_mean(errors.square().sum(0), batch)
        self.optimizer_q.step(critic_loss)

        action, logp = squashed_gaussian_sample(*self._gaussian(obs), noise[1])
        policy_loss = (alpha * logp - torch.stack(self._q_values(self.model, obs, action)).amin(0)).mean()
        self.optimizer_policy.step(policy_loss)

        entropy = -logp.detach().mean()
        if learn.auto_alpha:
            target_entropy = -self.actions.size if learn.target_entropy is None else learn.target_entropy
            self.optimizer_alpha.step(self.log_alpha * (entropy - target_entropy))
        move_target(self.target_model, self.model, learn.target_theta)

        priority = errors.detach().abs().mean(0)
        return {
            "total_loss": critic_loss + policy_loss,
            "critic_loss": critic_loss,
            "policy_loss": policy_loss,
            "alpha": alpha,
            "entropy": entropy,
            "td_error": priority.mean(),
            "target_q_value": next_value.mean(),
            "priority": priority,
        }

    def learn(self, batch: Batch) -> dict[str, Any]:
        noise = self.learn_noise.standard_normal((2, len(batch), self.actions.size), np.float32)
        return self.run_update(replay_columns(batch, self.settings), noise)

"""An actor beside critics of action values: calling and checking such a model. Each algorithm has its own loss."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from ding_like.config.algorithms.sac import SoftLearnConfig
from ding_like.config.schema import Schedule
from ding_like.policy.actors import Deterministic, SquashedGaussian
from ding_like.policy.interface import ConfigT, count_rows
from ding_like.policy.model_checks import optional_members, parameters_behind, takes_mode
from ding_like.policy.optim import Adam, Optimizer, Scheduled, frozen_copy
from ding_like.policy.replay import ReplayPolicy
from ding_like.rl_utils.shapes import require_gaussian, require_shape
from ding_like.utils.errors import ConfigError
from ding_like.utils.tree import Columns, TensorTree

if TYPE_CHECKING:
    from ding_like.config.algorithms.ddpg import DDPGConfig
    from ding_like.config.algorithms.td3_bc import TD3BCConfig

DeterministicConfigT = TypeVar("DeterministicConfigT", bound="DDPGConfig | TD3BCConfig", covariant=True)


class ActorCriticModel(nn.Module):
    """For type checkers: a user's model need not inherit from this."""

    actor: nn.Module
    critic: nn.Module


class ActorCriticPolicy(ReplayPolicy[ConfigT]):
    """The model has the submodules `actor` and `critic`. If its `forward` takes a `mode`, that is called instead."""

    default_model = "continuous_qac"
    action_kinds = ("continuous",)
    _managed: ClassVar[tuple[str, ...]] = ("model_takes_mode",)

    model: ActorCriticModel

    def build(self) -> None:
        self.model_takes_mode = takes_mode(self.model)

    def build_optimizers(
        self, critic_rate: float | Schedule, actor_rate: float | Schedule
    ) -> tuple[Optimizer, Optimizer]:
        """Create the target network, and return the critics' optimiser and the actor's."""
        actor, critic = optional_members(self.model, "actor", "critic").values()
        if not isinstance(actor, nn.Module) or not isinstance(critic, nn.Module):
            raise ConfigError(
                f"{type(self).__name__}'s model needs the submodules `actor` and `critic`; "
                f"{type(self.model).__name__} lacks them."
            )
        self.target_model = frozen_copy(self.model)
        # Whatever is not the actor's alone, such as a shared encoder, learns from the critics' loss.
        actor_only = set(actor.parameters()) - set(critic.parameters())
        of_critics = [each for each in self.model.parameters() if each not in actor_only]
        of_actor = [each for each in actor.parameters() if each in actor_only]
        return self.optimizer_for(of_critics, critic_rate), self.optimizer_for(of_actor, actor_rate)

    def build_soft(self, learn: SoftLearnConfig) -> None:
        """Create SAC's target network and optimisers, with `log_alpha` if the weight of the entropy is learned."""
        rates = learn.learning_rate_q, learn.learning_rate_policy
        self.optimizer_q, self.optimizer_policy = self.build_optimizers(*rates)
        if not learn.auto_alpha:
            return
        if learn.alpha == 0:
            raise ConfigError(
                "policy.learn.alpha cannot be learned from 0. Raise it, or set policy.learn.auto_alpha=false."
            )
        self.log_alpha = nn.Parameter(torch.tensor(math.log(learn.alpha)))
        self.optimizer_alpha = Adam([self.log_alpha], learn.learning_rate_alpha)

    def current_alpha(self, learn: SoftLearnConfig) -> Tensor:
        return self.log_alpha.detach().exp() if learn.auto_alpha else torch.full((), learn.alpha, device=self.device)

    def normal_noise(self, *shape: int) -> np.ndarray:
        """Draw an update's standard normal noise for actions, [*shape, A]."""
        return self.learn_noise.standard_normal((*shape, self.actions.size), np.float32)

    def actor_output(self, model: ActorCriticModel, obs: TensorTree, key: str) -> Any:
        """This and the next two take preprocessed observations."""
        return model(obs, mode="compute_actor")[key] if self.model_takes_mode else model.actor(obs)

    def q_values(self, model: ActorCriticModel, obs: TensorTree, action: Tensor | None = None) -> list[Tensor]:
        """Return each critic's value of `action`, [B], or without one its values of all discrete actions, [B, A]."""
        if self.model_takes_mode:
            values = model(obs if action is None else {"obs": obs, "action": action}, mode="compute_critic")["q_value"]
        else:
            values = model.critic(obs) if action is None else model.critic(obs, action)
        values = [values] if isinstance(values, Tensor) else values
        return list(values) if action is None else [value.flatten() for value in values]

    def lowest_q(self, model: ActorCriticModel, obs: TensorTree, action: Tensor | None = None) -> Tensor:
        return torch.stack(self.q_values(model, obs, action)).amin(0)

    def check_critics(self, obs: TensorTree, actor: Sequence[Tensor], actors_own: Sequence[Tensor]) -> None:
        """Refuse a wrong shape, or a parameter that the wrong loss would train. `actor` are outputs with gradients."""
        with torch.enable_grad():
            values = self.q_values(self.model, obs, None if self.actions.counts else actor[0].detach())
            for value in values:
                require_shape("each critic's value", value, len(actor[0]), *self.actions.counts)
            for_actor, for_critic = parameters_behind(actor, self.model), parameters_behind(values, self.model)
        for name, parameter in self.model.named_parameters():
            if parameter in for_actor - for_critic - set(actors_own):
                raise ConfigError(f"Only the actor uses {name}, so it would never learn. Move it into `actor` alone.")
            if parameter in for_critic & set(actors_own):
                raise ConfigError(
                    f"The critic uses {name}, which the actor's loss would train to inflate its values. Make that "
                    "layer a submodule of `critic` too."
                )


class GaussianPolicy(ActorCriticPolicy[ConfigT]):
    """Its actor gives a Gaussian, which tanh squashes into the bounds."""

    acting = SquashedGaussian()
    needs_bounded_actions = True
    model_form = (
        "The submodule actor(obs) must return (mu, sigma), each [B, A], and critic(obs, action) a value [B] or a list "
        "of them; the built-in model needs action_space='reparameterization'."
    )

    def gaussian(self, obs: TensorTree) -> tuple[Tensor, Tensor]:
        """Return the mean and the standard deviation before squashing, for preprocessed observations."""
        output = self.actor_output(self.model, obs, "logit")
        if isinstance(output, Tensor):
            raise ValueError("the actor returns one tensor")
        mu, sigma = (output["mu"], output["sigma"]) if isinstance(output, Mapping) else output
        return mu, sigma.expand_as(mu)

    def network_output(self, obs: TensorTree) -> Columns:
        mu, sigma = self.gaussian(self.preprocess(obs))
        return {"mu": mu, "sigma": sigma}

    def check_actor(self, obs: TensorTree) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            mu, sigma = self.gaussian(obs)
        require_gaussian(mu.detach(), sigma.detach(), count_rows(obs), self.actions.size)
        return mu, sigma

    def check_model(self, obs: TensorTree) -> None:
        self.check_critics(obs, self.check_actor(obs), self.optimizer_policy.trained)


class DeterministicPolicy(ActorCriticPolicy[DeterministicConfigT]):
    """Its actor gives the action itself."""

    metrics: ClassVar[tuple[str, ...]] = (
        *("total_loss", "critic_loss", "actor_loss", "td_error", "q_value", "cur_lr_actor", "cur_lr_critic"),
    )
    reported_rates: ClassVar = {"cur_lr_actor": "optimizer_actor", "cur_lr_critic": "optimizer_critic"}
    model_form = (
        "The submodule actor(obs) must return actions [B, A] from -1 to 1, and critic(obs, action) a value [B] or a "
        "list of them; the built-in model needs action_space='regression'."
    )
    needs_bounded_actions = True
    _managed: ClassVar[tuple[str, ...]] = ("acting",)

    def build(self) -> None:
        super().build()
        learn = self.settings.learn
        self.optimizer_critic, self.optimizer_actor = self.build_optimizers(
            learn.learning_rate_critic, learn.learning_rate_actor
        )
        self.exploring_sigma = Scheduled(self.settings.collect.noise_sigma)
        self.acting = Deterministic(self.exploring_sigma)

    def network_output(self, obs: TensorTree) -> Columns:
        return {"action": self.actor_output(self.model, self.preprocess(obs), "action")}

    def check_model(self, obs: TensorTree) -> None:
        with torch.enable_grad():
            action = self.actor_output(self.model, obs, "action")
        require_shape("the action", action, count_rows(obs), self.actions.size)
        if action.abs().max() > 1:
            raise ValueError("the action is outside [-1, 1]; apply tanh")
        self.check_critics(obs, [action], self.optimizer_actor.trained)


def critic_outputs(loss: Tensor, errors: Tensor) -> dict[str, Tensor]:
    """Return the metrics of the critics' TD errors [K, B]. A row's priority is their mean size."""
    priority = errors.detach().abs().mean(0)
    return {"critic_loss": loss, "td_error": priority.mean(), "priority": priority}

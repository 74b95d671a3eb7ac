"""What the algorithms with an actor and critics of action values share."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ding_like.config.schema import Schedule
from ding_like.policy.model_checks import parameters_behind, takes_mode
from ding_like.policy.optim import Adam, frozen_copy
from ding_like.policy.replay import ReplayPolicy, weighted_mean
from ding_like.rl_utils import td_error
from ding_like.utils.errors import ConfigError
from ding_like.utils.tree import Tree


class ActorCriticPolicy(ReplayPolicy):
    """The model has the submodules `actor` and `critic`. If its `forward` takes a `mode`, that is called instead."""

    def build_optimizers(
        self, critic_rate: float | Schedule, actor_rate: float | Schedule, weight_decay: float = 0.0
    ) -> tuple[Adam, Adam]:
        """Create the target network, and return the critics' optimiser and the actor's."""
        actor, critic = getattr(self.model, "actor", None), getattr(self.model, "critic", None)
        if not isinstance(actor, nn.Module) or not isinstance(critic, nn.Module):
            raise ConfigError(
                f"{type(self).__name__}'s model needs the submodules `actor` and `critic`; "
                f"{type(self.model).__name__} lacks them."
            )
        self.model_takes_mode = takes_mode(self.model)
        self.target_model = frozen_copy(self.model)
        # Whatever is not the actor's alone, such as a shared encoder, learns from the critics' loss.
        actor_only = set(actor.parameters()) - set(critic.parameters())
        of_critics = [each for each in self.model.parameters() if each not in actor_only]
        of_actor = [each for each in actor.parameters() if each in actor_only]
        return (
            Adam(of_critics, critic_rate, weight_decay=weight_decay),
            Adam(of_actor, actor_rate, weight_decay=weight_decay),
        )

    def actor_output(self, model: Any, obs: Tree, key: str) -> Any:
        return model(obs, mode="compute_actor")[key] if self.model_takes_mode else model.actor(obs)

    def q_values(self, model: Any, obs: Tree, action: Tensor | None = None) -> list[Tensor]:
        """Return each critic's value of `action`, [B], or without one its values of all discrete actions, [B, A]."""
        if self.model_takes_mode:
            values = model(obs if action is None else {"obs": obs, "action": action}, mode="compute_critic")["q_value"]
        else:
            values = model.critic(obs) if action is None else model.critic(obs, action)
        values = [values] if isinstance(values, Tensor) else values
        return list(values) if action is None else [value.flatten() for value in values]

    def lowest_q(self, model: Any, obs: Tree, action: Tensor) -> Tensor:
        return torch.stack(self.q_values(model, obs, action)).amin(0)

    def check_ownership(self, actor: Iterable[Tensor], critic: Iterable[Tensor], actors_own: Sequence[Tensor]) -> None:
        """Refuse a parameter that the wrong loss, or none, would train. The outputs must carry gradients."""
        for_actor, for_critic = parameters_behind(actor, self.model), parameters_behind(critic, self.model)
        for name, parameter in self.model.named_parameters():
            if parameter in for_actor - for_critic - set(actors_own):
                raise ConfigError(f"Only the actor uses {name}, so it would never learn. Move it into `actor` alone.")
            if parameter in for_critic & set(actors_own):
                raise ConfigError(
                    f"The critic uses {name}, which the actor's loss would train to inflate its values. Make that "
                    "layer a submodule of `critic` too."
                )


def fit_critics(
    optimizer: Adam,
    values: list[Tensor],
    reward: Tensor,
    next_value: Tensor,
    batch: dict[str, Any],
    penalty: Tensor | None = None,
) -> dict[str, Tensor]:
    """Take a step on the sum of the critics' mean squared TD errors. A row's priority is their mean size."""
    errors = torch.stack([td_error(value, reward, batch["discount"], next_value) for value in values])
    loss = weighted_mean(errors.square().sum(0), batch)
    loss = loss if penalty is None else loss + penalty
    optimizer.step(loss)
    priority = errors.detach().abs().mean(0)
    return {"critic_loss": loss, "td_error": priority.mean(), "priority": priority}

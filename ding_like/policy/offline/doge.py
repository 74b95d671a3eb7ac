"""DOGE: Li et al. (2023), "When Data Geometry Meets Deep Function: Generalizing Offline Reinforcement Learning"."""

import torch
from torch import Tensor

from ding_like.config.algorithms.td3_bc import DOGEConfig
from ding_like.policy.actor_critic import DeterministicPolicy, critic_outputs
from ding_like.policy.offline.base import WIDE, OfflinePolicy, repeat_rows, target_share
from ding_like.policy.replay import UpdatePlan
from ding_like.rl_utils.offline import scale_free_value
from ding_like.rl_utils.td import td_errors
from ding_like.utils.tree import Columns

_REACH = 1.5  # The distance is also fitted beyond the bounds, so that it rises towards them.


class DOGEPolicy(OfflinePolicy[DOGEConfig], DeterministicPolicy[DOGEConfig]):
    """DOGE: TD3+BC with a learned distance from the data, in place of the distance from one logged action.

    The actor may choose actions that are, on average, no farther from the data than the logged ones. The distance is
    fitted on actions drawn from a box 1.5 times as wide as the action bounds.
    """

    Config = DOGEConfig
    parts = OfflinePolicy.parts | {"distance": "warm_start"}
    model_keywords = WIDE | {"action_space": "regression", "twin_critic": True}
    metrics = (*DeterministicPolicy.metrics, "data_gap", "distance_loss", "lambda")

    def build(self) -> None:
        super().build()
        learn = self.settings.learn
        self.distance = self.scalar_network(self.settings.distance_hidden_size_list, takes_action=True)
        self.optimizer_distance = self.optimizer_for(self.distance.parameters(), learn.learning_rate_distance)
        # In float32, a step of lambda_lr times a small gap would round to nothing.
        self.multiplier = torch.nn.Parameter(torch.tensor(learn.initial_lambda, dtype=torch.float64), False)

    def update(
        self, batch: Columns, noise: Tensor, uniform: Tensor | None = None, *, with_actor: bool
    ) -> dict[str, Tensor]:
        """`uniform` is [N, B, A], for as long as the distance is being fitted."""
        learn, obs, next_obs = self.settings.learn, self.preprocess(batch["obs"]), self.preprocess(batch["next_obs"])
        with torch.no_grad():
            next_action = self.actor_output(self.target_model, next_obs, "action")
            next_action = next_action + (learn.noise_sigma * noise).clamp(learn.noise_range.min, learn.noise_range.max)
            next_value = self.lowest_q(self.target_model, next_obs, next_action.clamp(-1, 1))
        values = self.q_values(self.model, obs, batch["action"])
        errors = td_errors(values, self.scale_reward(batch["reward"]), batch["discount"], next_value)
        critic_loss = errors.square().sum(0).mean()
        self.optimizer_critic.step(critic_loss)
        output = critic_outputs(critic_loss, errors) | {"q_value": values[0].mean(), "total_loss": critic_loss}

        # The distance network fits how far a random action is from the logged one.
        if uniform is not None:
            drawn = _REACH * uniform
            target = torch.linalg.vector_norm(self.unit * (drawn - batch["action"]), dim=-1).flatten()
            predicted = self.distance(repeat_rows(obs, len(drawn)), drawn.flatten(0, 1)).squeeze(1)
            distance_loss = (predicted - target).square().mean()
            self.optimizer_distance.step(distance_loss)
            output |= {"total_loss": critic_loss + distance_loss, "distance_loss": distance_loss}
        if not with_actor:
            return output

        # The actor climbs the first critic, less a Lagrange multiplier times its excess distance.
        action = self.actor_output(self.model, obs, "action")
        value = scale_free_value(self.q_values(self.model, obs, action)[0], learn.alpha).mean()
        with torch.no_grad():
            allowed = self.distance(obs, batch["action"])
        gap = (self.distance(obs, action) - allowed).mean()
        step = learn.lambda_lr * gap.detach().double()
        if self.data_parallel is not None:
            (step,) = self.data_parallel.average([step])
        weight = self.multiplier.mul_(1 + step).clamp_(1, 100).float()
        actor_loss = weight * gap - value
        self.optimizer_actor.step(actor_loss)
        self.move_targets(learn)
        total = output["total_loss"] + actor_loss
        return output | {"total_loss": total, "actor_loss": actor_loss, "data_gap": gap, "lambda": weight}

    def plan_update(self, update_count: int, rows: int) -> UpdatePlan:
        learn, noise = self.settings.learn, [self.normal_noise(rows)]
        if update_count < learn.train_d_steps:
            noise.append(self.uniform_noise(learn.num_actions, rows))
        actor_steps, wait = divmod(update_count, learn.actor_update_freq)
        return UpdatePlan(tuple(noise), {"with_actor": not wait}, None if wait else target_share(learn, actor_steps))

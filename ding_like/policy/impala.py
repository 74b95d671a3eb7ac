"""An actor-critic that corrects replayed sequences with V-trace (Espeholt et al., 2018)."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from ding_like.config.algorithms.impala import IMPALAConfig
from ding_like.data.buffer.sequences import Window
from ding_like.model import VAC
from ding_like.policy.actor_value import ActorValuePolicy
from ding_like.policy.optim import Adam
from ding_like.policy.sequences import last_steps, rows_of, sequence_columns
from ding_like.rl_utils.sequences import sequence_mean, vtrace
from ding_like.spaces import ActionSpec
from ding_like.utils.batch import Batch


class IMPALAPolicy(ActorValuePolicy):
    """Learns from sequences that slightly older policies collected, for discrete and continuous actions."""

    Config = IMPALAConfig
    metrics = ("total_loss", "policy_loss", "value_loss", "entropy_loss", "value_mean", "cur_lr")
    reported_rates: ClassVar = {"cur_lr": "optimizer"}
    window: Window

    @classmethod
    def replay_window(cls, settings: Any) -> Window:
        return Window(settings.unroll_len)

    @classmethod
    def model_defaults(cls, actions: ActionSpec | None) -> dict[str, Any]:
        # With no trust region, a free mean drifts past the bounds, where all actions are the same and none pulls back.
        squashed = actions is not None and not actions.counts and actions.bounded
        return super().model_defaults(actions) | ({"bound_type": "tanh"} if squashed else {})

    def build(self) -> None:
        super().build()
        learn = self.settings.learn
        if isinstance(self.model, VAC):
            self.model.initialise_orthogonally()
        self.optimizer = Adam(self.model.parameters(), learn.learning_rate, max_grad_norm=learn.grad_clip_value)

    def update(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        learn, shape = self.settings.learn, batch["reward"].shape
        logit, value = self.outputs(rows_of(batch["obs"]), "compute_actor_critic")
        logp, entropy = self.log_prob_and_entropy(logit, rows_of(batch["action"]))
        logp, entropy, value = logp.view(shape), entropy.view(shape), value.view(shape)
        with torch.no_grad():
            cut = last_steps(batch["valid"])
            target, advantage = vtrace(
                value,
                torch.where(cut, self.values(batch["final_obs"])["value"], value.roll(-1, 0)),
                self.scale_reward(batch["reward"]),
                batch["discount"],
                cut,
                logp - batch["logp"],
                lambda_=learn.lambda_,
                rho_clip=learn.rho_clip_ratio,
                c_clip=learn.c_clip_ratio,
                rho_pg_clip=learn.rho_pg_clip_ratio,
            )
        terms = {
            "policy_loss": -logp * advantage,
            "value_loss": (value - target).square(),
            "entropy_loss": entropy,
            "value_mean": value.detach(),
        }
        means = {name: sequence_mean(term, batch["in_loss"]).mean() for name, term in terms.items()}
        loss = means["policy_loss"] + learn.value_weight * means["value_loss"]
        loss = loss - self.entropy_weight.value * means["entropy_loss"]
        self.optimizer.step(loss)
        return {"total_loss": loss, **means}

    def learn(self, batch: Batch) -> dict[str, Any]:
        return self.run_update(sequence_columns(batch, self.window, self.settings, "logp"))

"""IMPALA: Espeholt et al. (2018), "IMPALA: Scalable Distributed Deep-RL with Importance Weighted Actor-Learner
Architectures".
"""

import torch
from torch import Tensor

from ding_like.config.algorithms.impala import IMPALAConfig
from ding_like.data.buffer.sequences import Window
from ding_like.model import VAC
from ding_like.policy.actor_value import ActorValuePolicy
from ding_like.policy.optim import Scheduled
from ding_like.policy.optimizers import make_optimizer
from ding_like.policy.sequences import last_steps, rows_of, sequence_columns
from ding_like.rl_utils.sequences import sequence_mean, vtrace
from ding_like.spaces import ActionSpec
from ding_like.utils.batch import Batch
from ding_like.utils.data_spec import DataSpec
from ding_like.utils.state import State
from ding_like.utils.tree import Columns


class IMPALAPolicy(ActorValuePolicy[IMPALAConfig]):
    """IMPALA (`impala`), for Discrete, Box, MultiDiscrete and MultiBinary actions. It has no memory.

    It learns from replayed sequences that slightly older policies collected, and corrects for that with V-trace. The
    replay buffer must hold at least one rollout. `Policy.window` describes the batches.

    It takes the same models as `PPOPolicy`. A new `ding_like.model.VAC` gets orthogonal weights. For a Box with bounds,
    `model.bound_type` defaults to `tanh`.
    """

    Config = IMPALAConfig
    data_spec = DataSpec(columns=(*DataSpec.columns, "logp"), recorded=("action", "logit", "logp"))
    metrics = ("total_loss", "policy_loss", "value_loss", "entropy_loss", "value_mean", "cur_lr")
    window: Window

    @classmethod
    def replay_window(cls, settings: IMPALAConfig) -> Window:
        return Window(settings.unroll_len)

    @classmethod
    def model_defaults(cls, actions: ActionSpec | None) -> State:
        # With no trust region, a free mean drifts past the bounds, where all actions are the same and none pulls back.
        squashed = actions is not None and not actions.counts and actions.bounded
        return super().model_defaults(actions) | ({"bound_type": "tanh"} if squashed else {})

    def build(self) -> None:
        super().build()
        learn = self.settings.learn
        self.entropy_weight = Scheduled(learn.entropy_weight)
        if isinstance(self.model, VAC):
            self.model.initialise_orthogonally()
        self.optimizer = make_optimizer(learn, self.model.parameters(), learn.learning_rate, learn.grad_clip_value)

    def update(self, batch: Columns) -> dict[str, Tensor]:
        """`batch` is [T, B, ...], and its `logp` is that of the policy that collected it."""
        learn, shape = self.settings.learn, batch["reward"].shape
        distribution, value = self.actor_and_critic({"obs": rows_of(batch["obs"])})
        logp, entropy = distribution.log_prob(rows_of(batch["action"])), distribution.entropy()
        logp, entropy, value = logp.view(shape), entropy.view(shape), value.view(shape)
        with torch.no_grad():
            cut = last_steps(batch["valid"])
            final_value = self.heads(self.preprocess(batch["final_obs"]), "compute_critic")["value"]
            target, advantage = vtrace(
                value,
                torch.where(cut, final_value, value.roll(-1, 0)),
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

    def learn(self, batch: Batch) -> Columns:
        return self.run_update(sequence_columns(batch, self.window, self.settings, self.data_spec.columns))

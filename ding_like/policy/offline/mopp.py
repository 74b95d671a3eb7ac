"""MOPP: Zhan et al. (2022), "Model-Based Offline Planning with Trajectory Pruning".

The dynamics and the behaviour are diagonal Gaussians here. The planning is in `planner.py`.
"""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from ding_like.config.algorithms.mopp import MOPPConfig
from ding_like.envs.learned import LearnedEnv, Prediction, StepFunction, disagreement
from ding_like.model.template.planning import MOPPModel
from ding_like.policy.actor_critic import critic_outputs
from ding_like.policy.offline.base import OfflinePolicy, target_share
from ding_like.policy.offline.planner import Models, Planner
from ding_like.policy.optim import frozen_copy
from ding_like.policy.replay import UpdatePlan, replay_columns, weighted_mean
from ding_like.rl_utils.distributions import Gaussian
from ding_like.rl_utils.td import td_errors
from ding_like.utils.batch import Batch
from ding_like.utils.data_spec import DataSpec
from ding_like.utils.errors import ConfigError, PipelineError
from ding_like.utils.tree import Columns, TensorTree, Tree


class MOPPPolicy(OfflinePolicy[MOPPConfig]):
    """MOPP: plans each action in a model that it learns from the data.

    Training fits three ensembles separately: the dynamics, the logged behaviour, and that behaviour's action values.
    Each member of the first two learns from its own part of a batch. Both are diagonal Gaussians, where the paper's are
    autoregressive. The behaviour is clipped to the action bounds, not squashed.

    To act, the planner samples actions from the behaviour and rolls them out in the dynamics. It drops the rollouts on
    which the members disagree, and averages the rest, weighted by return.

    - Call `reset()` on a loaded policy before each episode, to clear its plan.
    - Planning is never compiled. With the defaults, each action takes ten thousand passes through the critics.
    - The planner's noise is drawn once, so a checkpoint always acts the same way.
    - Disagreement is the distance between two members' predictions. At least a fifth of the rollouts are kept.
      `plan.uncertainty_percentile` is taken over the latest 4,096 training rows.

    The planner assumes that episodes never end, unless a script sets `policy.done_fn`. That function maps the batched
    tensors `(previous_action, obs, action, next_obs)` to flags. `policy.reward_fn` takes the same arguments, and
    replaces the learned reward. Checkpoints hold no code, so pass both again to `load_policy` as `functions={...}`.
    """

    Config = MOPPConfig
    splits_batches = False
    default_model = "mopp"
    action_kinds = ("continuous",)
    needs_bounded_actions = True
    data_spec = DataSpec(("dataset",), columns=(*DataSpec.columns, "next_action"))
    metrics = ("total_loss", "dynamics_loss", "policy_loss", "critic_loss", "td_error", "uncertainty", "cur_lr_q")
    reported_rates: ClassVar = {"cur_lr_q": "optimizer_q"}
    _managed = ("state_size",)

    model: MOPPModel
    done_fn: StepFunction | None = None
    reward_fn: StepFunction | None = None

    def build(self) -> None:
        settings, learn, model = self.settings, self.settings.learn, self.model
        if not isinstance(model, MOPPModel):
            raise ConfigError(f"MOPP's model must be a MOPPModel or a subclass, not a {type(model).__name__}.")
        if settings.reward_norm:
            raise ConfigError("MOPP plans with the env's own rewards. Turn policy.reward_norm off, and tune kappa.")
        members = max(len(model.actor), len(model.dynamics.members))
        if learn.batch_size < members:
            raise ConfigError(f"Each of {members} members needs its part of a batch. Raise policy.learn.batch_size.")
        actions = self.vector_sizes()[1]
        self.target_model, self.planner = frozen_copy(model), Planner(settings.plan, actions)
        self.optimizer_policy = self.optimizer_for(model.actor.parameters(), learn.learning_rate_policy)
        self.optimizer_q = self.optimizer_for(model.critic.parameters(), learn.learning_rate_q)
        if learn.train_dynamics:
            self.optimizer_dynamics = self.optimizer_for(model.dynamics.parameters(), learn.learning_rate_dynamics)
        # Whether the episode has begun, the last action, and the plan.
        self.state_size = 1 + (1 + settings.plan.pred_len) * actions

    def check_model(self, obs: TensorTree) -> None:
        self.require_vectors()
        self._values(self.model, obs, self.model(obs)[0][0])

    def track_observations(self, batch: Batch) -> None:
        super().track_observations(batch)
        obs, action, next_obs, reward = (
            torch.as_tensor(batch.arrays[key], device=self.device) for key in ("obs", "action", "next_obs", "reward")
        )
        self.model.dynamics.observe(obs, self.in_env_units(action), next_obs, reward)

    def _values(self, model: MOPPModel, obs: TensorTree, action: Tensor) -> list[Tensor]:
        return [critic(obs, action).squeeze(1) for critic in model.critic]

    def threshold(self) -> Tensor | float:
        plan = self.settings.plan
        if plan.d_uncertainty_threshold is not None:
            return float(plan.d_uncertainty_threshold)
        return self.model.usual_uncertainty(plan.uncertainty_percentile / 100)

    def _models(self) -> Models:
        model, env = self.model, LearnedEnv(self.model.dynamics, self.done_fn, self.reward_fn)

        def value(obs: Tensor, action: Tensor) -> Tensor:
            return torch.stack(self._values(model, self.preprocess(obs), action)).amin(0)

        def step(previous: Tensor, obs: Tensor, action: Tensor, choice: Tensor) -> Prediction:
            member = (choice * len(model.dynamics.members)).long()
            return env.step(self.in_env_units(previous), obs, self.in_env_units(action), member)

        return Models(lambda obs: model(self.preprocess(obs)), value, step, self.threshold(), self.unit)

    def greedy(self, obs: Tensor, state: Tensor | None = None) -> dict[str, Tensor]:
        """Without a `state`, each row begins an episode."""
        models, rows = self._models(), len(obs)
        state = obs.new_zeros(rows, self.state_size) if state is None else state
        earlier = state[:, 1:].view(rows, -1, self.actions.size).transpose(0, 1)
        usual = models.behaviour(obs)[0].mean(0).clamp(-1, 1)
        actions = self.planner(models, obs, torch.where(state[:, :1] > 0, earlier[1:], usual), earlier[0])
        following = torch.cat([actions, actions[-1:]]).transpose(0, 1).flatten(1)
        return {"action": actions[0], "next_state": torch.cat([obs.new_ones(rows, 1), following], 1)}

    def exploit(self, obs: Tree, state: np.ndarray | None = None, **kwargs: object) -> Columns:
        """As an override, this keeps planning eager in long evaluations too."""
        return super().exploit(obs, state, **kwargs)

    explore = exploit

    def update(self, batch: Columns) -> dict[str, Tensor]:
        model, action, output = self.model, batch["action"], {}
        if self.settings.learn.train_dynamics:
            outcome = (batch[key] for key in ("next_obs", "reward", "has_next_obs") if key in batch)
            loss = model.dynamics.loss(batch["obs"], self.in_env_units(action), *outcome)
            self.optimizer_dynamics.step(loss)
            output["dynamics_loss"] = loss
        obs, next_obs = self.preprocess(batch["obs"]), self.preprocess(batch["next_obs"])
        with torch.no_grad():
            uncertainty = disagreement(model.dynamics(batch["obs"], self.in_env_units(action))[0])
            model.record(uncertainty)
            next_value = torch.stack(self._values(self.target_model, next_obs, batch["next_action"])).amin(0)

        members = len(model.actor)
        own_obs, own_action = (
            each[: len(obs) - len(obs) % members].unflatten(0, (members, -1)) for each in (obs, action)
        )
        output["policy_loss"] = -Gaussian(*model(own_obs)).log_prob(own_action).mean(1).sum()
        self.optimizer_policy.step(output["policy_loss"])

        errors = td_errors(self._values(model, obs, action), batch["reward"], batch["discount"], next_value)
        critic_loss = weighted_mean(errors.square().sum(0), batch)
        self.optimizer_q.step(critic_loss)
        self.move_targets(self.settings.learn)
        total = torch.stack([*output.values(), critic_loss]).sum()
        return output | critic_outputs(critic_loss, errors) | {"total_loss": total, "uncertainty": uncertainty.mean()}

    def update_columns(self, batch: Batch) -> Columns:
        if "next_action" not in batch:
            raise PipelineError("MOPP's batches need the column next_action. Draw them with offline_data_fetcher.")
        columns = replay_columns(batch, self.settings)
        columns |= {key: batch.arrays[key] for key in ("next_action", "has_next_obs") if key in batch}
        if "has_next_action" in batch:  # The last step before a time limit has no target.
            columns["weight"] = (batch.arrays["has_next_action"] | (columns["discount"] == 0)).astype(np.float32)
        return columns

    def plan_update(self, update_count: int, rows: int) -> UpdatePlan:
        return UpdatePlan(target_share=target_share(self.settings.learn, update_count))

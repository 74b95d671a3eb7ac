"""What PPO and A2C share: values, advantages and minibatches of each collection. Each has its own loss."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor

from ding_like.executor.eager import Executor, Rows
from ding_like.model import VAC
from ding_like.model.moments import RunningMoments
from ding_like.policy.actor_value import ActorValuePolicy
from ding_like.policy.advantages import filled_up, final_rows, leads_elsewhere, run_ends, traced_size
from ding_like.policy.optim import Scheduled
from ding_like.rl_utils.policy_gradient import standardise
from ding_like.rl_utils.returns import bootstrap_discount, gae
from ding_like.utils.batch import Batch
from ding_like.utils.data_spec import DataSpec
from ding_like.utils.errors import PipelineError
from ding_like.utils.tree import Columns, TensorTree, Tree, tree_leaves, tree_map

if TYPE_CHECKING:
    from ding_like.config.algorithms.a2c import A2CConfig
    from ding_like.config.algorithms.ppo import PPOConfig

OnPolicyConfigT = TypeVar("OnPolicyConfigT", bound="A2CConfig | PPOConfig", covariant=True)


class OnPolicy(ActorValuePolicy[OnPolicyConfigT]):
    """An algorithm adds `update`, which has its loss, and `learn_from`."""

    data_spec = DataSpec(("rollout",), (*DataSpec.columns, "logp", "value", "adv"), ("action", "logit", "logp"))
    metrics: ClassVar[tuple[str, ...]] = (
        *("total_loss", "policy_loss", "value_loss", "entropy_loss"),
        *("adv_mean", "adv_max", "value_mean", "value_max", "cur_lr"),
    )
    _managed: ClassVar[tuple[str, ...]] = ("values_afterwards", "return_moments")

    def learn_from(self, batch: Batch) -> list[Columns]:
        """Run the updates for one rollout, and return their metrics."""
        raise NotImplementedError

    def build(self) -> None:
        super().build()
        self.entropy_weight = Scheduled(self.settings.learn.entropy_weight)
        self.return_moments = RunningMoments() if self.settings.learn.value_norm else None
        # A critic that shares nothing with the actor would double the cost of each step.
        self.values_afterwards = type(self.model) is VAC and self.model.critic_encoder is not None
        if not self.values_afterwards:
            self.also_record("value")

    # Values. With `learn.value_norm`, the critic predicts returns divided by their running standard deviation.

    def to_return_scale(self, value: Tensor) -> Tensor:
        return value if self.return_moments is None else value * self.return_moments.scale()

    def to_critic_scale(self, returns: Tensor) -> Tensor:
        return returns if self.return_moments is None else returns / self.return_moments.scale()

    def act(self, obs: TensorTree, noise: Tensor) -> Columns:
        if self.values_afterwards:
            return super().act(obs, noise)
        heads = self.heads(self.preprocess(obs), "compute_actor_critic")
        output = self.acting.explore(self.actions, heads, self.legal(obs), noise)
        return output | {"value": self.to_return_scale(heads["value"])}

    def values(self, obs: TensorTree) -> dict[str, Tensor]:
        return {"value": self.to_return_scale(self.heads(self.preprocess(obs), "compute_critic")["value"])}

    def postprocess_rollout(self, obs: Tree) -> Columns:
        return self.run_eagerly("values", obs) if self.values_afterwards else {}

    # Generalised advantage estimation (Schulman et al., 2016).

    def advantages(self, batch: Columns) -> dict[str, Tensor]:
        value, final_value = self.values_and_final_values(batch)
        next_value, settings = torch.cat([value, final_value])[batch["successor"]], self.settings
        discount = bootstrap_discount(batch["terminated"], settings.discount_factor, settings.learn.ignore_done)
        reward = self.scale_reward(batch["reward"])
        adv = gae(value, next_value, reward, discount, batch["traj_flag"], settings.collect.gae_lambda)
        return {"value": value, "adv": adv}

    def values_and_final_values(self, batch: Columns) -> tuple[Tensor, Tensor]:
        return self.values(batch["obs"])["value"], self.values(batch["final_obs"])["value"]

    def valued_columns(self, batch: Batch) -> tuple[Columns, np.ndarray]:
        """Return `traj_flag` and what the critic reads, and mark the rows whose next value is not the next row's."""
        arrays = batch.arrays
        return {"obs": arrays["obs"], "traj_flag": run_ends(arrays)}, leads_elsewhere(arrays["obs"], arrays["next_obs"])

    def estimate_advantages(self, batch: Batch) -> dict[str, np.ndarray]:
        """Return `value` and `adv` for rows in time order. `traj_flag` marks rows that the next does not continue."""
        rows = len(batch)
        size = traced_size(rows, self.settings.collect.n_sample) if self.executor.traces else None
        whole = filled_up(batch, size) if size and size > rows else batch
        (columns, is_final), arrays = self.valued_columns(whole), whole.arrays
        if size and not self.settings.learn.ignore_done:  # So that short episodes do not change the shapes.
            is_final = is_final & ~arrays["terminated"]
        final, successor = final_rows(is_final, fixed=bool(size))
        columns |= {"final_obs": tree_map(lambda leaf: leaf[final], arrays["next_obs"]), "final_rows": final}
        columns |= {"successor": successor, "reward": arrays["reward"], "terminated": arrays["terminated"]}
        output = (self.executor if size else Executor()).run(self, "advantages", (columns,), {}, False)
        return {name: column[:rows] for name, column in output.items()}

    def keep_on_device(self, batch: Batch) -> None:
        """Move a rollout's observations to the GPU once, instead of once for each minibatch."""
        if self.executor.on_device and not self.state_size:
            batch.arrays["obs"] = tree_map(lambda leaf: torch.as_tensor(leaf, device=self.device), batch.arrays["obs"])

    def prepare(self, batch: Batch) -> None:
        batch["traj_flag"] = batch.done.clone()
        batch.arrays["traj_flag"][-1] = True
        self.track_rewards(batch)
        batch.arrays.update(self.estimate_advantages(batch))

    # Minibatches.

    def standardised(self, advantage: Tensor) -> Tensor:
        """Standardise over the whole minibatch, also where several learners each hold a part of it."""
        if self.data_parallel is None:
            return standardise(advantage)
        return standardise(self.data_parallel.gather(advantage))[self.data_parallel.part]

    def statistics(self, batch: Columns, value: Tensor) -> dict[str, Tensor]:
        adv, value = batch["adv"], self.to_return_scale(value.detach())
        return {"adv_mean": adv.mean(), "adv_max": adv.max(), "value_mean": value.mean(), "value_max": value.max()}

    def learn(self, batch: Batch) -> list[Columns]:
        if missing := [key for key in ("logp", "value", "adv") if key not in batch]:
            raise PipelineError(
                f"{type(self).__name__}'s data lacks {', '.join(missing)}. Collect with this policy, and put "
                "gae_estimator(cfg, policy.collect_mode) between the collector and the trainer."
            )
        outputs = self.learn_from(batch)
        # Only now, so that every update sees observations scaled as they were when the actions were drawn.
        self.track_observations(batch)
        return outputs

    def training_columns(self, batch: Batch, estimate: Columns, is_new: bool) -> Columns:
        """Return the columns for `update`. `estimate` has `value` and `adv`. With `is_new`, update `value_norm`."""
        columns = {key: batch.arrays[key] for key in ("obs", "action", "logp")}
        columns |= {"adv": estimate["adv"], "return_": estimate["value"] + estimate["adv"]}
        if is_new and self.return_moments is not None:
            self.return_moments.observe(torch.as_tensor(columns["return_"]))
        return columns

    def learn_for(
        self, epochs: int, batch: Batch, columns: Columns, size: int, limits: Mapping[str, float] | None = None
    ) -> list[Columns]:
        """Pass over `training_columns` in minibatches of `size`, in one call, until a metric is above its limit."""
        stream = self.learn_noise.bit_generator.state if limits and epochs > 1 else None
        orders: list[Any] = [self.shuffled(batch, columns, size) for _ in range(epochs)]
        order = torch.cat(orders) if isinstance(orders[0], Tensor) else np.concatenate(orders)
        outputs = list(self.run_updates((self.minibatches(batch, columns, order),), {}, limits))
        if stream is not None and (begun := math.ceil(len(outputs) / len(orders[0]))) < epochs:
            self.learn_noise.bit_generator.state = stream  # Only the epochs that began have drawn.
            for _ in range(begun):
                self.shuffled(batch, columns, size)
        return outputs

    def shuffled(self, batch: Batch, columns: Columns, size: int) -> np.ndarray | Tensor:
        """Draw an epoch, [minibatches, size]. The last is filled up from the first, so that the shape stays fixed."""
        rows = len(batch)
        size = min(size, rows)
        if any(isinstance(leaf, Tensor) for leaf in tree_leaves(columns)):  # The rollout stayed on the device.
            generator = torch.Generator(self.device).manual_seed(int(self.learn_noise.integers(2**63)))
            on_device = torch.randperm(rows, generator=generator, device=self.device)
            return torch.cat([on_device, on_device[: -rows % size]]).view(-1, size)
        order = self.learn_noise.permutation(rows)
        return np.concatenate([order, order[: -rows % size]]).reshape(-1, size)

    def minibatches(self, batch: Batch, columns: Columns, order: np.ndarray | Tensor) -> Columns:
        """Return the inputs of the updates, one for each row of `order`."""
        if isinstance(order, Tensor):
            columns = tree_map(lambda column: torch.as_tensor(column, device=self.device), columns)
        own: Any = order if self.data_parallel is None else order[:, self.data_parallel.divide(order.shape[1])]
        return tree_map(lambda column: Rows(column, own), columns)

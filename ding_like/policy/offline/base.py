"""What the offline algorithms share: their settings, scalers fitted to the data, and the units of actions."""

from collections.abc import Iterable
from typing import TypeVar

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from ding_like.config.algorithms.offline import ContinuousLearnConfig, OfflineConfig, ValueLearnConfig
from ding_like.model.layers import ObsShape, StockModel, size_of, stock_arguments
from ding_like.model.moments import RunningMoments
from ding_like.model.own_encoder import make_encoder
from ding_like.model.template.qac import Network
from ding_like.policy.base import Policy
from ding_like.policy.encoder_setting import ENCODER_KEYS
from ding_like.policy.optim import move_target
from ding_like.policy.replay import ReplayPolicy
from ding_like.spaces import is_float_vector
from ding_like.utils.batch import Batch
from ding_like.utils.data_spec import DataSpec
from ding_like.utils.errors import ConfigError, PipelineError
from ding_like.utils.tree import TensorTree, tree_map

WIDE: dict[str, object] = {"actor_head_hidden_size": 256, "critic_head_hidden_size": 256}
GAUSSIAN = WIDE | {"action_space": "reparameterization", "sigma_type": "tanh"}
GENERATED = "generated"
"""The column of a batch that holds as many rows from a simulator or a model."""
OfflineConfigT = TypeVar("OfflineConfigT", bound=OfflineConfig, covariant=True)
TreeT = TypeVar("TreeT", bound=TensorTree)


class OfflinePolicy(ReplayPolicy[OfflineConfigT]):
    """Learns from a dataset. Its schedules count updates."""

    data_spec = DataSpec(("dataset",))

    centre: Tensor
    radius: Tensor
    unit: Tensor
    """What 1 on the policy's scale measures in `learn.action_units`, [A]."""

    def _use_spaces(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        super()._use_spaces(observation_space, action_space)
        if isinstance(learn := self.settings.learn, ContinuousLearnConfig):
            centre, radius = self.actions.centre, self.actions.radius
            unit = radius if learn.action_units == "env" else np.ones_like(radius)
            for name, value in {"centre": centre, "radius": radius, "unit": unit}.items():
                self.register_buffer(name, torch.tensor(value).float().to(self.device), persistent=False)

    def in_env_units(self, action: Tensor) -> Tensor:
        return self.centre + self.radius * action

    def sizes(self) -> tuple[ObsShape, int]:
        """Return `obs_shape` and the size of an action, for the networks that the policy builds beside the model."""
        if not {"obs_shape", "action_shape"} <= self.model_config.keys():
            raise ConfigError(f"{type(self).__name__} needs policy.model.obs_shape and action_shape. Set them.")
        return self.model_config["obs_shape"], size_of(self.model_config["action_shape"])

    def vector_sizes(self) -> tuple[int, int]:
        obs_shape, actions = self.sizes()
        if not isinstance(obs_shape, int):
            raise ConfigError(f"{type(self).__name__} needs observations that are one vector, not {obs_shape}.")
        return obs_shape, actions

    def require_vectors(self) -> None:
        """Refuse observations that a model of the env could neither predict nor perturb."""
        space = self.observations.space
        if not is_float_vector(space):
            raise ConfigError(
                f"{type(self).__name__} needs observations that are one vector of floats, but the space is {space}. "
                "Use iql or bc for it."
            )

    def scalar_network(self, widths: list[int], takes_action: bool) -> nn.Module:
        """Return a network beside the model, with its own copy of an `encoder` that the model was given."""
        obs_shape, actions = self.sizes()
        given = self.model.arguments if isinstance(self.model, StockModel) else {}
        taken = {name: given[name] for name in ENCODER_KEYS if name in given}
        convolve = (stock_arguments(self.model) or {}).get("convolve", True)
        encoder = make_encoder({"obs_shape": obs_shape, "convolve": convolve, **taken}, is_first=False)
        return Network(obs_shape, actions * takes_action, widths, 1, encoder)

    def move_targets(self, learn: ValueLearnConfig) -> None:
        """For `update`. Targets that move less often do so outside the traced step, by `target_share`."""
        if learn.target_update_freq == 1:
            move_target(self.get_submodule("target_model"), self.model, learn.target_theta)

    def uniform_noise(self, *shape: int) -> np.ndarray:
        return 2 * self.learn_noise.random((*shape, self.actions.size), np.float32) - 1

    def generated_rows(self, batch: Batch, source: str) -> Batch:
        if GENERATED not in batch:
            raise PipelineError(
                f"{type(self).__name__} also learns from generated rows. Put {source} between offline_data_fetcher "
                "and the trainer."
            )
        return Batch.wrap(batch.arrays[GENERATED])


def fit_scalers(policy: Policy, chunks: Iterable[Batch]) -> None:
    """Fit to some training data those of a policy's scalers that have seen none."""
    scalers = [part for part in policy.modules() if isinstance(part, RunningMoments)]
    fitted = {part: tree_map(torch.clone, part.state_dict()) for part in scalers if part.count > 0}
    if len(fitted) == len(scalers):
        return
    for chunk in chunks:
        policy.track_observations(chunk)
        policy.track_rewards(chunk)
    for part in policy.preprocess.modules():
        if isinstance(part, RunningMoments):  # As in TD3+BC, so that what barely varies in the data stays small.
            part.var.copy_((part.var.sqrt() + 1e-3).square())
    for part, state in fitted.items():
        part.load_state_dict(state)


def target_share(learn: ValueLearnConfig, done: int) -> float | None:
    """Return how far the targets move after the actor's update that follows `done` others, if they move."""
    return learn.target_theta if learn.target_update_freq > 1 and done % learn.target_update_freq == 0 else None


def repeat_rows(obs: TreeT, times: int) -> TreeT:
    """From [B, ...] to [times * B, ...], which `view(times, B)` takes apart."""
    return tree_map(lambda leaf: leaf.expand(times, *leaf.shape).flatten(0, 1), obs)

"""Random network distillation (Burda et al., 2019)."""

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self, overload

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from ding_like.config.checks.section import validate_part
from ding_like.config.schema import RndConfig, Schedule
from ding_like.data import DequeBuffer
from ding_like.executor import Executor, restore_executor
from ding_like.model.encoder import Encoder, convolve_for
from ding_like.model.layers import Convolve, ObsShape
from ding_like.model.moments import RunningMoments
from ding_like.policy.optim import Adam
from ding_like.policy.preprocessing import Preprocessor, encoded_obs_shape, space_of_shape
from ding_like.spaces import MASK, ObservationLayout, space_without_mask, without_mask
from ding_like.utils.batch import Batch, Row
from ding_like.utils.errors import CheckpointError, ConfigError, PipelineError, TrainingError
from ding_like.utils.state import State, load_module
from ding_like.utils.streams import derive_seed, isolated_randomness, random_stream
from ding_like.utils.tree import ArrayTree, TensorTree, to_arrays, tree_leaves, tree_map

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

MAX_BONUS = 5.0
_SCALE_RATE = 0.01  # The unit of the bonus follows the last hundred updates or so.


def _network(obs_shape: ObsShape, widths: list[int], convolve: Convolve) -> nn.Module:
    encoder = Encoder(obs_shape, widths[:-1], convolve=convolve)
    network = nn.Sequential(encoder, nn.Linear(encoder.output_size, widths[-1]))
    for layer in network.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            # Under torch's default, the target's output hardly depends on its input.
            nn.init.orthogonal_(layer.weight, math.sqrt(2))
    return network


class _Networks(nn.Module):
    """The tensors of RND, with steps that an executor can trace. `model` learns to predict the fixed `target`."""

    mean_square: Tensor

    def __init__(
        self, settings: RndConfig, layout: ObservationLayout, device: torch.device, convolve: Convolve
    ) -> None:
        super().__init__()
        shape = encoded_obs_shape(layout) if settings.obs_shape is None else settings.obs_shape
        self.settings, self.device, self.preprocess = settings, device, Preprocessor(layout, shape)
        example = self.preprocess(tree_map(lambda leaf: torch.from_numpy(np.zeros_like(leaf)), layout.empty(1)))
        self.moments = nn.ModuleList(RunningMoments(leaf.shape[1:]) for leaf in tree_leaves(example))
        self.convolve = self.preprocess.flatten or convolve
        self.model = _network(shape, settings.hidden_size_list, self.convolve)
        self.target = _network(shape, settings.hidden_size_list, self.convolve).requires_grad_(False)
        self.optimizer = Adam(self.model.parameters(), settings.learning_rate)
        self.register_buffer("mean_square", torch.zeros(()))
        self.to(device)

    def train(self, mode: bool = True) -> Self:
        """No layer here has modes, so none is told."""
        self.__dict__["training"] = self.model.__dict__["training"] = mode
        return self

    def observe(self, obs: ArrayTree) -> None:
        encoded = self.preprocess(tree_map(lambda leaf: torch.as_tensor(leaf, device=self.device), obs))
        moments: Any = self.moments
        for each, leaf in zip(moments, tree_leaves(encoded), strict=True):
            each.observe(leaf)

    def errors(self, obs: TensorTree) -> Tensor:
        inputs = self.preprocess(obs)
        if self.settings.obs_norm:
            moments: Any = iter(self.moments)
            limits = self.settings.obs_norm_clamp_min, self.settings.obs_norm_clamp_max
            inputs = tree_map(lambda leaf: next(moments).standardise(leaf).clamp(*limits), inputs)
        return (self.model(inputs) - self.target(inputs)).square().mean(1)

    def update(self, obs: TensorTree) -> dict[str, Tensor]:
        errors = self.errors(obs)
        loss = errors.mean()
        self.optimizer.step(loss)
        share = self.optimizer.step_count.float().reciprocal().clamp(min=_SCALE_RATE)
        self.mean_square.lerp_(errors.detach().square().mean(), share)
        return {"loss": loss}

    def novelty(self, obs: TensorTree) -> dict[str, Tensor]:
        """Return the errors in units of their root mean square in training; before any, of that in this batch."""
        errors = self.errors(obs)
        mean_square = torch.where(self.optimizer.step_count > 0, self.mean_square, errors.square().mean())
        return {"bonus": (errors / (mean_square.sqrt() + 1e-12)).clamp(max=MAX_BONUS)}


class RndRewardModel:
    """Random network distillation (RND): a reward bonus for unfamiliar observations.

    Turn it on with the config section `reward_model`. A predictor learns to imitate a fixed random network on the
    collected observations. A step's bonus is the predictor's squared error on `next_obs`, divided by the root mean
    square of that error over about the last 100 updates, and capped at 5. So a familiar observation gets less than 1.

    With small rollouts, an `update_per_collect` of 1 is enough. Setting `obs_norm_clamp_min` and `obs_norm_clamp_max`
    to -5 and 5 explores better than the defaults.

    - **With a replay buffer**, the bonus is computed for each sampled batch, and the buffer keeps the env's rewards. An
      n-step row gets the discounted bonuses of all its steps. In a script, put `trainer(cfg, rnd)` before
      `data_pusher`, and pass `reward_model=rnd` to `OffPolicyLearner`.
    - **With PPO or A2C**, the bonus is computed once, before the predictor learns from the rollout. One critic values
      the sum of reward and bonus. In a script, put `reward_estimator(cfg, rnd)` and then `trainer(cfg, rnd)` before
      `gae_estimator`.

    The log's `train` rows gain `rnd_loss`, and the unweighted `rnd_bonus_mean` and `rnd_bonus_max`. A run resumes
    exactly. In your own loop, call `collect_data`, `train` and `estimate`.

    Args:
        config: `cfg.reward_model`.
        tb_logger: A `SummaryWriter` that also gets the loss and the bonus. `online_logger` needs none.
        observation_space: The env's. Give it if the observations hold categories or a window of floats.
    """

    Config = RndConfig

    def __init__(
        self,
        config: Mapping[str, Any],
        device: str = "cpu",
        tb_logger: "SummaryWriter | None" = None,
        *,
        observation_space: spaces.Space | None = None,
    ) -> None:
        self.settings = settings = validate_part(RndConfig, config, ("reward_model",))
        if (space := observation_space) is None:
            if settings.obs_shape is None:
                raise ConfigError("RndRewardModel needs reward_model.obs_shape, or the argument observation_space.")
            space = space_of_shape(settings.obs_shape)
        self._layout = layout = ObservationLayout(space_without_mask(space))
        convolve = observation_space is None or convolve_for(layout.leaves)
        self._sizes = tree_map(_row_size, layout.empty(0))
        # Outside the global streams, so that a policy starts from the same weights with and without RND.
        seed = torch.initial_seed()
        with isolated_randomness(derive_seed(seed, "learner", "rnd_weights")):
            try:
                self.networks = _Networks(settings, layout, torch.device(device), convolve)
            except ConfigError as error:
                raise ConfigError(str(error).replace("policy.model.", "reward_model.")) from None
        self.seen, self.noise = DequeBuffer(settings.buffer_size), random_stream(seed, "learner", "rnd")
        self.executor, self.tb_logger = Executor(), tb_logger
        self.metrics: dict[str, float] = {}
        """The latest `rnd_loss`, and the mean and the largest of the latest bonuses, before their weight."""
        self.trainings = self.estimates = 0
        weight = settings.intrinsic_reward_weight
        self.weight = weight.start if isinstance(weight, Schedule) else weight

    def set_env_step(self, env_step: int, max_env_step: int | None = None) -> None:
        """Move `intrinsic_reward_weight` along its schedule, if it is one."""
        if isinstance(weight := self.settings.intrinsic_reward_weight, Schedule):
            self.weight = weight.at(env_step, max_env_step)

    def _checked(self, obs: ArrayTree) -> ArrayTree:
        obs = to_arrays(without_mask(obs) if isinstance(obs, dict) and MASK in obs else obs)
        if (sizes := tree_map(_row_size, obs)) != self._sizes:
            raise ConfigError(
                f"RndRewardModel expects observations of size {self._sizes}, but these have {sizes}. Correct "
                "reward_model.obs_shape, or pass observation_space=env.observation_space."
            )
        return obs

    def collect_data(self, data: Batch | Iterable[Row]) -> None:
        """Add the `next_obs` of some transitions to what `train` draws from, and to the running statistics."""
        if not len(batch := Batch.of(data)):
            return
        obs, room = self._checked(batch.arrays["next_obs"]), self.seen.size
        if self.settings.obs_norm:
            self.networks.observe(obs)
        rows = Batch.wrap({"seen": obs})
        # A collection lies env after env, so its last rows would leave some envs out.
        self.seen.push(rows if len(rows) <= room else rows[self.noise.permutation(len(rows))[:room]])

    def clear_data(self) -> None:
        """Forget the collected observations. The networks and the statistics stay."""
        self.seen.clear()

    def train(self) -> None:
        """Update the predictor `update_per_collect` times, each on `batch_size` of the collected observations."""
        if not len(self.seen):
            raise PipelineError("RndRewardModel has nothing to train on. Call collect_data(transitions) first.")
        for _ in range(self.settings.update_per_collect):
            obs = self.seen.draw(self.settings.batch_size, self.noise).arrays["seen"]
            loss = self.executor.run(self.networks, "update", (obs,), {}, True)["loss"]
        if not math.isfinite(loss):
            raise TrainingError(f"RND's loss is {loss}. Lower reward_model.learning_rate, or set its obs_norm.")
        self.trainings += 1
        self._report(self.trainings, rnd_loss=loss)

    @overload
    def estimate(self, data: Batch) -> Batch: ...
    @overload
    def estimate(self, data: Iterable[Row]) -> Batch | list[Row]: ...
    def estimate(self, data: Batch | Iterable[Row]) -> Batch | list[Row]:
        """Return a copy of `data` with the bonus for each `next_obs`: a batch, or a list of rows if given a list."""
        batch = Batch.of(data)
        if len(batch):
            batch = self.estimate_windows(batch, batch.arrays["next_obs"], np.ones((len(batch), 1), np.float32))
        return list(batch.copy()) if isinstance(data, list) else batch.copy()

    def estimate_windows(self, batch: Batch, next_obs: ArrayTree, weights: np.ndarray) -> Batch:
        """The same for rows that stand for n steps: the bonus is summed over them as the reward was.

        `next_obs` is [B * n, ...] and `weights` [B, n]. The result shares its other columns with `batch`.
        """
        settings, reward = self.settings, to_arrays(batch.arrays["reward"])
        # Replay batches all have one size, so they are worth compiling. Collections vary.
        executor = self.executor if "index" in batch.arrays else Executor()
        bonus = executor.run(self.networks, "novelty", (self._checked(next_obs),), {}, False)["bonus"]
        self.estimates += 1
        self._report(self.estimates, rnd_bonus_mean=float(bonus.sum()) / len(bonus), rnd_bonus_max=float(bonus.max()))
        bonus = (bonus.reshape(weights.shape) * weights).sum(1)
        if settings.intrinsic_reward_type == "assign":
            return Batch.wrap(batch.arrays | {"reward": bonus})
        if settings.extrinsic_reward_norm:
            reward = reward / settings.extrinsic_reward_norm_max
        if settings.intrinsic_reward_type == "new":
            return Batch.wrap(batch.arrays | {"reward": reward, "intrinsic_reward": bonus})
        return Batch.wrap(batch.arrays | {"reward": reward + self.weight * bonus})

    def _report(self, step: int, **values: float) -> None:
        self.metrics |= values
        if self.tb_logger is not None:
            for name, value in values.items():
                self.tb_logger.add_scalar(f"rnd_reward/{name.removeprefix('rnd_')}", value, step)

    def state_dict(self) -> State:
        """Return the state for an exact resume."""
        return {
            "networks": dict(self.networks.state_dict()),
            "convolve": self.networks.convolve,
            "seen": self.seen.state_dict(),
            "noise": self.noise.bit_generator.state,
            "executor": self.executor.state_dict(),
            "progress": [self.trainings, self.estimates, self.weight, dict(self.metrics)],
        }

    def load_state_dict(self, state: State) -> None:
        """Restore the result of `state_dict`."""
        if (size := state["seen"]["ring"]["size"]) != self.seen.size:
            raise CheckpointError(f"The saved RND model has reward_model.buffer_size={size}. Set that to resume.")
        if (convolve := state.get("convolve", True)) != self.networks.convolve:  # The weights decide the layers.
            with isolated_randomness():
                self.networks = _Networks(self.settings, self._layout, self.networks.device, convolve)
            self.executor.forget()
        load_module(self.networks, state["networks"], "RND model")
        self.seen.load_state_dict(state["seen"])
        self.noise.bit_generator.state = state["noise"]
        self.executor = restore_executor(state["executor"], self.executor)
        self.trainings, self.estimates, weight, metrics = state["progress"]
        self.metrics = dict(metrics)
        if isinstance(self.settings.intrinsic_reward_weight, Schedule):  # A constant may be overridden on resuming.
            self.weight = weight


def _row_size(leaf: np.ndarray) -> int:
    return math.prod(leaf.shape[1:])

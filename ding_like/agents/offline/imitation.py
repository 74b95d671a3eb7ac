"""The agents that need no rewards."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from torch import Tensor

from ding_like.agents.offline.arguments import count, fraction
from ding_like.agents.offline.policy_agent import ACTOR, PolicyAgent, Role
from ding_like.agents.offline.replay import ReplayBuffer
from ding_like.policy.offline.bc import BCPolicy, DiscreteBCPolicy
from ding_like.policy.offline.dmil import DMILPolicy
from ding_like.policy.replay import ReplayPolicy
from ding_like.utils.errors import CheckpointError, ConfigError

_ROWS_AT_ONCE = 8192


class BCAgent(PolicyAgent):
    """Behaviour cloning. Its only role is `p`.

    Args:
        test_data_ratio: The share of rows to hold out.
        test_freq: Updates between reports on the held-out rows. A report has `test_nll`, and `test_mse` or, for
            discrete actions, `test_error_rate`.
    """

    _name = "bc"
    _algorithm: type[ReplayPolicy] = BCPolicy
    _roles = {"p": ACTOR._replace(suffix="")}  # noqa: RUF012
    _keys = {}  # noqa: RUF012

    def __init__(self, test_data_ratio: float = 0.0, test_freq: int | None = None, **kwargs: object) -> None:
        self._test_data_ratio = fraction("test_data_ratio", test_data_ratio)
        self._test_freq = None if test_freq is None else count("test_freq", test_freq)
        if test_freq is not None and not test_data_ratio:
            raise ConfigError("test_freq needs held-out rows. Set test_data_ratio, or leave test_freq out.")
        self._held_out, self._trained_on = np.zeros(0, np.int64), np.zeros(0, np.int64)
        super().__init__({}, **kwargs)

    def _get_modules(self) -> Any:
        if isinstance(self._action_space, spaces.Discrete):
            self._algorithm = DiscreteBCPolicy
        return super()._get_modules()

    def _rows_to_hold_out(self, size: int) -> int:
        held = round(self._test_data_ratio * size)
        if held == size or (self._test_freq and not held):
            raise ConfigError(
                f"test_data_ratio={self._test_data_ratio:g} holds out {held} of {size} rows. Neither part may be empty."
            )
        return held

    def _check_data(self) -> ReplayBuffer | None:
        data = super()._check_data()
        if data is not None and self._test_data_ratio and not len(self._held_out):
            self._rows_to_hold_out(data.size)
        return data

    def _fit_to_data(self) -> None:
        super()._fit_to_data()
        if self._fitted and self._test_data_ratio and not len(self._held_out):
            size = self._data().size
            self._held_out = self._rng.permutation(size)[size - self._rows_to_hold_out(size) :]

    def _get_train_batches(self, steps: int) -> dict[str, Tensor]:
        if not self._fitted:
            self._fit_to_data()
        if not len(self._held_out):
            return super()._get_train_batches(steps)
        data = self._data()
        if len(self._trained_on) + len(self._held_out) != data.size:  # Rows that come later are trained on.
            self._trained_on = np.setdiff1d(np.arange(data.size), self._held_out)
        batch = data.get_batch_indices(self._rng.choice(self._trained_on, steps * self._batch_size))
        return {key: column.to(self._device) for key, column in batch.items()}

    def _batchable_steps(self) -> float:
        return min(super()._batchable_steps(), -self._global_step % self._test_freq if self._test_freq else math.inf)

    def _optimize_step(self, batch: dict[str, Tensor]) -> dict[str, Any]:
        metrics = super()._optimize_step(batch)
        if self._test_freq and self._global_step % self._test_freq == 0:
            for start in range(0, len(self._held_out), _ROWS_AT_ONCE):
                rows = self._on_policy_scale(self._data().get_batch_indices(self._held_out[start:][:_ROWS_AT_ONCE]))
                for name, mean in self._policy.run_eagerly("errors", rows.arrays["obs"], rows.arrays["action"]).items():
                    metrics[f"test_{name}"] = metrics.get(f"test_{name}", 0.0) + mean * len(rows) / len(self._held_out)
        return metrics

    def _own_state(self) -> dict[str, Any]:
        return {"held_out": self._held_out}

    def _check_own_state(self, state: Mapping[str, Any]) -> None:
        if self._train_data is not None and (state["held_out"] >= self._train_data.size).any():
            raise CheckpointError("The agent held out rows that train_data lacks. Give the data that it trained on.")

    def _load_own_state(self, state: Mapping[str, Any]) -> None:
        self._held_out, self._trained_on = state["held_out"], np.zeros(0, np.int64)


class DMILAgent(PolicyAgent):
    """DMIL (Zhang et al., 2022): imitates a few demonstrations with the help of a learned dynamics model.

    The roles are `p`, the dynamics `f` (learning rate 1e-4) and the discriminator `d` (`[512, 512]`, 1e-4).

    Args:
        alpha1: The weight of the demonstrations in the actor's loss.
        alpha2: The weight of the demonstrations in the dynamics' loss.
        train_f_steps: The first updates, in which only the dynamics learn. After them, the agent fills `empty_dataset`
            to capacity.
        rollout_freq: Updates between additions of generated rows.
        rollout_size: Rows in each addition. The default is a tenth of the data.
    """

    _name, _algorithm = "dmil", DMILPolicy
    _policy: DMILPolicy
    _roles = {"p": ACTOR} | {
        "f": Role("_dynamics", "dynamics_hidden_size_list", rate=1e-4),
        "d": Role("_discriminator", "discriminator_hidden_size_list", rate=1e-4, widths=(512, 512)),
    }
    _keys = {name: f"learn.{name}" for name in ("alpha1", "alpha2", "train_f_steps")} | {
        name: name for name in ("rollout_freq", "rollout_size")
    }

    def __init__(
        self,
        alpha1: float = 10,
        alpha2: float = 10,
        train_f_steps: int = 1000,
        rollout_freq: int = 1000,
        rollout_size: int | None = None,
        **kwargs: object,
    ) -> None:
        super().__init__(locals(), **kwargs)

    def generate_rollout(self, batch: Mapping[str, Any]) -> None:
        """Add to `empty_dataset` the step that the model and the actor expect after each row of `batch`."""
        logged, in_env_units = self._on_policy_scale(batch).arrays, self._policy.actions.scale
        rows = self._policy.run_eagerly("imagine", logged["obs"], logged["action"])
        self._buffer().add_transitions(
            rows["obs"], in_env_units(rows["action"]), rows["next_obs"], in_env_units(rows["next_action"])
        )

    def _buffer(self) -> ReplayBuffer:
        if self._empty_dataset is None:
            self._empty_dataset = ReplayBuffer(self._s_dim, self._a_dim, self._data().size)
        return self._empty_dataset

    def _generated(self) -> ReplayBuffer | None:
        if self._policy.pretraining:
            return None
        data, buffer = self._data(), self._buffer()
        due = self._policy.rows_to_generate(data.size, buffer.size, buffer.capacity)
        for start in range(0, due, _ROWS_AT_ONCE):
            self.generate_rollout(data._draw(min(_ROWS_AT_ONCE, due - start), self._rng))
        return buffer

"""Fitting a model of the env to logged transitions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ding_like.config.schema import Schedule
from ding_like.envs.learned import disagreement
from ding_like.model.dynamics import GaussianDynamics
from ding_like.ope.learner import Learner
from ding_like.policy.optim import Adam
from ding_like.utils.errors import ConfigError
from ding_like.utils.tree import to_arrays

_COLUMNS = ("obs", "action", "next_obs", "reward")
_ROWS_AT_ONCE = 8192


class DynamicsLearner(Learner):
    """Fits a `GaussianDynamics` in place.

    Data maps names to arrays or tensors: `obs` and `next_obs`, [N, S]; `action`, [N, A]; and `reward`, [N].
    Where the optional `has_next_obs`, [N], is false, only the reward is learned.
    """

    model: GaussianDynamics

    def __init__(
        self, model: GaussianDynamics, learning_rate: float | Schedule = 1e-3, weight_decay: float = 0.0
    ) -> None:
        super().__init__()
        self.model = model
        self.optimizer = Adam(model.parameters(), learning_rate, weight_decay=weight_decay)
        self.to(self.device)

    def update(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """The rows [K * B, ...] are the members' own batches, one after another."""
        loss = self.model.loss(*(batch[key] for key in (*_COLUMNS, "has_next_obs") if key in batch))
        self.optimizer.step(loss)
        return {"total_loss": loss}

    def fit(
        self, data: Mapping[str, Any], updates: int, batch_size: int = 256, holdout: float = 0.1, seed: int = 0
    ) -> dict[str, float]:
        """Learn from all but a random share `holdout` of the rows, and return `errors` on that share, if any.

        Each member draws `batch_size` rows for an update. A model that has statistics keeps them, as its weights
        depend on them. A second call with the same data and seed holds out the same rows, and draws new batches.
        """
        if not 0 <= holdout < 1:
            raise ConfigError(f"holdout should be at least 0 and below 1, but is {holdout!r}.")
        columns = {key: to_arrays(data[key]).astype(np.float32, copy=False) for key in _COLUMNS}
        if "has_next_obs" in data and not (known := to_arrays(data["has_next_obs"]).astype(bool)).all():
            columns["has_next_obs"] = known
        count = len(columns["reward"])
        held_count = min(max(round(holdout * count), holdout > 0), count - 1)
        held, trained = np.split(np.random.default_rng(seed).permutation(count), [int(held_count)])
        if not self.model.input_moments.count:
            for start in range(0, len(trained), _ROWS_AT_ONCE):
                rows = self._tensors(columns, trained[start : start + _ROWS_AT_ONCE])
                self.model.observe(*(rows[key] for key in _COLUMNS))
        rng = np.random.default_rng([seed, 1 + self.update_count])
        size = len(self.model.members) * batch_size
        with self.fewer_threads(batch_size):
            self.run_updates(columns, updates, lambda steps: trained[rng.integers(len(trained), size=(steps, size))])
        return self.errors(self._tensors(columns, held[: 4 * _ROWS_AT_ONCE])) if len(held) else {}

    def _tensors(self, columns: Mapping[str, np.ndarray], rows: np.ndarray) -> dict[str, Tensor]:
        return {key: torch.as_tensor(column[rows], device=self.device) for key, column in columns.items()}

    @torch.no_grad()
    def errors(self, batch: Mapping[str, Tensor]) -> dict[str, float]:
        """Return the members' root mean squared errors on some rows, and their mean `disagreement`.

        `obs_error` and `reward_error` are in the data's units. `model_error` measures each number in its own
        standard deviation, so that a model which has learned nothing scores about 1.
        """
        model, means = self.model, self.model(batch["obs"], batch["action"])[0]
        outcome = torch.cat([batch["next_obs"], batch["reward"].unsqueeze(1)], 1)[:, : means.shape[2]]
        known = model.known(batch.get("has_next_obs", torch.ones_like(batch["reward"], dtype=torch.bool)))
        squares = ((means - outcome).square().mean(0) * known).sum(0) / known.sum(0).clamp(min=1)
        errors = {
            "model_error": (squares / model.output_moments.std().square()).mean().sqrt(),
            "obs_error": squares[: model.obs_size].mean().sqrt(),
            **({"reward_error": squares[-1].sqrt()} if model.with_reward else {}),
            "disagreement": disagreement(means).mean(),
        }
        return {name: float(value) for name, value in errors.items()}

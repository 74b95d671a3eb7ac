"""The front for a training loop of the user's own."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any, Generic

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from ding_like.llm.contracts import ActionT, Algorithm, Batch, Environment, StateT, Step, require_number
from ding_like.utils.streams import derive_seed
from ding_like.utils.wandb_log import WandbLog


class Harness(Generic[StateT, ActionT, Step, Batch]):
    """Samples episodes and computes losses for your own training loop. You call `backward` and the optimiser.

    Args:
        environment: Generates the episodes.
        algorithm: Computes the loss.
        num_episodes_per_experience: The number of episodes in each call of `experience`.
        use_wandb: Also log to Weights & Biases. This needs the `wandb` extra, and either an API key or
            `mode="offline"`. Without those, the harness warns once. Call `harness.wandb.finish()` to end the W&B run.
        wandb_kwargs: Arguments for `wandb.init`.
        dataloader_kwargs: Arguments for torch's `DataLoader`. The batch size is 1 unless you set it here.
    """

    def __init__(
        self,
        environment: Environment[StateT, ActionT],
        algorithm: Algorithm[StateT, ActionT, Step, Batch],
        num_episodes_per_experience: int = 32,
        use_wandb: bool = False,
        wandb_kwargs: Mapping[str, Any] | None = None,
        dataloader_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        self.environment, self.algorithm, self.use_wandb = environment, algorithm, use_wandb
        self.num_episodes_per_experience = require_number(
            self, "num_episodes_per_experience", num_episodes_per_experience, 1
        )
        self.wandb_kwargs, self.dataloader_kwargs = dict(wandb_kwargs or {}), dict(dataloader_kwargs or {})
        self.wandb = WandbLog(self.wandb_kwargs) if use_wandb else None

    def experience(self, seed: int | None = None) -> Iterator[Batch]:
        """Generate all episodes now, and return one pass over their batches. The same seed gives the same batches."""
        graphs = self.environment.rollouts(episode_seeds(seed, self.num_episodes_per_experience))
        if not (steps := self.algorithm.flatten_all(graphs)):
            return iter(())
        options: dict[str, Any] = {"collate_fn": self.algorithm.collate_fn}
        if seed is not None:
            options["generator"] = torch.Generator().manual_seed(derive_seed(seed, "learner", "order"))
        return iter(DataLoader(steps, **options | self.dataloader_kwargs))  # type: ignore[arg-type]

    def step(self, batch: Batch) -> tuple[Tensor, dict[str, Any]]:
        """Return the batch's loss, and a dict of values to log."""
        return self.algorithm.step(batch)

    def log_current_step(self, current_logs: Mapping[str, Any]) -> None:
        """Log the values at the INFO level, and to Weights & Biases if `use_wandb` is set."""
        # As a repr, in which a generated text's control characters are spelt out.
        logging.getLogger("ding_like").info("Current logs: %r", dict(current_logs))
        if self.wandb is not None:
            self.wandb.log(current_logs)


def episode_seeds(seed: int | None, count: int, first: int = 0) -> list[int | None]:
    """They have 32 bits, which every generator takes."""
    episodes = range(first, first + count)
    return [None if seed is None else derive_seed(seed, "collector", "episode", each) % 2**32 for each in episodes]

"""The data that an algorithm learns from. This module needs no torch, so that checking a config can use it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

Source = Literal["rollout", "replay", "dataset", "simulator", "model"]


@dataclass(frozen=True)
class DataSpec:
    """What a policy declares as `data_spec`. Recipes choose their stages from it, and collectors their columns."""

    sources: tuple[Source, ...] = ("replay",)
    """Where batches come from: the latest `rollout`, a `replay` buffer or a `dataset`. A dataset may be joined by rows
    from a `simulator` or from the policy's own `model` of the env."""
    columns: tuple[str, ...] = ("obs", "action", "reward", "next_obs")
    """The columns that it learns from."""
    recorded: tuple[str, ...] = ("action",)
    """The outputs of `act` that a collector stores as columns."""

    @cached_property
    def on_policy(self) -> bool:
        """Whether each rollout is learned from and then dropped."""
        return "rollout" in self.sources

    @cached_property
    def offline(self) -> bool:
        """Whether it learns from a dataset, and not from the env that evaluates it."""
        return "dataset" in self.sources and {"rollout", "replay"}.isdisjoint(self.sources)

"""The agent's replay buffer, with stratified sampling by priority."""

from typing import Any

import numpy as np
import torch

from ding_like.agents.arrays import new_seed
from ding_like.agents.rainbow.config import AgentConfig
from ding_like.data.buffer.columns import take
from ding_like.data.buffer.device import DeviceMirror
from ding_like.data.buffer.ring import Ring
from ding_like.data.buffer.sampling import uniform_slots
from ding_like.data.buffer.sum_tree import SumTree

FLOOR = 1e-6


class Replay:
    def __init__(self, config: AgentConfig) -> None:
        self.ring, self._alpha = Ring(config.replay_capacity), config.alpha
        self.tree = SumTree(config.replay_capacity) if config.use_prioritized_experience_replay else None
        device = torch.device(config.replay_device)
        self._mirror = None if device.type == "cpu" else DeviceMirror(device)
        self._rng = np.random.default_rng(new_seed())
        self.new_priority = 1.0
        """What a row gets that comes without one: a slow average of the updates' largest."""

    def add(self, rows: dict[str, Any], priorities: np.ndarray) -> None:
        """Store rows. A priority of NaN stands for `new_priority`."""
        spans = self.ring.append(rows, len(priorities))
        if self.tree is not None:
            slots = np.concatenate([np.arange(span.start, span.stop) for span in spans])
            kept = priorities[len(priorities) - len(slots) :]
            self._set(slots, np.where(np.isnan(kept), self.new_priority, np.maximum(np.abs(kept), FLOOR)))

    def draw(self, size: int, beta: float) -> tuple[np.ndarray, dict[str, Any]]:
        """Return slots and their rows. Prioritised rows have a `weight`, of which the largest is 1."""
        columns = self.ring.columns if self._mirror is None else self._mirror.columns_of(self.ring)
        if self.tree is None:
            slots = uniform_slots(self.ring, size, self._rng)
            return slots, take(columns, slots)
        slots = self.tree.locate((np.arange(size) + self._rng.random(size)) / size)
        masses = self.tree.masses[slots]
        return slots, take(columns, slots) | {"weight": (masses.min() / masses) ** np.float32(beta)}

    def update(self, slots: np.ndarray, errors: np.ndarray) -> None:
        priorities = errors.astype(np.float64) + FLOOR
        self.new_priority += 0.05 * (float(priorities.max()) - self.new_priority)
        self._set(slots, priorities)

    def _set(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        if self.tree is not None:
            self.tree.set(slots, (priorities**self._alpha).clip(1e-30, 1e30).astype(np.float32))

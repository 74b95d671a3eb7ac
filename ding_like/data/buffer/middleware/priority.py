"""Prioritised replay (Schaul et al., 2016), in its proportional form."""

import math
from collections.abc import Sized

import numpy as np
from numpy.typing import ArrayLike

from ding_like.data.buffer.sum_tree import SumTree
from ding_like.utils.errors import ConfigError
from ding_like.utils.state import State
from ding_like.utils.tree import to_arrays

# A floor keeps a row with no TD error reachable. Unlike an added epsilon, it leaves all other priorities exact.
_MIN_PRIORITY = 1e-6
_MAX_MASS = 1e30  # Masses are float32.


class PriorityExperienceReplay:
    """Makes a buffer sample each row in proportion to `abs(priority) ** alpha`. Pass it to `buffer.use`.

    New rows get the highest priority so far, which starts at 1. Priorities below 1e-6 are raised to 1e-6, so a row with
    no TD error can still be sampled.

    With `policy.priority` set, the learner does this for you. If you prioritise the buffer yourself, do so before you
    build the learner. Sampling then follows the TD errors whatever the config says. But the loss uses the importance
    weights only if both `policy.priority` and `policy.priority_IS_weight` are set, and you get a warning if it ignores
    them.

    Args:
        buffer: The buffer that will use this.
        IS_weight: If false, every importance weight is 1.
        priority_power_factor: Alpha.
        IS_weight_power_factor: Beta at the first draw. A row's weight is `(the lowest probability in the buffer / its
            probability) ** beta`.
        IS_weight_anneal_train_iter: The number of draws over which beta rises to 1. With 0, it stays fixed.
    """

    def __init__(
        self,
        buffer: Sized,
        IS_weight: bool = True,
        priority_power_factor: float = 0.6,
        IS_weight_power_factor: float = 0.4,
        IS_weight_anneal_train_iter: int = 100_000,
    ) -> None:
        if not 0 <= priority_power_factor < math.inf:
            raise ConfigError(f"priority_power_factor (alpha) must be 0 or more, not {priority_power_factor}.")
        if not 0 <= IS_weight_power_factor <= 1:
            raise ConfigError(f"IS_weight_power_factor (beta) must be from 0 to 1, not {IS_weight_power_factor}.")
        if not IS_weight_anneal_train_iter >= 0:
            raise ConfigError(f"IS_weight_anneal_train_iter must be 0 or more, not {IS_weight_anneal_train_iter}.")
        # Not the buffer itself: a cycle would keep its gigabytes alive until a garbage collection.
        self.buffer_id = id(buffer)
        self.IS_weight, self.alpha = IS_weight, float(priority_power_factor)
        self.first_beta, self.anneal_draws = float(IS_weight_power_factor), IS_weight_anneal_train_iter
        self._ceiling = _MAX_MASS ** (1 / max(self.alpha, 1))
        self._floor = max(_MIN_PRIORITY, 1 / self._ceiling)
        self.tree, self.highest, self.draws = SumTree(1), 1.0, 0

    @property
    def beta(self) -> float:
        """The current exponent of the importance weights."""
        progress = min(self.draws / self.anneal_draws, 1.0) if self.anneal_draws else 0.0
        return self.first_beta + (1 - self.first_beta) * progress

    def reset(self, size: int) -> None:
        self.tree, self.highest = SumTree(size), 1.0

    def add(self, span: slice) -> None:
        self.tree.fill(span, self.highest**self.alpha)

    def remove(self, slots: np.ndarray) -> None:
        self.tree.set(slots, np.zeros(len(slots), np.float32))

    def checked(self, priority: ArrayLike) -> np.ndarray:
        """Return priorities as `set` takes them: flat, positive and finite."""
        values = np.abs(to_arrays(priority).ravel(), dtype=np.float64)
        if np.count_nonzero(np.isfinite(values)) < len(values):
            raise ValueError(
                "A priority is NaN or infinite, so none was stored. If these are TD errors, training has diverged: "
                "lower the learning rate."
            )
        return np.minimum(np.maximum(values, self._floor), self._ceiling)

    def set(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        if len(slots):
            self.highest = max(self.highest, priorities.item(priorities.argmax()))
            self.tree.set(slots, (priorities**self.alpha).astype(np.float32))

    def priority_of(self, slot: int) -> float:
        return float(self.tree.masses[slot]) ** (1 / self.alpha) if self.alpha else 1.0

    def draw(self, count: int, rng: np.random.Generator, among: np.ndarray | None = None) -> tuple[np.ndarray, ...]:
        """Return slots, of all rows or of those in `among`, and their weights. Each call anneals beta by a step."""
        if among is None:
            slots = self.tree.draw(count, rng)
        else:
            masses = self.tree.masses[among].astype(np.float64)
            slots = rng.choice(among, count, p=masses / masses.sum())
        weights = self.weights(slots)
        self.draws += 1
        return slots, weights

    def weights(self, slots: np.ndarray) -> np.ndarray:
        if not self.IS_weight:
            return np.ones(len(slots), np.float32)
        return (self.tree.lowest() / self.tree.masses.take(slots)) ** self.beta

    def state(self, filled: int) -> State:
        return {"masses": self.tree.masses[:filled], "alpha": self.alpha, "highest": self.highest, "draws": self.draws}

    def restore(self, state: State, size: int) -> None:
        """Take over a `state`, converting its masses if they were made with another alpha."""
        masses, alpha, highest, draws = state["masses"], state["alpha"], float(state["highest"]), int(state["draws"])
        if not (np.isfinite(masses) & (masses >= 0)).all():
            raise ValueError("a priority is negative or not finite")
        if alpha != self.alpha:
            priorities = self.checked(masses.astype(np.float64) ** (1 / alpha if alpha else 0))
            masses = np.where(masses > 0, priorities**self.alpha, 0).astype(np.float32)
        tree = SumTree(size)
        if len(masses):
            tree.fill(slice(0, len(masses)), masses)
        self.tree, self.highest, self.draws = tree, min(highest, self._ceiling), draws

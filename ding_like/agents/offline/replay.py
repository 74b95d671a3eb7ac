"""The offline agents' replay buffer."""

import logging
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from ding_like.agents.arrays import Device, Values, as_array, floats, new_seed
from ding_like.agents.offline.arguments import Spaces, as_device, count
from ding_like.data.buffer.ring import Ring
from ding_like.data.datasets import Dataset
from ding_like.data.datasets.dataset import DROPPED_REWARDS
from ding_like.data.datasets.rounding import Rounding, may_round
from ding_like.utils.errors import DataError

_ARGUMENTS = {"s1": "state", "a1": "action", "s2": "next_state", "a2": "next_action"}
_ARGUMENTS |= {"reward": "reward", "done": "done", "cost": "cost"}
_ROWS_AT_ONCE = 65_536


class ReplayBuffer:
    """A ring buffer of transitions for the offline agents. It allocates memory only as rows arrive.

    Actions are in the env's units, and a discrete action is one column. `done` means terminated, so do not set it at a
    time limit. Rows are kept in CPU memory, and batches are returned on `device`.

    A batch is a dict of float32 tensors. `s1`, `a1`, `s2` and `a2` are the state, the action, the next state and the
    next action. `reward`, `cost`, `done` and `dsc`, which is `1 - done`, have the shape [B].

    Training raises an error if states are so large that float32 erases their changes, as with a Unix time.
    """

    def __init__(self, state_dim: int, action_dim: int, max_size: int = 2_000_000, device: Device = "cpu") -> None:
        self.state_dim, self.action_dim = count("state_dim", state_dim), count("action_dim", action_dim)
        self._ring, self._device = Ring(count("max_size", max_size)), as_device(device)
        self._rng = np.random.default_rng(new_seed())
        self._spaces: Spaces | None = None
        self._has_rewards = self._has_next_actions = True
        self._drops_rewards = self._is_one_log = False
        self._rounding = Rounding(state_dim)

    @classmethod
    def from_dataset(cls, dataset: Dataset, device: Device = "cpu") -> Self:
        """Copy a `Dataset` into memory, with its spaces.

        Batches then have two more entries. `has_a2` is 0 on an episode's last row, where `a2` repeats the action.
        `has_s2` is 0 where the data lacks a terminal observation.
        """
        known = Spaces.of(dataset)
        dataset.require_env_units()
        buffer, columns = cls(*known.dims, len(dataset), device), dataset.columns
        for start in range(0, len(dataset), _ROWS_AT_ONCE):
            rows = np.arange(start, min(start + _ROWS_AT_ONCE, len(dataset)))
            terminated = columns["terminated"][rows]
            goes_on = ~(terminated | columns["truncated"][rows])
            given = {"s1": columns["obs"][rows], "a1": columns["action"][rows], "s2": columns["next_obs"][rows]}
            given |= {"a2": columns["action"][rows + goes_on], "reward": columns["reward"][rows], "done": terminated}
            flags = {"has_a2": goes_on, "has_s2": ~terminated | dataset.has_terminal_obs}
            buffer._append(buffer._checked(given) | flags)
        buffer._spaces, buffer._has_rewards, buffer._has_next_actions = known, dataset.has_rewards, False
        buffer._drops_rewards, buffer._is_one_log = dataset.drops_rewards, dataset.is_one_log
        return buffer

    @property
    def size(self) -> int:
        """The number of stored rows."""
        return self._ring.filled

    @property
    def capacity(self) -> int:
        """The number of rows at which the oldest start to be overwritten."""
        return self._ring.size

    def add(
        self,
        state: Values,
        action: Values,
        next_state: Values,
        next_action: Values,
        reward: Values | None = None,
        done: Values | None = None,
        cost: Values | None = None,
    ) -> None:
        """Store one transition. Values that you leave out are 0, but agents that need rewards require `reward`."""
        given = state, action, next_state, next_action, reward, done, cost
        rows: list[Any] = [None if value is None else as_array(value).reshape(1, -1) for value in given]
        self.add_transitions(*rows)

    def add_transitions(
        self,
        state: Values,
        action: Values,
        next_state: Values,
        next_action: Values,
        reward: Values | None = None,
        done: Values | None = None,
        cost: Values | None = None,
    ) -> None:
        """Store many transitions, as `add` would. If any has a NaN or a wrong shape, none is stored."""
        given = dict(zip(_ARGUMENTS, (state, action, next_state, next_action, reward, done, cost), strict=True))
        rows = self._checked(given)
        if may_round(before := as_array(state)):
            self._rounding.see(before, as_array(next_state), np.arange(len(rows["s1"])))
        self._append(rows | dict.fromkeys(("has_a2", "has_s2"), np.ones(len(rows["s1"]), bool)))
        self._has_rewards &= reward is not None

    def sample_batch(self, batch_size: int) -> dict[str, Tensor]:
        """Draw uniformly, with replacement."""
        return self._draw(count("batch_size", batch_size), self._rng)

    def get_batch_indices(self, indices: Values) -> dict[str, Tensor]:
        """Return copies of the rows in some slots. The n-th row ever added is in slot `n % capacity`."""
        slots = as_array(indices)
        if slots.ndim != 1 or (slots.size and slots.dtype.kind not in "iu"):
            raise ValueError(f"indices must be a vector of whole numbers, not {slots.dtype} of shape {slots.shape}.")
        self._require_rows()
        if ((slots < 0) | (slots >= self.size)).any():
            raise IndexError(f"indices reach from {slots.min()} to {slots.max()}, but there are {self.size} rows.")
        return self._take(slots.astype(np.int64))

    def _checked(self, given: dict[str, Any]) -> dict[str, np.ndarray]:
        rows, length = {}, len(np.atleast_1d(floats(given["s1"])))
        shapes = {"s": (length, self.state_dim), "a": (length, self.action_dim)}
        for key, name in _ARGUMENTS.items():
            shape = shapes.get(key[0], (length,))
            if given.get(key) is None and len(shape) == 2:
                raise DataError(f"{name} is None. Only reward, done and cost may be left out.")
            column = np.zeros(shape, np.float32) if given.get(key) is None else floats(given[key])
            one_number = shape[1:] in ((), (1,)) and column.shape in ((length,), (length, 1))
            if column.shape != shape and not one_number:
                raise DataError(f"{name} must have shape {list(shape)}, but has {list(column.shape)}.")
            if not np.isfinite(column).all():
                raise DataError(f"Row {np.argwhere(~np.isfinite(column))[0][0]} of {name} holds NaN or inf.")
            rows[key] = column.reshape(shape)
        if (odd := (rows["done"] != 0) & (rows["done"] != 1)).any():
            raise DataError(f"Row {odd.argmax()} of done is {rows['done'][odd][0]:g}, but must be 0 or 1.")
        return rows

    def _append(self, rows: dict[str, np.ndarray]) -> None:
        length, step = len(rows["s1"]), min(self.capacity, _ROWS_AT_ONCE)
        for start in range(0, length, step):
            part = {key: column[start : start + step] for key, column in rows.items()}
            self._ring.append(part, min(step, length - start))

    def _require_rows(self) -> None:
        if not self.size:
            raise DataError("The ReplayBuffer is empty. Add transitions first.")

    def _draw(self, size: int, rng: np.random.Generator) -> dict[str, Tensor]:
        self._require_rows()
        return self._take(rng.integers(self.size, size=size))

    def _take(self, slots: np.ndarray) -> dict[str, Tensor]:
        columns = self._ring.columns
        rows = {key: columns[key].take(slots, 0) for key in _ARGUMENTS}
        rows["dsc"] = 1 - rows["done"]
        if not self._has_next_actions:
            rows |= {key: columns[key].take(slots).astype(np.float32) for key in ("has_a2", "has_s2")}
        return {key: torch.as_tensor(column, device=self._device) for key, column in rows.items()}

    def _columns(self) -> dict[str, np.ndarray]:
        """Return views of all rows."""
        self._require_rows()
        self._refuse_rounding()
        return {key: column[: self.size] for key, column in self._ring.columns.items()}

    def _chunks(self) -> Iterator[dict[str, Tensor]]:
        self._refuse_rounding()
        for start in range(0, self.size, _ROWS_AT_ONCE):
            yield self._take(np.arange(start, min(start + _ROWS_AT_ONCE, self.size)))

    def _refuse_rounding(self) -> None:
        for entry, _, loss in self._rounding.losses():
            raise DataError(
                f"Entry {entry} of the states {loss}, so the networks would not see its changes. Subtract a fixed base "
                "from it, here and wherever the agent acts. If those changes do not matter, add the states as float32."
            )

    def _require_dims(self, name: str, state_dim: int, action_dim: int) -> None:
        if (self.state_dim, self.action_dim) != (state_dim, action_dim):
            raise DataError(
                f"{name} has states of {self.state_dim} numbers and actions of {self.action_dim}, but "
                f"{state_dim} and {action_dim} are needed. Use the env that the data is from."
            )

    def _require_rewards(self, learner: object) -> None:
        if not self._has_rewards:
            raise DataError(f"{type(learner).__name__} learns from rewards, but the data lacks them. Add them.")
        if self._drops_rewards:
            raise DataError(DROPPED_REWARDS)

    def _find_spaces(self) -> Spaces:
        """Return the dataset's spaces, or else those that the pipeline would take from these values."""
        if self._spaces is not None:
            return self._spaces
        actions, unused = self._columns()["a1"], np.zeros((2, 1), np.float32)
        extremes = {"obs": unused, "next_obs": unused, "action": np.stack([actions.min(0), actions.max(0)])}
        box = Dataset.from_columns(extremes).action_space
        assert isinstance(box, spaces.Box)
        logging.getLogger("ding_like").warning(
            "The bounds of actions are unknown, so they are taken from the data: %s to %s.", box.low, box.high
        )
        return Spaces(spaces.Box(-np.inf, np.inf, (self.state_dim,), np.float32), box)


def as_buffer(name: str, data: object) -> ReplayBuffer:
    """Return a ReplayBuffer, a Dataset, another library's buffer of the same form, or one under `.data`, as ours."""
    candidates: list[Any] = [data, getattr(data, "data", None)]
    for candidate in candidates:
        if isinstance(candidate, ReplayBuffer):
            return candidate
        if isinstance(candidate, Dataset):
            return ReplayBuffer.from_dataset(candidate)
        if hasattr(candidate, "get_batch_indices"):
            rows = candidate.get_batch_indices(np.arange(candidate.size))
            buffer = ReplayBuffer(rows["s1"].shape[1], rows["a1"].shape[1], candidate.size)
            buffer.add_transitions(*map(rows.get, _ARGUMENTS))
            return buffer
    raise TypeError(
        f"{name} must be a ReplayBuffer, a Dataset, or an object that has one as .data, not {type(data).__name__}."
    )

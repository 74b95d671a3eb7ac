"""One step of a `BatchedEnv`, with its time limit and resets, as a pure function."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ding_like.envs.batched_env import BatchedEnv
from ding_like.envs.core.step import Array
from ding_like.envs.faults import Fault
from ding_like.spaces import MASK, ActionSpec, DiscreteSpec, ObservationLayout, array_spec
from ding_like.utils.tree import Columns, Tree, tree_map

DType = np.dtype | torch.dtype
Carry = Columns
"""All that passes from step to step: `state`, `obs`, and the current episodes' `length` and `return`, each [N, ...]."""
Outcome = Columns
"""`next_obs`, `reward`, `terminated`, `truncated`, and the episodes' `length` and `return` before any reset.
If the env's observations come in a wider integer type than their space's, also `lost`.
If the env gives an `info`, also that."""
Lost = dict[str, Any]
"""From the name of each such field to a value of each env, [N], that the space's type cannot store, or else 0."""


class BatchedStep:
    """Maps (carry, action, noise) to (carry, outcome), and changes nothing.

    Python sees only shapes and dtypes here, never values, so with the torch backend a call can be traced or captured.
    `noise` is [N, noise_size]: the columns for the transition, then those for a reset.
    """

    def __init__(self, env: BatchedEnv, device: torch.device | str = "cpu", actions: ActionSpec | None = None) -> None:
        self.env, self.device = env, torch.device(device)
        self.noise_size = env.step_noise_size + env.reset_noise_size
        self.traceable = env.backend == "torch"
        self._xp: Any = torch if self.traceable else np
        self._wide = self._xp.float32 if self.device.type == "mps" else self._xp.float64  # MPS has no float64.
        self._obs_like = tree_map(self.array, ObservationLayout(env.observation_space).empty(0))
        self._actions = layout = actions or array_spec(env.action_space, "A batched env")
        self._start = layout.start if isinstance(layout, DiscreteSpec) else None
        if self._start is None:
            self._action_dtype = self.array(np.empty(0, layout.dtype)).dtype
            self._scale = [self.array(x, self._wide) for x in (layout.radius, layout.centre, layout.low, layout.high)]

    def __call__(self, carry: Carry, action: Array, noise: Array, active: Array | None = None) -> tuple[Carry, Outcome]:
        """Take `action` on the policy's scale. Where `active` [N] is false, an env stands still."""
        env, xp, count = self.env, self._xp, noise.shape[0]
        result = env.transition(carry["state"], self._to_env(action), noise[:, : env.step_noise_size])
        if not isinstance(result, tuple | list) or len(result) not in (3, 4):
            raise Fault("returned no (state, reward, terminated) from transition(). Return those, and perhaps an info.")
        state = self._fit(result[0], carry["state"], count, "state")
        reward = self._fit(result[1], carry["return"], count, "reward")
        terminated = self._cast(self._shaped(result[2], (count,), "terminated"), xp.bool)
        length = carry["length"] + 1
        truncated = length >= env.max_episode_steps if env.max_episode_steps else xp.zeros_like(terminated)
        if active is not None:
            state, length = self._select(active, state, carry["state"]), xp.where(active, length, carry["length"])
            reward, terminated, truncated = xp.where(active, reward, 0.0), terminated & active, truncated & active
        lost: Lost = {}
        moved = {"state": state, "obs": self._observe(state, count, lost), "length": length}
        moved["return"] = carry["return"] + reward
        outcome = {
            "next_obs": moved["obs"],
            "reward": self._cast(reward, xp.float32),
            "terminated": terminated,
            "truncated": truncated,
            "length": length,
            "return": moved["return"],
        }
        if len(result) == 4 and (info := self._checked_info(result[-1], count)):
            outcome["info"] = info
        carry = self.reset(moved, terminated | truncated, noise, lost)
        return carry, outcome | {"lost": lost} if lost else outcome

    def initial(self, noise: Array, lost: Lost | None = None) -> Carry:
        """Return the carry of N new episodes, and fill in `lost`."""
        count, state = noise.shape[0], self.env.initial_state(noise[:, self.env.step_noise_size :])
        tree_map(lambda leaf: self._shaped(leaf, (count, *np.shape(leaf)[1:]), "state"), state)
        return {
            "state": state,
            "obs": self._observe(state, count, lost),
            "length": self.array(np.zeros(count, np.int32)),
            "return": self.array(np.zeros(count), self._wide),
        }

    def reset(self, carry: Carry, mask: Array, noise: Array, lost: Lost | None = None) -> Carry:
        """Return the carry with new episodes where `mask` [N] is true, and fill in `lost`."""
        fresh = self.env.initial_state(noise[:, self.env.step_noise_size :])
        state = self._select(mask, fresh, carry["state"])
        return {
            "state": state,
            "obs": self._observe(state, noise.shape[0], lost),
            "length": self._xp.where(mask, 0, carry["length"]),
            "return": self._xp.where(mask, 0.0, carry["return"]),
        }

    def array(self, values: np.ndarray, dtype: Any = None) -> Any:
        """Return a copy in the env's backend and on its device."""
        if self.traceable:
            return torch.from_numpy(np.array(values, order="C")).to(self.device, dtype)
        return np.array(values, dtype)

    def _to_env(self, action: Array) -> Any:
        layout = self._actions
        if self._start is not None:  # A choice needs no scaling.
            action = self._cast(action, self._xp.int64)
            return action + self._start if self._start else action
        radius, centre, low, high = self._scale
        scaled = (action * radius + centre).clip(low, high)
        if layout.dtype.kind != "f":
            scaled = scaled.round()
        return self._cast(scaled, self._action_dtype).reshape(action.shape[0], *layout.shape)

    def _observe(self, state: Tree, count: int, lost: Lost | None) -> Tree:
        return self._fit(self.env.observe(state), self._obs_like, count, "obs", lost)

    def _checked_info(self, info: object, count: int) -> Columns:
        if not isinstance(info, Mapping):
            raise Fault(
                f"returned no (state, reward, terminated) from transition(): a {type(info).__name__} follows them, "
                "where only an info may, as a dict of arrays. For truncation, set max_episode_steps."
            )
        return tree_map(lambda leaf: self._shaped(leaf, (count, *np.shape(leaf)[1:]), "entry of info"), dict(info))

    def _select(self, mask: Array, chosen: Any, other: Tree) -> Tree:
        if isinstance(other, dict):
            return {key: self._select(mask, chosen[key], branch) for key, branch in other.items()}
        return self._xp.where(mask.reshape(-1, *[1] * (other.ndim - 1)), chosen, other)

    def _fit(self, value: object, like: Tree, count: int, name: str, lost: Lost | None = None) -> Tree:
        """Return `value` with the keys and dtypes of `like`. A wrong shape would otherwise broadcast unnoticed."""
        if isinstance(like, dict):
            if isinstance(value, tuple):
                value = {str(position): part for position, part in enumerate(value)}
            if not isinstance(value, Mapping) or value.keys() != like.keys():
                given = f"the entries {list(value)}" if isinstance(value, Mapping) else "no entries"
                raise Fault(f"returned an invalid {name}: it has {given}, but must have {list(like)}.")
            return {key: self._fit(value[key], branch, count, f"{name}.{key}", lost) for key, branch in like.items()}
        if type(value) is tuple and name == f"obs.{MASK}":
            value = self._xp.concatenate(value, 1)
        array = self._shaped(value, (count, *like.shape[1:]), name)
        if array.dtype == like.dtype:
            return array
        if self._is_float(array) and not self._is_float(like):
            raise Fault(f"returned an invalid {name}: it is {array.dtype}, which {like.dtype} cannot store.")
        if lost is not None and not self._is_float(like):
            self._note_lost(array, like.dtype, name, lost)
        return self._cast(array, like.dtype)

    def _note_lost(self, value: Array, dtype: DType, name: str, lost: Lost) -> None:
        """A cast wraps around in silence, and only the host may look at values, so it gets those that did not fit."""
        xp, (low, high), (least, most) = self._xp, self._range(dtype), self._range(value.dtype)
        if low <= least and most <= high:
            return
        rows = self._cast(value, xp.int64).reshape(value.shape[0], -1)
        lowest, highest = xp.amin(rows, 1), xp.amax(rows, 1)
        found = xp.where(lowest < low, lowest, xp.where(highest > min(high, 2**63 - 1), highest, 0))
        lost[name] = xp.where(lost[name] != 0, lost[name], found) if name in lost else found

    def _range(self, dtype: DType) -> tuple[int, int]:
        return (0, 1) if dtype == self._xp.bool else (self._xp.iinfo(dtype).min, self._xp.iinfo(dtype).max)

    def _shaped(self, value: object, shape: tuple[int, ...], name: str) -> Any:
        if not isinstance(value, torch.Tensor if self.traceable else np.ndarray):
            raise Fault(
                f"returned an invalid {name}: it is a {type(value).__name__}, but its backend is "
                f"'{self.env.backend}'. Return an array of that backend, with one row for each env."
            )
        if value.shape != shape:
            raise Fault(f"returned an invalid {name}: it has shape {tuple(value.shape)}, but must have {shape}.")
        return value

    def _is_float(self, value: Array) -> bool:
        return value.dtype.is_floating_point if isinstance(value, torch.Tensor) else value.dtype.kind == "f"

    def _cast(self, value: Any, dtype: DType) -> Any:
        if value.dtype == dtype:
            return value
        return value.to(dtype) if self.traceable else value.astype(dtype)

"""Kinds of action: how a policy draws them, and how they reach an env."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import ArrayLike
from torch import Tensor

from ding_like.rl_utils.distributions import Categorical, Distribution, Gaussian, MultiCategorical
from ding_like.rl_utils.masks import uniform_action
from ding_like.rl_utils.shapes import require_gaussian, require_shape
from ding_like.spaces.bounds import is_float_vector, real_bounds
from ding_like.spaces.conversion import as_gymnasium_space
from ding_like.utils.errors import ConfigError, NoLegalActionError, TrainingError

ActionT = TypeVar("ActionT")
"""A batch of actions on the policy's scale: an array, or a dict of them."""
LogitT = TypeVar("LogitT")
"""What an actor outputs: a tensor, or a dict of them."""

_INDEX = np.dtype(np.int64)
# Python goes through so many numbers, or so many entries of a mask, sooner than NumPy starts its operations.
_FEW_NUMBERS, _FEW_CHOICES = 8, 256


class Scaling(NamedTuple):
    """The env gets `centre + radius * x` for the policy's x, clipped to `low` and `high`. All are float64 [entries]."""

    centre: np.ndarray
    radius: np.ndarray
    low: np.ndarray
    high: np.ndarray


class ActionSpec(ABC, Generic[ActionT, LogitT]):
    """All that the library knows about one kind of action. `action_spec(space)` gives the one for a space.

    Actions have two forms. On the *policy's scale* a batch is a tree of arrays [B, ...]: policies emit it and buffers
    store it. In the *env's units* a batch is one array [B, *shape] of `dtype`. A `Scaling` links the two, for each of
    an action's `entries` numbers.
    """

    kind: ClassVar[str]
    """The name under which an algorithm lists it in `action_kinds`."""
    head: ClassVar[str]
    """The value of `policy.model.action_space` that gives a model the output for `distribution`."""
    counts: tuple[int, ...] = ()
    """The number of choices in each entry, which is how an action mask is laid out. Empty if no mask applies."""
    bounded = True

    def __init__(self, space: Space, shape: tuple[int, ...], dtype: np.dtype, size: int, scaling: Scaling) -> None:
        """`size` is the number of an actor's outputs: of all choices, or of a Box's entries."""
        self.space, self.shape, self.dtype, self.size = space, shape, dtype, size
        self.entries = math.prod(shape)
        self.centre, self.radius, self.low, self.high = scaling
        # NumPy is quickest on operands of one dtype and shape, which these are for a single env.
        self._as_rows = [x[None] for x in scaling]

    # Between the policy and the env.

    @abstractmethod
    def checked(self, actions: ActionT) -> ActionT:
        """Return a batch of actions as arrays, or raise if they are not on the policy's scale."""

    def conform(self, actions: ActionT) -> ActionT:
        """Like `checked`, for stored actions whose dtype and shape may differ from the policy's."""
        return self.checked(actions)

    @abstractmethod
    def scale(self, actions: ActionT) -> np.ndarray:
        """Check a batch on the policy's scale, and return it in the env's units, as a new array."""

    @abstractmethod
    def from_env(self, actions: np.ndarray) -> ActionT:
        """Undo `scale`. Nothing is clipped or checked."""

    def zeros(self, rows: int) -> ActionT:
        """Return a batch on the policy's scale, for its shape and dtype."""
        return self.from_env(np.tile(self.centre, (rows, 1)))

    def unstack(self, actions: np.ndarray) -> list[Any]:
        """Split a batch in the env's units into what each env's `step` takes."""
        return [actions[index, ...] for index in range(len(actions))]

    def pack(self, action: object) -> Any:
        """Undo `unstack` for one action. Only a space with parts, such as a Dict, has anything to undo."""
        return action

    def to_env(self, actions: ActionT) -> list[Any]:
        """Check a batch on the policy's scale, and return what each env's `step` takes."""
        return self.unstack(self.scale(actions))

    def contains(self, actions: np.ndarray) -> np.ndarray:
        """Return which rows of a batch in the env's units are in the space, [B]."""
        rows = actions.reshape(len(actions), self.entries).astype(np.float64)
        slack = 1e-6 * (1 + np.abs(rows))  # Bounds are rounded to the space's dtype.
        return (np.isfinite(rows) & (rows >= self.low - slack) & (rows <= self.high + slack)).all(1)

    def is_legal(self, actions: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Return which rows of a batch in the env's units are allowed by `mask` [B, size], [B]."""
        choices = (actions.reshape(len(actions), self.entries) - self.low).astype(np.int64)
        return np.logical_and.reduce(np.take_along_axis(mask, choices + np.cumsum((0, *self.counts[:-1])), 1), 1)

    # Choosing.

    @abstractmethod
    def sample(self, rng: np.random.Generator, rows: int, mask: np.ndarray | None = None) -> ActionT:
        """Return uniform actions on the policy's scale; among the legal ones, given a `mask` [rows, size]."""

    @abstractmethod
    def noise(self, rng: np.random.Generator, rows: int) -> ActionT:
        """Return the random numbers that `distribution(...).sample` takes."""

    @abstractmethod
    def distribution(self, logit: LogitT) -> Distribution:
        """Return the distribution that an actor's output stands for."""

    def as_logit(self, output: LogitT) -> LogitT:
        """Return an actor's output in the form that `distribution` takes, where users' models may give several."""
        return output

    @abstractmethod
    def check_logit(self, logit: LogitT, rows: int) -> None:
        """Raise a ValueError that says what is wrong with the result of `as_logit` for `rows` observations."""

    @property
    def action_shape(self) -> int | list[int]:
        """The value of `policy.model.action_shape`."""
        return list(self.counts) if len(self.counts) > 1 else self.size

    def _scaled(self, rows: np.ndarray) -> np.ndarray:
        """From the policy's numbers, [B, entries], to the env's units."""
        centre, radius, low, high = self._as_rows
        scaled = np.minimum(np.maximum(rows.astype(np.float64) * radius + centre, low), high)
        if self.dtype.kind != "f":
            scaled = np.rint(scaled)
        return scaled.astype(self.dtype, order="C").reshape(len(rows), *self.shape)


class ChoiceSpec(ActionSpec[np.ndarray, Tensor]):
    """The base class for discrete actions. Each entry is one of a few choices, numbered from 0."""

    head = "discrete"

    def __init__(self, space: spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary) -> None:
        self.counts = counts = choice_counts(space)
        ones = np.ones(len(counts))
        first = ones * (0 if isinstance(space, spaces.MultiBinary) else np.ravel(space.start))
        scaling = Scaling(first, ones, first, first + counts - 1)
        super().__init__(space, space.shape or (), np.dtype(space.dtype), sum(counts), scaling)

    def conform(self, actions: np.ndarray) -> np.ndarray:
        in_env_units = actions.reshape(len(actions), self.entries) + self.low
        if not self.contains(in_env_units).all():
            raise ValueError(f"Actions must be {self._indices_in_words()}.")
        return self.from_env(in_env_units)

    def contains(self, actions: np.ndarray) -> np.ndarray:
        rows = actions.reshape(len(actions), self.entries)
        return ((rows >= self.low) & (rows <= self.high) & (rows == np.floor(rows))).all(1)

    def _indices_in_words(self) -> str:
        return f"indices from 0 and below {self.counts}" if self.shape else f"indices from 0 to {self.size - 1}"

    def noise(self, rng: np.random.Generator, rows: int) -> np.ndarray:
        return rng.random((rows, self.size), np.float32)

    def check_logit(self, logit: Tensor, rows: int) -> None:
        if logit is not None and not isinstance(logit, Tensor):
            raise ValueError(_wrong_head("one tensor", self.head))
        require_shape("logit", logit, rows, self.size)

    def best_legal(self, scores: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Return the legal actions with the highest `scores`. Both arguments are [B, size]."""
        require_a_legal_action(mask != 0, self.counts)
        parts = np.split(np.where(mask != 0, scores, -np.inf), np.cumsum(self.counts[:-1], dtype=int), 1)
        return self.from_env(np.stack([part.argmax(1) for part in parts], 1) + self.low)


class DiscreteSpec(ChoiceSpec):
    """For Discrete spaces. On the policy's scale, int64 indices `[B]`. An env gets a Python integer."""

    kind = "discrete"

    def __init__(self, space: spaces.Discrete) -> None:
        super().__init__(space)
        self.start, self._indices = int(space.start), frozenset(range(self.size))

    def checked(self, actions: ArrayLike) -> np.ndarray:
        actions = np.asarray(actions)
        if actions.ndim != 1 or actions.dtype.kind not in "iu":
            raise ValueError(f"Actions must be integers of shape [B], not {actions.dtype} {actions.shape}.")
        if not self._indices.issuperset(actions.tolist()):
            raise ValueError(f"Actions must be {self._indices_in_words()}, not {actions.tolist()}.")
        return actions

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        return actions.reshape(-1).astype(np.int64) - self.start

    def scale(self, actions: ArrayLike) -> np.ndarray:
        return (self.checked(actions).astype(np.int64) + self.start).astype(self.dtype, copy=False)

    def unstack(self, actions: np.ndarray) -> list[Any]:
        return actions.tolist()

    def to_env(self, actions: np.ndarray) -> list[Any]:
        is_usual = type(actions) is np.ndarray and actions.dtype is _INDEX and actions.ndim == 1
        if not (is_usual and self._indices.issuperset(indices := actions.tolist())):
            indices = self.checked(actions).tolist()
        return [index + self.start for index in indices] if self.start else indices

    def sample(self, rng: np.random.Generator, rows: int, mask: np.ndarray | None = None) -> np.ndarray:
        if mask is None:
            return rng.integers(self.size, size=rows, dtype=np.int64)
        require_a_legal_action(mask, self.counts)
        return uniform_action(torch.from_numpy(rng.random(rows)), self.size, torch.from_numpy(mask != 0)).numpy()

    def distribution(self, logit: Tensor) -> Categorical:
        return Categorical(logit)


class MultiDiscreteSpec(ChoiceSpec):
    """For MultiDiscrete and MultiBinary spaces. On the policy's scale, int64 indices [B, entries]."""

    kind = "multi_discrete"

    def checked(self, actions: ArrayLike) -> np.ndarray:
        actions = _as_matrix(actions, self.entries)
        if actions.dtype.kind not in "iu" or ((actions < 0) | (actions >= self.counts)).any():
            raise ValueError(f"Actions must be {self._indices_in_words()}, not {actions.tolist()}.")
        return actions

    def scale(self, actions: ArrayLike) -> np.ndarray:
        return self._scaled(self.checked(actions))

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        return (actions.reshape(len(actions), self.entries) - self.low).astype(np.int64)

    def sample(self, rng: np.random.Generator, rows: int, mask: np.ndarray | None = None) -> np.ndarray:
        if mask is None:
            return rng.integers(self.counts, size=(rows, self.entries), dtype=np.int64)
        return self.best_legal(rng.random(mask.shape), mask)

    def distribution(self, logit: Tensor) -> MultiCategorical:
        return MultiCategorical(logit, self.counts)


class BoxSpec(ActionSpec[np.ndarray, dict[str, Tensor]]):
    """For Box spaces. On the policy's scale, float32 `[B, entries]`, where -1 and 1 are the bounds.

    An entry that lacks a bound is clipped, not scaled.
    """

    kind = head = "continuous"

    def __init__(self, space: spaces.Box) -> None:
        dtype: np.dtype = np.dtype(space.dtype)
        both = np.logical_and(*real_bounds(space)).reshape(-1)
        # A missing bound becomes the dtype's own, so that the last cast cannot overflow.
        most = float(np.finfo(dtype).max) if dtype.kind == "f" else 2.0**62
        low, high = (x.astype(np.float64).reshape(-1).clip(-most, most) for x in (space.low, space.high))
        scaling = Scaling(np.where(both, low / 2 + high / 2, 0.0), np.where(both, high / 2 - low / 2, 1.0), low, high)
        super().__init__(space, space.shape, dtype, len(both), scaling)
        self.bounded = bool(both.all())
        is_short_vector = is_float_vector(space) and self.entries <= _FEW_NUMBERS
        self._as_numbers = np.concatenate(self._as_rows).T.tolist() if is_short_vector else None

    def checked(self, actions: ArrayLike) -> np.ndarray:
        actions = _as_matrix(actions, self.entries)
        if 0 in np.isfinite(actions).tobytes():
            raise TrainingError(
                "The policy chose a NaN or infinite action. Check the model, or lower the learning rate."
            )
        return actions

    def conform(self, actions: np.ndarray) -> np.ndarray:
        return actions.astype(np.float32).reshape(len(actions), self.entries)

    def scale(self, actions: ArrayLike) -> np.ndarray:
        return self._scaled(self.checked(actions))

    def from_env(self, actions: np.ndarray) -> np.ndarray:
        radius = np.where(self.radius > 0, self.radius, 1)
        return ((actions.reshape(len(actions), self.entries) - self.centre) / radius).astype(np.float32)

    def to_env(self, actions: ArrayLike) -> list[Any]:
        if not (self._as_numbers and type(actions) is np.ndarray and actions.size <= _FEW_NUMBERS):
            return self.unstack(self.scale(actions))
        # The same in Python's floats, which round alike.
        if actions.shape[1:] != (self.entries,):
            self.checked(actions)
        rows = actions.tolist()
        for row in rows:
            for place, (centre, radius, low, high) in enumerate(self._as_numbers):
                value = row[place] * radius + centre
                if not low <= value <= high:
                    if not math.isfinite(value):
                        self.checked(actions)
                    value = low if value < low else high
                row[place] = value
        return [np.array(row, self.dtype) for row in rows]

    def sample(self, rng: np.random.Generator, rows: int, mask: np.ndarray | None = None) -> np.ndarray:
        return rng.uniform(-1.0, 1.0, (rows, self.size)).astype(np.float32)

    def noise(self, rng: np.random.Generator, rows: int) -> np.ndarray:
        return rng.standard_normal((rows, self.size), np.float32)

    def distribution(self, logit: dict[str, Tensor]) -> Gaussian:
        return Gaussian(logit["mu"], logit["sigma"])

    def as_logit(self, output: Mapping[str, Tensor] | Sequence[Tensor]) -> dict[str, Tensor]:
        if output is None or isinstance(output, Tensor):
            return output  # A critic's call has none, and `check_logit` refuses a tensor.
        mu, sigma = (output["mu"], output["sigma"]) if isinstance(output, Mapping) else output
        return {"mu": mu, "sigma": sigma.expand_as(mu)}

    def check_logit(self, logit: dict[str, Tensor], rows: int) -> None:
        if not isinstance(logit, dict):
            raise ValueError(_wrong_head("mu and sigma", self.head))
        require_gaussian(logit["mu"], logit["sigma"], rows, self.size)


ACTION_SPECS: dict[type[Space], Callable[[Any], ActionSpec]] = {
    spaces.Discrete: DiscreteSpec,
    spaces.MultiDiscrete: MultiDiscreteSpec,
    spaces.MultiBinary: MultiDiscreteSpec,
    spaces.Box: BoxSpec,
}
"""The spec for each class of space. Add yours in a module under `env.import_names` and `policy.import_names`."""


def action_spec(space: Space) -> ActionSpec:
    """Return the spec of an action space."""
    space = as_gymnasium_space(space)
    for base in type(space).__mro__:
        if base in ACTION_SPECS:
            return ACTION_SPECS[base](space)
    raise ConfigError(
        f"The env has a {type(space).__name__} action space, which is not supported. "
        "Wrap the env so that it takes Discrete, Box, MultiDiscrete or MultiBinary actions, or add an ActionSpec "
        "for that space to ding_like.spaces.ACTION_SPECS."
    )


def array_spec(space: Space, feature: str) -> ActionSpec:
    """Like `action_spec`, but raise an error that names `feature` if an action is not a single array."""
    if (spec := action_spec(space)).space.shape is None:
        raise ConfigError(f"{feature} needs actions that are one array, but the action space is {space}. Wrap the env.")
    return spec


def choice_counts(space: Space) -> tuple[int, ...]:
    """Return the number of choices in each entry of an action, or nothing if the space is not made of choices."""
    if isinstance(space, spaces.MultiBinary):
        return (2,) * math.prod(space.shape)
    if isinstance(space, spaces.MultiDiscrete):
        return tuple(space.nvec.ravel().tolist())
    return (int(space.n),) if isinstance(space, spaces.Discrete) else ()


def require_a_legal_action(mask: np.ndarray, counts: tuple[int, ...]) -> None:
    """Raise an error unless the mask allows a choice for every entry of the action, in every row."""
    if len(counts) == 1 and mask.size <= _FEW_CHOICES and all(map(any, mask.tolist())):
        return
    legal = mask.any(1) if len(counts) == 1 else np.logical_or.reduceat(mask, np.cumsum((0, *counts[:-1])), 1).all(1)
    if not legal.all():
        raise NoLegalActionError(
            f"The action_mask of env {int(legal.argmin())} allows no action, but its episode has not ended. "
            "End the episode there, or add a do-nothing action."
        )


def _as_matrix(actions: ArrayLike, entries: int) -> np.ndarray:
    actions = np.asarray(actions)
    if actions.shape[1:] != (entries,):
        raise ValueError(f"Actions must have shape [B, {entries}], not {actions.shape}.")
    return actions


def _wrong_head(form: str, head: str) -> str:
    return f"logit must be {form} for {head} actions; policy.model.action_space must name the env's kind"

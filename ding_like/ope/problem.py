"""What every estimator starts from: the policy to evaluate and the data, checked against each other."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from ding_like.data.datasets import Dataset, as_dataset
from ding_like.data.datasets.in_memory import InMemory
from ding_like.data.feed import Feed
from ding_like.policy.base import Policy
from ding_like.policy.loaded import LoadedPolicy
from ding_like.policy.offline.mopp import MOPPPolicy
from ding_like.policy.views import View
from ding_like.spaces import MASK, DiscreteSpec, ObservationLayout, action_spec, has_mask, true_bounds
from ding_like.utils.copying import copy_model
from ding_like.utils.errors import ConfigError, DataError
from ding_like.utils.streams import isolated_randomness
from ding_like.utils.tree import ArrayTree, to_arrays, tree_leaves, tree_map

_ROWS_AT_ONCE, _PLANS_AT_ONCE, _NUMBERS_AT_ONCE = 4096, 8, 2**22
_ENOUGH_STARTS = 30
_LONGEST_TIME_LIMIT = 1000  # Of the usual tasks.

TargetPolicy = Policy | View | LoadedPolicy | Callable[..., object]


def refuse_recurrent(policy: Policy) -> None:
    # A planner's state is only its last plan, without which it can act too.
    if policy.state_size and not isinstance(policy, MOPPPolicy):
        raise ConfigError(
            f"{type(policy).__name__} is recurrent: its action depends on the episode so far, but estimates from data "
            "ask it about single steps. Evaluate it in an env."
        )


def require_rewards(dataset: Dataset) -> None:
    if not dataset.has_rewards:
        raise DataError(
            "A policy's value is estimated from rewards, but the data has none. Name their column with "
            "data.columns.reward."
        )
    dataset.require_kept_rewards()


class OPEProblem:
    """The target policy and the logged data. Observations are raw and actions on the policy's scale, as in `feed`."""

    def __init__(self, policy: TargetPolicy, dataset: Dataset | InMemory) -> None:
        if isinstance(policy, LoadedPolicy) and policy.wrappers:
            raise ConfigError(
                "The policy applies its run's wrappers, which cannot replay logged rows. Load it with faces='wrapped', "
                "and give data that was recorded with the same wrappers, as `ding-like collect` does."
            )
        self.dataset = data = as_dataset(dataset)
        self.policy = (
            policy if isinstance(policy, Policy) else policy.policy if isinstance(policy, View | LoadedPolicy) else None
        )
        spaces = data.observation_space, data.action_space
        if self.policy is None or not self.policy.bound:
            data.require_env_units()
        if self.policy is not None:
            refuse_recurrent(self.policy)
            if not self.policy.bound:
                with isolated_randomness():
                    self.policy = copy_model(self.policy)
                    self.policy.bind(*spaces)
            spaces = self.policy.observations.space, self.policy.actions.space
        elif not callable(policy):
            raise ConfigError(
                f"A {type(policy).__name__} is not a policy. Pass what load_policy returns, or a function from a "
                "batch of observations to actions."
            )
        self._function: Any = policy
        self.plans = isinstance(self.policy, MOPPPolicy)
        """Whether each action is planned, and so costly."""
        self.feed = Feed(data, *spaces, None if self.policy is None else self.policy.origin)
        self.observations, self.actions = ObservationLayout(spaces[0]), action_spec(spaces[1])
        self.env_actions = action_spec(true_bounds(self.actions.space))
        self.discrete = isinstance(self.actions, DiscreteSpec)
        """Otherwise the actions are continuous: `Feed` refuses other kinds."""
        self._masked = has_mask(self.observations, self.actions)

    @property
    def sees_images(self) -> bool:
        return any(len(field.shape) > 1 and field.dtype == np.uint8 for field in tree_leaves(self.observations.fields))

    def sample_rows(self, most: int, rng: np.random.Generator) -> np.ndarray:
        return subsample(len(self.dataset), most, rng)

    def sample_starts(self, most: int, rng: np.random.Generator, discount: float) -> np.ndarray:
        """Return first rows of episodes, or any rows of a continuing log."""
        data = self.dataset
        if is_continuing(data.episode_lengths, data.columns["terminated"].any(), discount, data.is_one_log):
            return self.sample_rows(most, rng)
        return data.episode_starts[subsample(len(data.episode_starts), most, rng)]

    def can_act(self, obs: ArrayTree) -> np.ndarray:
        """Return for each row whether any action is legal."""
        return obs[MASK].any(1) if self._masked and isinstance(obs, dict) else np.ones(len(tree_leaves(obs)[0]), bool)

    def act(self, obs: ArrayTree) -> np.ndarray:
        """Return the deterministic actions for one or more rows, as the env would take them: clipped and rounded."""
        leaves = tree_leaves(obs)
        fitting = _NUMBERS_AT_ONCE // sum(leaf[0].size for leaf in leaves)
        size = _PLANS_AT_ONCE if self.plans else max(1, min(fitting, _ROWS_AT_ONCE))
        # Copies, as a user's function may write into its argument.
        chunks = (
            tree_map(lambda leaf, start=start: leaf[start : start + size].copy(), obs)
            for start in range(0, len(leaves[0]), size)
        )
        if self.policy is None:
            return np.concatenate([self._call_function(chunk) for chunk in chunks])
        training = self.policy.training
        try:
            action = np.concatenate([self.policy.exploit(chunk)["action"] for chunk in chunks])
        finally:
            self.policy.train(training)
        return self.env_actions.from_env(self.env_actions.scale(action))

    def _call_function(self, obs: ArrayTree) -> np.ndarray:
        spec, rows = self.actions, len(tree_leaves(obs)[0])
        given = tree_map(torch.from_numpy, obs) if isinstance(self._function, nn.Module) else obs
        with torch.no_grad():
            action = to_arrays(self._function(given))
        is_array = isinstance(action, np.ndarray) and action.dtype.kind in "biuf"
        if not is_array or action.size != rows * spec.entries or action.shape[:1] != (rows,):
            found = f"shape {action.shape}" if is_array else "no array of numbers"
            raise ConfigError(
                f"The policy returned {found} for {rows} observations. Return one action of {spec.space} for each."
            )
        action = action.reshape(rows, spec.entries)
        if not np.isfinite(action).all():
            raise ConfigError("The policy returned a NaN or infinite action. Return finite ones.")
        if not self.discrete:
            # Bounds that are only the range of the logged actions limit no other policy.
            return spec.from_env(action.clip(spec.low, spec.high) if self.dataset.declares_spaces else action)
        if not (inside := spec.contains(action)).all():
            raise ConfigError(
                f"The policy returned the action {action[~inside][0, 0]}, but the data's are in {spec.space}. Use data "
                "that has tried it."
            )
        if self._masked and isinstance(obs, dict) and not spec.is_legal(action, obs[MASK]).all():
            raise ConfigError(f"The policy returned an action that the {MASK} forbids. Choose among the legal ones.")
        return spec.from_env(action)

    def distance(self, chosen: np.ndarray, logged: np.ndarray) -> float:
        """Return the share of discrete actions that differ, or else the root mean squared difference."""
        if self.discrete:
            return float(np.mean(chosen != logged))
        return float(np.sqrt(np.mean(np.square(chosen - logged, dtype=np.float64))))


def is_continuing(lengths: np.ndarray, terminates: bool, discount: float, is_one_log: bool) -> bool:
    """Whether the data is a few stretches of a process that goes on, whose first rows are only where logging began."""
    if len(lengths) >= _ENOUGH_STARTS:
        return False
    if terminates:  # It is a true episode if its end still counts at its start.
        return is_one_log and bool(discount ** lengths.sum() < 0.01)
    return is_one_log or bool(lengths.mean() > _LONGEST_TIME_LIMIT)


def subsample(count: int, most: int, rng: np.random.Generator) -> np.ndarray:
    """Return all numbers below `count`, or a random `most` of them, ascending, which a memory map reads fastest."""
    return np.arange(count) if count <= most else np.sort(rng.choice(count, most, replace=False, shuffle=False))

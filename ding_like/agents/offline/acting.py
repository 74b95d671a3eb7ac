"""A policy as a function from observations to the env's actions."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ding_like.agents.arrays import Values, checked_rows, floats, like
from ding_like.policy.base import Policy
from ding_like.spaces import BoxSpec


class GreedyPolicy:
    """Maps one observation or rows of them to deterministic actions: arrays to arrays, and tensors to tensors.

    A policy that plans keeps a plan for each row, until `reset` or a call with another number of rows.
    """

    def __init__(self, policy: Policy, before: Callable[[], None]) -> None:
        self._policy, self._before_call = policy, before
        self._plans: np.ndarray | None = None

    def __call__(self, observations: Values) -> Any:
        self._before_call()
        policy, given = self._policy, floats(observations)
        rows = checked_rows("observations", given if given.ndim > 1 else given[None], policy.model_config["obs_shape"])
        if policy.state_size:
            if self._plans is None or len(self._plans) != len(rows):
                self._plans = np.zeros((len(rows), policy.state_size), np.float32)
            output = policy.exploit(rows, state=self._plans)
            self._plans = output["next_state"]
        else:
            output = policy.exploit(rows)
        actions = policy.actions.scale(output["action"])
        if isinstance(policy.actions, BoxSpec):
            actions = actions.astype(np.float32, copy=False)
        return like(observations, actions if given.ndim > 1 else actions[0])

    def reset(self, env_ids: Iterable[int] | None = None) -> None:
        """Begin new episodes in these rows, or in all."""
        if env_ids is None or self._plans is None:
            self._plans = None
        else:
            self._plans[list(env_ids)] = 0

"""`explore` and `exploit` for many steps in a row, with all that the steps share done once."""

import functools
import itertools
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ding_like.executor import Executor
from ding_like.policy.actors import Actor, EpsilonGreedy
from ding_like.policy.base import Policy
from ding_like.policy.memory import Act
from ding_like.spaces import MASK, require_a_legal_action
from ding_like.utils.tree import Columns, Tree, are_arrays, tree_map, unstack


def is_plain(policy: Policy, method: str) -> bool:
    """Whether a method is the base class's. `explore` then only runs `act`, and `exploit` only `greedy`."""
    return method not in vars(policy) and getattr(type(policy), method) is getattr(Policy, method)


def has_stock_noise(policy: Policy) -> bool:
    """Whether `act_inputs` is the built-in one, and so depends on nothing that happens during a rollout."""
    return is_plain(policy, "act_inputs") and type(policy.acting).inputs in (Actor.inputs, EpsilonGreedy.inputs)


def act_inputs_ahead(policy: Policy, steps: int, rows: int, **kwargs: float) -> tuple[Tree, ...]:
    """Return what `steps` calls of `act_inputs` would, stacked to [T, ...], and leave the stream where they would."""
    first: tuple[Any, ...] = policy.checked_act_inputs(rows, kwargs)
    if steps > 1 and has_stock_noise(policy) and are_arrays(first) and sum([each.ndim > 0 for each in first]) == 1:
        # It makes one draw of so many numbers a row, and a generator fills any shape in the same order.
        rest: tuple[Any, ...] = policy.act_inputs(rows * (steps - 1), **kwargs)
        return tuple(
            np.concatenate([one[None], more.reshape(-1, *one.shape)]) if one.ndim else np.full(steps, one)
            for one, more in zip(first, rest, strict=True)
        )
    # Copies, as a user's `act_inputs` may fill one array again and again.
    drawn = itertools.chain([first], (policy.act_inputs(rows, **kwargs) for _ in range(steps - 1)))
    copies = [[tree_map(np.array, each) for each in inputs] for inputs in drawn]
    return tuple(tree_map(lambda *leaves: np.array(leaves), *each) for each in zip(*copies, strict=True))


class Explorer:
    """Gives a collector `explore` for each of its rollouts, whose batches all have `rows`."""

    def __init__(self, policy: Policy, rows: int) -> None:
        self._policy, self._rows = policy, rows
        self._made_for: tuple[object, ...] = ()
        self._held: _HeldStep | None = None

    def begin(self, steps: int | None, kwargs: Mapping[str, Any]) -> Act:
        """Return `explore` for exactly `steps` calls, of which only the last one's outputs are the caller's to keep.

        Without `steps`, there is no last call, and each reads `kwargs` and draws its noise anew.
        """
        policy = self._policy
        if self._made_for != (parts := (policy.executor, policy.explore, policy.act_inputs)):
            is_ours = is_plain(policy, "explore") and has_stock_noise(policy) and not policy.acts_eagerly
            self._made_for, self._held = parts, _HeldStep(policy, policy.executor, "act") if is_ours else None
        if (held := self._held) is None:
            return lambda obs, **state: policy.explore(obs, **kwargs, **state)
        if steps is None or steps == 1:
            held.inputs = map(policy.checked_act_inputs, itertools.repeat(self._rows), itertools.repeat(kwargs))
        else:
            ahead = act_inputs_ahead(policy, steps, self._rows, **kwargs)
            held.inputs = zip(*(unstack(each) if isinstance(each, dict) else each for each in ahead), strict=True)
        held.calls_left = steps or sys.maxsize
        return held.act

    def __getstate__(self) -> dict[str, object]:
        """A copy must not drive the original's policy."""
        return vars(self) | {"_made_for": (), "_held": None}


def exploiting(policy: Policy, executor: Executor | None, kwargs: Mapping[str, Any]) -> Act:
    """Return `exploit` for batches of one size. Given an executor that compiles, it agrees with that to rounding."""
    if executor is None or kwargs or not is_plain(policy, "exploit"):
        return functools.partial(policy.exploit, **kwargs)
    return _HeldStep(policy, executor, "greedy").act


def traced_move(
    policy: Policy, executor: Executor, rows: int, kwargs: Mapping[str, Any] | None, obs: Tree, **state: np.ndarray
) -> Columns:
    """Explore once with `kwargs`, or exploit if those are None. The method must be plain."""
    held = _HeldStep(policy, executor, "greedy" if kwargs is None else "act")
    if kwargs is not None:
        held.inputs = iter([policy.checked_act_inputs(rows, kwargs)])
    return held.act(obs, **state)


class _HeldStep:
    """What a plain `explore` or `exploit` does, for batches of one size. `inputs` yields each call's `act_inputs`."""

    def __init__(self, policy: Policy, executor: Executor, method: str) -> None:
        self._run, self._explores = executor.hold(policy, method, {}, False), method == "act"
        self._counts = policy.actions.counts if policy.masked else None
        self.inputs: Iterator[tuple[Tree, ...]] = itertools.repeat(())
        self.calls_left = 0

    def act(self, obs: Tree, state: np.ndarray | None = None) -> Columns:
        if self._counts and isinstance(obs, dict):
            require_a_legal_action(obs[MASK], self._counts)
        inputs = (obs, *next(self.inputs))
        self.calls_left -= 1
        if state is None:
            return self._run(inputs, self.calls_left > 0)
        output = self._run((*inputs, state), False)
        if self._explores:
            output["prev_state"] = state
        return output

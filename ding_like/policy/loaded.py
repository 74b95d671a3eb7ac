"""The type of what `load_policy` returns, for the packages below `recipes`."""

from typing import Any, Protocol, runtime_checkable

from ding_like.policy.base import Policy


@runtime_checkable
class LoadedPolicy(Protocol):
    """A callable from one observation to the env's action."""

    policy: Policy
    wrappers: Any
    """What it applies to observations and actions in place of the run's env wrappers, or None."""

"""Reinforcement learning as a pipeline of middleware."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ding_like.entry.loading import load_policy

__all__ = ["__version__", "load_policy"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # Lazy, so that `ding-like --help` does not wait for torch.
    if name == "load_policy":
        from ding_like.entry.loading import load_policy

        return load_policy
    raise AttributeError(f"module 'ding_like' has no attribute '{name}'")

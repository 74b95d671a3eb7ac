"""Reinforcement learning as a pipeline of middleware."""

from typing import TYPE_CHECKING

from ding_like.lazy import lazy_exports

if TYPE_CHECKING:
    from ding_like.recipes.trained.loading import load_policy
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = ["__version__", "load_policy"]
__version__ = "0.1.0"

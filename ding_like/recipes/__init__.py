"""From a config to a running pipeline, and from a finished run back to its policy."""

from typing import TYPE_CHECKING

from ding_like.lazy import lazy_exports

if TYPE_CHECKING:
    from ding_like.recipes.base import Recipe, Report, UserParts, recipe_for
    from ding_like.recipes.pipeline import Entry, Pipeline, Stage
    from ding_like.recipes.training import open_run, train
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = ["Entry", "Pipeline", "Recipe", "Report", "Stage", "UserParts", "open_run", "recipe_for", "train"]

"""The pipeline of a config as a table, from the same stages that a run would get."""

from ding_like.config.tree import CompleteConfig, copy_tree
from ding_like.recipes.base import recipe_for


def describe_pipeline(cfg: CompleteConfig) -> str:
    """Return YAML comments."""
    cfg = CompleteConfig(copy_tree(cfg))
    cfg.runtime.executor, cfg.runtime.resume, cfg.policy["cuda"] = "eager", False, False
    lines = ["The pipeline, in the order of each iteration.", *recipe_for(cfg)(cfg).describe()]
    return "\n".join(f"# {line}".rstrip() for line in lines)

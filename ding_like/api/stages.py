"""What `agent.pipeline` shows."""

from ding_like.framework.declarations import VoidMiddleware, name_of
from ding_like.recipes import Pipeline


class Stages(dict[str, str]):
    """The stages in the order in which they run: each one's name, which `use` takes, and what stands there."""

    def __init__(self, pipeline: Pipeline) -> None:
        for stage in pipeline.stages:
            is_off = isinstance(stage.middleware, VoidMiddleware)
            self[stage.name] = "(off)" if is_off else name_of(stage.middleware) + " (yours)" * (stage.entry is not None)

    def __repr__(self) -> str:
        width = max(map(len, self))
        return "\n".join(f"{name:<{width}}  {what}" for name, what in self.items())

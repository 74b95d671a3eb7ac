"""Epsilon for the collector."""

from collections.abc import Iterator

from ding_like.config.schema import EpsConfig
from ding_like.config.tree import CompleteConfig
from ding_like.framework.context import OnlineRLContext
from ding_like.framework.declarations import Middleware, Role
from ding_like.framework.middleware.arguments import require_config
from ding_like.utils.errors import PipelineError


class eps_greedy_handler(Middleware):
    """Sets epsilon for the collector after it, following the schedule `policy.other.eps`.

    The value is in `ctx.collect_kwargs["eps"]` until the later middleware have run.
    """

    role = Role.COLLECTOR
    reads = ("env_step",)
    writes = ("collect_kwargs",)

    def __init__(self, cfg: CompleteConfig) -> None:
        require_config(self, cfg)
        if "eps" not in cfg.policy.get("other", {}):
            raise PipelineError(f"{cfg.policy.type} does not explore with epsilon. Remove eps_greedy_handler.")
        self.schedule, self.max_env_step = EpsConfig(**cfg.policy.other.eps), cfg.max_env_step

    def __call__(self, ctx: OnlineRLContext) -> Iterator[None]:
        ctx.collect_kwargs["eps"] = self.schedule.at(ctx.env_step, self.max_env_step)
        yield
        ctx.collect_kwargs.pop("eps", None)


class eps_greedy_masker(Middleware):
    """Turns epsilon-greedy exploration off."""

    role = Role.COLLECTOR
    writes = ("collect_kwargs",)

    def __call__(self, ctx: OnlineRLContext) -> None:
        ctx.collect_kwargs["eps"] = -1.0

"""What the router calls, on the leading learner and on its guests alike."""

import contextlib
from typing import Any

import cloudpickle
from torch import nn

from ding_like.distributed.plan import Plan
from ding_like.distributed.roles import Guesses
from ding_like.distributed.weights import Weights
from ding_like.framework.declarations import Middleware, Role
from ding_like.framework.members import with_inner_middleware
from ding_like.policy.base import Policy
from ding_like.utils.errors import PipelineError
from ding_like.utils.router import router

Used = list[tuple[Any, Any]]
"""Middleware as a task holds it, each with its lock."""


class ExchangedModules(Middleware):
    """Puts what `ModelExchanger` was given into snapshots."""

    state = ("modules",)

    def __init__(self, modules: list[nn.Module]) -> None:
        self.modules = modules

    def __call__(self, ctx: Any) -> None:
        pass


class Link:
    def __init__(self, plan: Plan, node: int) -> None:
        self.plan, self.node = plan, node
        self.models: list[nn.Module] = []
        """What `ModelExchanger` was given."""
        self.weights = Weights([], [])
        self._absent: list[Middleware] = []
        self.is_arranged = False
        self.guesses: Guesses = {}

    def adopt(self, cfg: Any) -> None:
        cfg.runtime.update(self.plan.layout.placement.model_dump())

    def confirm_role(self, role: Role) -> None:
        layout = self.plan.layout
        # DI-engine's scripts take every node after the second for a collector.
        if role not in layout.roles(self.node) and self.node not in layout.followers:
            raise PipelineError(
                f"The script gives node {self.node} the role {role}, but that is {layout.name(self.node)}. Node 0 "
                "learns, node 1 evaluates and the next ones collect. Leave out add_role: these roles are the default."
            )

    def survey(self, used: Used, own: Used) -> None:
        """Note the pipeline's policies, and the middleware that other nodes run."""
        members, kept = (with_inner_middleware(fn for fn, _ in each) for each in (used, own))
        policies = (getattr(member, "policy", None) for member in members)
        self.weights = Weights(list(dict.fromkeys(each for each in policies if isinstance(each, Policy))), self.models)
        absent = (member for member in members if not any(member is other for other in kept))
        self._absent, self.is_arranged = [member for member in absent if isinstance(member, Middleware)], True

    def savers(self) -> list[Middleware]:
        """Return what saves the exchanged modules that no policy does."""
        saved = {module for policy in self.weights.policies for module in policy.modules()}
        others = [model for model in self.models if model not in saved]
        return [ExchangedModules(others)] if others else []

    def close(self) -> bool:
        """Return whether there was a run to end."""
        absent, self._absent = self._absent, []
        with contextlib.ExitStack() as cleanup:
            for member in absent:
                cleanup.callback(member.on_close)
        return self.is_arranged

    def pack_event(self, event: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
        try:
            return cloudpickle.dumps((event, args, kwargs))
        except Exception as error:
            raise PipelineError(
                f"The event '{event}' cannot reach other processes ({error}). Emit plain data, or pass only_local=True."
            ) from error

    def hear(self, event: bytes, sender: int) -> None:
        if router.events is not None:
            router.events.receive(*cloudpickle.loads(event))

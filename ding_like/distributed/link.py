"""What the router calls, on the chief and on the workers alike."""

import contextlib
from abc import ABC, abstractmethod
from typing import NoReturn

import cloudpickle
from torch import nn

from ding_like.config.tree import CompleteConfig
from ding_like.distributed.plan import Plan
from ding_like.distributed.roles import (
    NEVER_SEEN,
    PLACES,
    InferredRoles,
    assign_roles,
    inferred_roles,
    own_role,
    refuse_steering_from,
)
from ding_like.distributed.weights import Weights
from ding_like.framework.chain import Entry
from ding_like.framework.context import Context
from ding_like.framework.declarations import Middleware, Role, name_of
from ding_like.framework.key_watch import KeyWatch
from ding_like.framework.members import held, with_hooks, with_inner_middleware
from ding_like.framework.task import Task
from ding_like.policy.base import Policy
from ding_like.utils.errors import PipelineError
from ding_like.utils.router import router


class ExchangedModules(Middleware):
    """Puts what `ModelExchanger` was given into snapshots."""

    state = ("modules",)

    def __init__(self, modules: list[nn.Module]) -> None:
        self.modules = modules

    def __call__(self, ctx: Context) -> None:
        pass


class KeyGuard:
    """Within the block, the keys that a role never sees raise. As None, they would let a middleware do nothing."""

    def __init__(self, task: Task, middleware: object, role: Role) -> None:
        self._task, self._name, self._role = task, name_of(middleware), role
        self.watch = KeyWatch(middleware, NEVER_SEEN[role], self._refuse, self._refuse)

    def __enter__(self) -> None:
        self.watch.start(self._task.ctx)

    def __exit__(self, *_: object) -> None:
        self.watch.stop()

    def _refuse(self, key: str, _value: object) -> NoReturn:
        needed = Role.COLLECTOR if key == "collect_kwargs" else Role.LEARNER
        hint = " If it changes the envs, read ctx.last_eval_value instead." * key.startswith("eval_")
        raise PipelineError(
            f"{self._name} uses ctx.{key}, which is not available in {PLACES[self._role]}. It runs there because it "
            f"has no role. Set its attribute `role`, as in fn.role = Role.{needed.name}.{hint}"
        )


class Link(ABC):
    def __init__(self, plan: Plan, node: int) -> None:
        self.plan, self.node = plan, node
        self.models: list[nn.Module] = []
        """What `ModelExchanger` was given."""
        self.weights = Weights([], [])
        self._elsewhere: list[Middleware] = []
        """The middleware that other nodes run. They were built here too, and must be closed."""
        self.is_arranged = False
        self.inferred: InferredRoles = {}

    @abstractmethod
    def enter(self, task: Task) -> None:
        """Called by `task.run()`: leave in the task only what this node runs."""

    @abstractmethod
    def emit(self, event: str, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
        """Send an event to the other nodes."""

    def adopt(self, cfg: CompleteConfig) -> None:
        cfg.runtime.update(self.plan.layout.placement.model_dump())

    def confirm_role(self, role: Role) -> None:
        layout = self.plan.layout
        # DI-engine's scripts take every node after the second for a collector.
        if role not in layout.roles(self.node) and self.node not in layout.other_learners:
            raise PipelineError(
                f"The script gives node {self.node} the role {role}, but that is {layout.name(self.node)}. Node 0 "
                "learns, node 1 evaluates and the next ones collect. Leave out add_role: these roles are the default."
            )

    def place(self, task: Task, from_code: bool) -> list[tuple[Entry, Role | None]]:
        """Return each of the task's entries with the role that runs it, and note the pipeline's policies.

        The other learners only compute gradients, so that each middleware runs once. There, the role is None.
        """
        layout, entries, pipeline = self.plan.layout, list(task.chain.entries), task.chain.middleware
        roles: list[Role | None] = [None if self.node in layout.other_learners else Role.LEARNER] * len(entries)
        if layout.collectors and self.node not in layout.other_learners:
            assigned = assign_roles(pipeline, from_code)
            refuse_steering_from(self.role, pipeline)
            roles, self.inferred = [*assigned], inferred_roles(pipeline, assigned)
            for index, ((middleware, blocks), role) in enumerate(zip(entries, assigned, strict=True)):
                if not (own_role(middleware) or from_code) and (guard := KeyGuard(task, middleware, role)).watch.keys:
                    entries[index] = Entry(middleware, (guard, *blocks))
        members = task.chain.members()
        here = with_inner_middleware(fn for fn, role in zip(pipeline, roles, strict=True) if role == self.role)
        self.weights = Weights(held(members, "policy", Policy), self.models)
        self._elsewhere = with_hooks(member for member in members if not any(member is other for other in here))
        self.is_arranged = True
        return list(zip(entries, roles, strict=True))

    @property
    def role(self) -> Role:
        return self.plan.layout.role(self.node)

    def savers(self) -> list[Middleware]:
        """Return what saves the exchanged modules that no policy does."""
        saved = {module for policy in self.weights.policies for module in policy.modules()}
        others = [model for model in self.models if model not in saved]
        return [ExchangedModules(others)] if others else []

    def close(self) -> bool:
        """Return whether there was a run to end."""
        elsewhere, self._elsewhere = self._elsewhere, []
        with contextlib.ExitStack() as cleanup:
            for member in elsewhere:
                cleanup.callback(member.on_close)
        return self.is_arranged

    def pack_event(self, event: str, args: tuple[object, ...], kwargs: dict[str, object]) -> bytes:
        try:
            return cloudpickle.dumps((event, args, kwargs))
        except Exception as error:
            raise PipelineError(
                f"The event '{event}' cannot reach other processes ({error}). Emit plain data, or pass only_local=True."
            ) from error

    def receive_event(self, event: bytes, sender: int) -> None:
        if router.events is not None:
            router.events.receive(*cloudpickle.loads(event))

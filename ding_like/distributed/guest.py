"""Any node but the leading learner: it runs its role's middleware when it is asked to."""

import math
import queue
from typing import Any

import cloudpickle

from ding_like.distributed.failure import Failure
from ding_like.distributed.learners import follow
from ding_like.distributed.link import Link, Used
from ding_like.distributed.plan import Plan
from ding_like.distributed.roles import assign_roles
from ding_like.distributed.worker import Worker
from ding_like.framework.declarations import Role


class Dismissed(BaseException):
    """Ends a guest's script at `task.run()`, so that what follows it runs once, on the learner."""


class Guest(Link):
    def __init__(self, plan: Plan, node: int, leader: Any) -> None:
        super().__init__(plan, node)
        self._leader, self._role = leader, plan.layout.role(node)
        self._requests: queue.SimpleQueue[tuple[bytes, Any]] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[bytes | Failure] = queue.SimpleQueue()
        self._last_word: bytes | Failure | None = None

    def adopt(self, cfg: Any) -> None:
        super().adopt(cfg)
        if self._role != Role.LEARNER:
            cfg.runtime.threads = max(1, math.floor(self.plan.layout.resources(self.node).cpus))

    def arrange(self, used: Used, ctx: Any) -> Used:
        # A further learner only computes gradients, so the learner's middleware runs once too.
        roles = [] if self._role == Role.LEARNER else assign_roles([fn for fn, _ in used])
        own = [entry for entry, role in zip(used, roles, strict=False) if role == self._role]
        self.survey(used, own)
        return own

    def serve(self, task: Any, pipeline: list[Any], members: list[Any]) -> None:
        worker, version = Worker(task, pipeline, members, self.weights, self.plan.layout, self.node), None
        while True:
            request, weights = self._requests.get()
            what, arguments = cloudpickle.loads(request)
            if what == "close":
                raise Dismissed
            if what == "follow":
                follow(self._leader, self.plan.layout, self.node, self.weights.policies)
                raise Dismissed
            if weights is not None and weights[0] != version:
                version = weights[0]
                self.weights.load(weights[1])
            self._answers.put(cloudpickle.dumps(getattr(worker, what)(**arguments)))

    def ask(self, request: bytes, weights: Any) -> bytes | Failure:
        """Called on Ray's thread."""
        if self._last_word is not None:
            return self._last_word
        self._requests.put((request, weights))
        return self._answers.get()

    def end(self, last_word: bytes | Failure) -> None:
        """Answer the open request, and every later one, with this."""
        self._last_word = last_word
        self._answers.put(last_word)

    def emit(self, event: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._leader.hear.remote(self.pack_event(event, args, kwargs), self.node)

"""Any node but the leading learner: it runs its role's middleware when it is asked to."""

import io
import math
import queue
from typing import Any

import cloudpickle
import numpy as np

from ding_like.distributed.failure import Failure
from ding_like.distributed.learners import follow
from ding_like.distributed.link import Link, Used
from ding_like.distributed.plan import Plan
from ding_like.distributed.request_handler import RequestHandler
from ding_like.distributed.roles import assign_roles, guesses_of
from ding_like.framework.declarations import Role
from ding_like.utils.router import router


class Dismissed(BaseException):
    """Ends a guest's script at `task.run()`, so that what follows it runs once, on the learner."""


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # Unpickled empty arrays all lie at one address, and torch refuses to save them as different types.
        if type(value) is np.ndarray and not value.size:
            return np.empty, (value.shape, value.dtype)
        return super().reducer_override(value)


def pickled(reply: Any) -> bytes:
    _Pickler(file := io.BytesIO()).dump(reply)
    return file.getvalue()


class WorkerNode(Link):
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
        pipeline, own = [fn for fn, _ in used], []
        if self._role != Role.LEARNER:  # A further learner only computes gradients, so each middleware runs once.
            roles = assign_roles(pipeline)
            own = [entry for entry, role in zip(used, roles, strict=True) if role == self._role]
            self.guesses = guesses_of(pipeline, roles)
        self.survey(used, own)
        return own

    def serve(self, task: Any, pipeline: list[Any], members: list[Any]) -> None:
        members = [*members, *self.savers()]
        worker, version = RequestHandler(task, pipeline, members, self.weights, self.plan.layout, self.node), None
        while True:
            request, weights = self._requests.get()
            what, arguments = cloudpickle.loads(request)
            if what == "close":
                raise Dismissed
            if what == "follow":
                follow(self._leader, self.plan.layout, self.node, self.weights.policies)
                raise Dismissed
            weights = cloudpickle.loads(weights) if isinstance(weights, bytes) else weights
            if weights is not None and weights[0] != version:
                version = weights[0]
                self.weights.load(weights[1])
            reply = getattr(worker, what)(**arguments)
            router.events.raise_listener_error()  # Nobody would see what is raised only as this task stops.
            self._answers.put(pickled(reply | {"guesses": self.guesses} if what == "hello" else reply))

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

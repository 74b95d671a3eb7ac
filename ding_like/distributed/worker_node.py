"""Any node but the chief: it runs its role's middleware on request."""

import io
import math
import queue
from typing import Any, NoReturn

import cloudpickle
import numpy as np
from ray.actor import ActorHandle

from ding_like.config.tree import CompleteConfig
from ding_like.distributed.failure import Failure
from ding_like.distributed.learners import follow
from ding_like.distributed.link import Link
from ding_like.distributed.plan import Plan
from ding_like.distributed.remote import Request, VersionedWeights
from ding_like.distributed.request_handler import RequestHandler
from ding_like.framework.declarations import Role
from ding_like.framework.task import Task
from ding_like.utils.router import router


class WorkerExit(BaseException):
    """Ends a worker's script at `task.run()`, so that what follows it runs once, on the learner."""


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        # Unpickled empty arrays all lie at one address, and torch refuses to save them as different types.
        if type(value) is np.ndarray and not value.size:
            return np.empty, (value.shape, value.dtype)
        return super().reducer_override(value)


def pickled(reply: object) -> bytes:
    _Pickler(file := io.BytesIO()).dump(reply)
    return file.getvalue()


class WorkerNode(Link):
    def __init__(self, plan: Plan, node: int, chief: ActorHandle) -> None:
        super().__init__(plan, node)
        self._chief = chief
        self._requests: queue.SimpleQueue[tuple[bytes, VersionedWeights | bytes | None]] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[bytes | Failure] = queue.SimpleQueue()
        self._final_answer: bytes | Failure | None = None

    def adopt(self, cfg: CompleteConfig) -> None:
        super().adopt(cfg)
        if self.role != Role.LEARNER:
            cfg.runtime.threads = max(1, math.floor(self.plan.layout.resources(self.node).cpus))

    def enter(self, task: Task) -> NoReturn:
        """Handle the chief's requests until it ends the run."""
        request, weights = self._next_request()
        self.keep_own(task, request.roles_from_code)
        handler, version = RequestHandler(task, self), None
        while request.method not in ("follow", "close"):
            if weights is not None and weights[0] != version:
                version = weights[0]
                self.weights.load(weights[1])
            reply = getattr(handler, request.method)(**request.arguments)
            router.events.raise_listener_error()  # Nobody would see what is raised only as this task stops.
            self._answers.put(pickled(reply))
            request, weights = self._next_request()
        if request.method == "follow":
            follow(self._chief, self.plan.layout, self.node, self.weights.policies)
        raise WorkerExit

    def keep_own(self, task: Task, from_code: bool) -> None:
        task.chain.rebuild([entry for entry, role in self.place(task, from_code) if role == self.role])

    def _next_request(self) -> tuple[Request, VersionedWeights | None]:
        request, weights = self._requests.get()
        return cloudpickle.loads(request), cloudpickle.loads(weights) if isinstance(weights, bytes) else weights

    def ask(self, request: bytes, weights: VersionedWeights | bytes | None) -> bytes | Failure:
        """Called on Ray's thread."""
        if self._final_answer is not None:
            return self._final_answer
        self._requests.put((request, weights))
        return self._answers.get()

    def end(self, answer: bytes | Failure) -> None:
        """Answer the pending request, and every later one, with this."""
        self._final_answer = answer
        self._answers.put(answer)

    def emit(self, event: str, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
        self._chief.receive_event.remote(self.pack_event(event, args, kwargs), self.node)

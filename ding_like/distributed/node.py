"""The Ray actor. It runs the user's `main` on a thread, and takes calls meanwhile."""

import io
import os
import queue
import sys
import threading
from typing import Any

import cloudpickle
import ray

from ding_like import __version__
from ding_like.distributed.chief_node import ChiefNode
from ding_like.distributed.failure import Failure
from ding_like.distributed.plan import LEADER, Plan
from ding_like.distributed.worker_node import Dismissed, WorkerNode
from ding_like.utils.errors import ClusterError, PipelineError
from ding_like.utils.router import router


class _Relay(io.TextIOBase):
    """Takes the leader's output to the driver. Ray's own way would prefix each line, and lose the last ones."""

    encoding = "utf-8"

    def __init__(self, name: str, news: "queue.SimpleQueue[tuple[str, Any]]") -> None:
        self._name, self._news, self._own, self._process = name, news, getattr(sys, name), os.getpid()

    def write(self, text: str) -> int:
        if os.getpid() == self._process:
            self._news.put((self._name, text))
        else:  # A forked env worker.
            print(text, end="", file=self._own, flush=True)
        return len(text)

    def fileno(self) -> int:
        return int(self._own.fileno())


class Node:
    def __init__(self, plan: Plan, node: int, leader: Any) -> None:
        context = ray.get_runtime_context()
        self._plan, self._name = plan, plan.layout.name(node)
        self._news: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self._shared: dict[str, bytes] = {}
        plan.site.enter()
        if not plan.gpus(node):
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        self._link: Any = ChiefNode(plan, context.current_actor) if node == LEADER else WorkerNode(plan, node, leader)
        router.join(self._link, node, plan.layout.roles(node))
        if node != LEADER:
            threading.Thread(target=self._serve, name="main", daemon=True).start()

    def lead(self) -> None:
        """Not part of `__init__`, after which Ray prints a line for its own use."""
        sys.stdout, sys.stderr = _Relay("stdout", self._news), _Relay("stderr", self._news)
        threading.Thread(target=self._lead, name="main", daemon=True).start()

    def __repr__(self) -> str:
        return self._name  # Ray puts this before each line that a guest prints.

    def _main(self) -> Any:
        if self._plan.version != __version__:
            raise ClusterError(f"This machine has ding_like {__version__}. Install the driver's, {self._plan.version}.")
        return cloudpickle.loads(self._plan.main)()

    def _lead(self) -> None:
        try:
            result = self._main()
            self._link.require_run()
            self._news.put(("result", cloudpickle.dumps(result)))
        except BaseException as error:
            self._news.put(("result", Failure.of(error, self._name)))

    def _serve(self) -> None:
        try:
            try:
                self._main()
            except SystemExit as error:
                raise PipelineError(f"The script exited with {error.code!r} before the run ended.") from error
            raise PipelineError("The script ended without running the task. Let every node reach task.run().")
        except Dismissed:
            self._link.end(cloudpickle.dumps(None))
        except BaseException as error:
            self._link.end(Failure.of(error, self._name))

    def ask(self, request: bytes, weights: Any) -> bytes | Failure:
        return self._link.ask(request, weights)

    def news(self, seconds: float) -> list[tuple[str, Any]]:
        """Return what the leader has printed, its folder, and in the end its result."""
        try:
            items = [self._news.get(timeout=seconds)]
        except queue.Empty:
            items = []
        items += [self._news.get() for _ in range(self._news.qsize())]
        return [("folder", self._link.folder), *items]

    @ray.method(concurrency_group="side")
    def interrupt(self, number: int) -> bool:
        """Return whether the run is under way, and so has something to save."""
        router.signal = number
        return bool(self._link.is_running)

    @ray.method(concurrency_group="side")
    def hear(self, event: bytes, sender: int) -> None:
        self._link.hear(event, sender)

    @ray.method(concurrency_group="side")
    def share(self, key: str, value: bytes | None = None, increase: int | None = None) -> bytes | None:
        """The table through which the learners' process group finds its members."""
        if increase is not None:
            value = str(int(self._shared.get(key, 0)) + increase).encode()
        if value is not None:
            self._shared[key] = value
        return self._shared.get(key)

"""The Ray actor. It runs the user's `main` on a thread, and takes calls meanwhile."""

import functools
import io
import os
import queue
import sys
import threading
from typing import Any

import cloudpickle
import ray
from ray.actor import ActorHandle
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ding_like import __version__
from ding_like.distributed.chief_node import ChiefNode
from ding_like.distributed.failure import Failure
from ding_like.distributed.plan import CHIEF, Plan
from ding_like.distributed.remote import VersionedWeights
from ding_like.distributed.worker_node import WorkerExit, WorkerNode
from ding_like.utils.errors import ClusterError, PipelineError
from ding_like.utils.router import router


class _OutputRelay(io.TextIOBase):
    """Takes the chief's output to the driver. Ray's own way would prefix each line, and lose the last ones."""

    encoding = "utf-8"

    def __init__(self, name: str, outbox: "queue.SimpleQueue[tuple[str, object]]") -> None:
        self._name, self._outbox, self._own, self._process = name, outbox, getattr(sys, name), os.getpid()

    def write(self, text: str) -> int:
        if os.getpid() == self._process:
            self._outbox.put((self._name, text))
        else:  # A forked env worker.
            print(text, end="", file=self._own, flush=True)
        return len(text)

    def fileno(self) -> int:
        return int(self._own.fileno())


class Node:
    def __init__(self, plan: Plan, node: int, chief: ActorHandle | None) -> None:
        context = ray.get_runtime_context()
        self._plan, self._name = plan, plan.layout.name(node)
        self._outbox: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self._shared: dict[str, bytes] = {}
        plan.site.enter()
        if not plan.gpus(node):
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        if chief is None:
            handle = context.current_actor
            self._link: Any = ChiefNode(plan, handle, functools.partial(start_node, plan, chief=handle))
        else:
            self._link = WorkerNode(plan, node, chief)
        router.join(self._link, node, plan.layout.roles(node))
        if node != CHIEF:
            threading.Thread(target=self._run_worker, name="main", daemon=True).start()

    def start_chief(self) -> None:
        """Not part of `__init__`, after which Ray prints a line for its own use."""
        sys.stdout, sys.stderr = _OutputRelay("stdout", self._outbox), _OutputRelay("stderr", self._outbox)
        threading.Thread(target=self._run_chief, name="main", daemon=True).start()

    def __repr__(self) -> str:
        return self._name  # Ray puts this before each line that a worker prints.

    def _main(self) -> Any:
        if self._plan.version != __version__:
            raise ClusterError(
                f"This machine has ding_like {__version__}, but the run was started with {self._plan.version}. "
                "Install the same version on every machine."
            )
        return cloudpickle.loads(self._plan.main)()

    def _run_chief(self) -> None:
        try:
            result = self._main()
            self._link.require_run()
            self._outbox.put(("result", cloudpickle.dumps(result)))
        except BaseException as error:
            self._outbox.put(("result", Failure.of(error, self._name)))

    def _run_worker(self) -> None:
        try:
            try:
                self._main()
            except SystemExit as error:
                raise PipelineError(f"The script exited with {error.code!r} before the run ended.") from error
            raise PipelineError("The script ended without running the task. Let every node reach task.run().")
        except WorkerExit:
            self._link.end(cloudpickle.dumps(None))
        except BaseException as error:
            self._link.end(Failure.of(error, self._name))

    def ask(self, request: bytes, weights: VersionedWeights | bytes | None) -> bytes | Failure:
        return self._link.ask(request, weights)

    def poll(self, seconds: float) -> list[tuple[str, Any]]:
        """Return what the chief has printed, its folder, and in the end its result."""
        try:
            items = [self._outbox.get(timeout=seconds)]
        except queue.Empty:
            items = []
        items += [self._outbox.get() for _ in range(self._outbox.qsize())]
        return [("folder", self._link.folder), *items]

    @ray.method(concurrency_group="side")
    def interrupt(self, number: int) -> bool:
        """Return whether the run is under way, and so has something to save."""
        router.signal = number
        return bool(self._link.is_running)

    @ray.method(concurrency_group="side")
    def receive_event(self, event: bytes, sender: int) -> None:
        self._link.receive_event(event, sender)

    @ray.method(concurrency_group="side")
    def share(self, key: str, value: bytes | None = None, increase: int | None = None) -> bytes | None:
        """The table through which the learners' process group finds its members."""
        if increase is not None:
            value = str(int(self._shared.get(key, 0)) + increase).encode()
        if value is not None:
            self._shared[key] = value
        return self._shared.get(key)


@functools.cache
def _actor_class() -> Any:
    # Events and signals must not wait behind a collection.
    options: dict[str, Any] = {"concurrency_groups": {"side": 1}}
    return ray.remote(**options)(Node)


def start_node(plan: Plan, node: int, chief: ActorHandle | None = None) -> ActorHandle:
    options: dict[str, Any] = {"num_cpus": plan.layout.resources(node).cpus, "num_gpus": plan.gpus(node)}
    if node == CHIEF:  # It writes the run's folder.
        options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(plan.site.node, soft=False)
    return _actor_class().options(**options, allow_out_of_order_execution=False).remote(plan, node, chief)

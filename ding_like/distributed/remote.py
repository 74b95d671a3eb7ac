"""A worker, as the chief holds it: waiting for its start, sending it requests, and replacing it when it dies."""

import contextlib
import logging
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import ray
from ray import ObjectRef
from ray.actor import ActorHandle
from torch import Tensor

from ding_like.distributed.failure import MOST_DEATHS, ActorDied, Failure
from ding_like.distributed.plan import Plan
from ding_like.distributed.weights import PackedWeights
from ding_like.utils.errors import ClusterError

_SECONDS_UNTIL_NOTICE = 30
_MOST_INLINE = 80_000  # Ray itself stores arguments from 100 kB on.

VersionedWeights = tuple[int, PackedWeights]


class Request(NamedTuple):
    method: str
    """A method of `RequestHandler`, or else `follow` or `close`."""
    arguments: dict[str, object]
    roles_from_code: bool = False
    """As `assign_roles` takes it. Only the chief reads the snapshot, which decides this."""


class Start:
    """A node's start. By itself, Ray would wait for room without end."""

    def __init__(self, plan: Plan, node: int, actor: ActorHandle) -> None:
        self._plan, self._node, self._began, self._is_noticed = plan, node, time.monotonic(), False
        self._ready: ObjectRef | None = actor.__ray_ready__.remote()

    def has_ended(self, seconds: float = 0) -> bool:
        """Wait that long for the node to start or die. Raises once it has had `runtime.start_timeout`."""
        if self._ready is None or ray.wait([self._ready], timeout=seconds)[0]:
            self._ready = None
            return True
        layout, waited = self._plan.layout, time.monotonic() - self._began
        name, limit = layout.name(self._node).capitalize(), layout.placement.start_timeout
        if waited > limit:
            raise ClusterError(
                f"{name} found no machine with {layout.resources(self._node).cpus:g} CPUs and "
                f"{self._plan.gpus(self._node):g} GPUs free in {limit:g} s. Add a machine, ask for less under "
                "runtime.resources or runtime.collectors, or raise runtime.start_timeout."
            )
        if waited > _SECONDS_UNTIL_NOTICE and not self._is_noticed:
            self._is_noticed = True
            logging.getLogger("ding_like").warning("%s waits for a machine, for at most %g s.", name, limit)
        return False


def fetch(ref: ObjectRef | list[ObjectRef]) -> Any:
    """Return a call's result. Raises `ActorDied` if the actor, or the machine that held the result, is gone."""
    try:
        return ray.get(ref)
    except ray.exceptions.RayTaskError:
        raise
    except ray.exceptions.RayError as error:
        raise ActorDied(str(error)) from None


def answer(ref: ObjectRef) -> Any:
    """Return a worker's answer, or raise what ended its script."""
    if isinstance(result := fetch(ref), Failure):
        raise result.error()
    return cloudpickle.loads(result)  # Unlike arrays that Ray hands out, these are ours to write to.


def published(version: int, packed: PackedWeights) -> bytes | ObjectRef:
    """Return weights as `Remote.ask` takes them. Small ones go with each call, sparing a trip to the object store."""
    values = (value for state in packed.values() for value in state.values())
    size = sum(value.nbytes for value in values if isinstance(value, np.ndarray | Tensor))
    return cloudpickle.dumps((version, packed)) if size < _MOST_INLINE else ray.put((version, packed))


class Remote:
    """`spawn(node)` starts the worker's actor, which dies with the chief."""

    def __init__(self, plan: Plan, node: int, spawn: Callable[[int], ActorHandle]) -> None:
        self.name, self.deaths, self.roles_from_code = plan.layout.name(node), 0, False
        self._plan, self._node, self._spawn = plan, node, spawn
        self._start()

    def _start(self) -> None:
        self.actor = self._spawn(self._node)
        self.start = Start(self._plan, self._node, self.actor)

    def ask(
        self, method: str, weights: VersionedWeights | bytes | ObjectRef | None = None, /, **arguments: object
    ) -> ObjectRef:
        """Return the reference for `answer`. A worker handles its requests in order."""
        return self.actor.ask.remote(cloudpickle.dumps(Request(method, arguments, self.roles_from_code)), weights)

    def answer(self, ref: ObjectRef) -> Any:
        while not self.start.has_ended(seconds=1):
            pass
        return answer(ref)

    def replace(self, death: ActorDied) -> None:
        self.deaths += 1
        if self.deaths >= MOST_DEATHS:
            raise ClusterError(
                f"{self.name.capitalize()} died {self.deaths} times in a row. Check that its env does not crash or "
                f"hang, and that its machine has memory and the packages. Ray says: {death}"
            )
        logging.getLogger("ding_like").warning("%s has died, and starts again.", self.name.capitalize())
        self.kill()
        self._start()

    def answer_or_restart(self, ref: ObjectRef, *again: Callable[[], ObjectRef]) -> Any:
        """Return an answer. If the worker dies first, replace it and make the requests `again`; the last is awaited."""
        while True:
            try:
                return self.answer(ref)
            except ActorDied as death:
                self.replace(death)
                for ask in again:
                    ref = ask()

    def kill(self) -> None:
        with contextlib.suppress(ray.exceptions.RayError, ValueError):
            ray.kill(self.actor)

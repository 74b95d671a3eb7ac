"""Starting a node, and asking things of it."""

import contextlib
import functools
import logging
import time
from collections.abc import Callable
from typing import Any

import cloudpickle
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ding_like.distributed.failure import MOST_DEATHS, ActorDied, Failure
from ding_like.distributed.plan import LEADER, Plan
from ding_like.distributed.weights import PackedWeights
from ding_like.utils.errors import ClusterError
from ding_like.utils.registry import import_object

_SECONDS_UNTIL_NOTICE = 30
_MOST_INLINE = 80_000  # Ray itself stores arguments from 100 kB on.


@functools.cache
def _node_class() -> Any:
    # Events and signals must not wait behind a collection.
    options: dict[str, Any] = {"concurrency_groups": {"side": 1}}
    return ray.remote(**options)(import_object("ding_like.distributed.node:Node"))


def start_node(plan: Plan, node: int, leader: Any = None) -> Any:
    options: dict[str, Any] = {"num_cpus": plan.layout.resources(node).cpus, "num_gpus": plan.gpus(node)}
    if node == LEADER:  # It writes the run's folder.
        options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(plan.site.node, soft=False)
    return _node_class().options(**options, allow_out_of_order_execution=False).remote(plan, node, leader)


class Start:
    """A node's start. By itself, Ray would wait for room without end."""

    def __init__(self, plan: Plan, node: int, actor: Any) -> None:
        self._plan, self._node, self._ready = plan, node, actor.__ray_ready__.remote()
        self._began, self._is_noticed = time.monotonic(), False

    def is_over(self, seconds: float = 0) -> bool:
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


def fetch(ref: Any) -> Any:
    """Return a call's result. Raises `ActorDied` if the actor, or the machine that held the result, is gone."""
    try:
        return ray.get(ref)
    except ray.exceptions.RayTaskError:
        raise
    except ray.exceptions.RayError as error:
        raise ActorDied(str(error)) from None


def answer(ref: Any) -> Any:
    """Return a guest's answer, or raise what ended its script."""
    if isinstance(result := fetch(ref), Failure):
        raise result.error()
    return cloudpickle.loads(result)  # Unlike arrays that Ray hands out, these are ours to write to.


def published(version: int, shipment: PackedWeights) -> Any:
    """Return weights as `Remote.ask` takes them. Small ones go with each call, sparing a trip to the object store."""
    size = sum(getattr(value, "nbytes", 0) for state in shipment.values() for value in state.values())
    return cloudpickle.dumps((version, shipment)) if size < _MOST_INLINE else ray.put((version, shipment))


class Remote:
    """A guest, as the leading learner holds it. It dies with that learner."""

    def __init__(self, plan: Plan, node: int, leader: Any) -> None:
        self.name, self.deaths = plan.layout.name(node), 0
        self._plan, self._node, self._leader = plan, node, leader
        self._start()

    def _start(self) -> None:
        self.actor = start_node(self._plan, self._node, self._leader)
        self.start = Start(self._plan, self._node, self.actor)

    def ask(self, what: str, weights: Any = None, **arguments: Any) -> Any:
        """Return the reference for `answer`. A guest works through its requests in order."""
        return self.actor.ask.remote(cloudpickle.dumps((what, arguments)), weights)

    def answer(self, ref: Any) -> Any:
        while not self.start.is_over(seconds=1):
            pass
        return answer(ref)

    def replace(self, lost: ActorDied) -> None:
        self.deaths += 1
        if self.deaths >= MOST_DEATHS:
            raise ClusterError(
                f"{self.name.capitalize()} died {self.deaths} times in a row. Check that its env does not crash or "
                f"hang, and that its machine has memory and the packages. Ray says: {lost}"
            )
        logging.getLogger("ding_like").warning("%s has died, and starts again.", self.name.capitalize())
        self.kill()
        self._start()

    def insist(self, ref: Any, again: Callable[[], Any]) -> Any:
        """Return an answer. While the guest dies first, replace it and ask `again`."""
        while True:
            try:
                return self.answer(ref)
            except ActorDied as lost:
                self.replace(lost)
                ref = again()

    def kill(self) -> None:
        with contextlib.suppress(ray.exceptions.RayError, ValueError):
            ray.kill(self.actor)

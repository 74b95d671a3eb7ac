"""The driver: it starts the chief, shows its output, passes signals on, and replaces it if it dies."""

import dataclasses
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import cloudpickle

from ding_like import __version__
from ding_like.distributed.failure import ActorDied, Failure
from ding_like.distributed.plan import CHIEF, Layout, Plan
from ding_like.distributed.session import session
from ding_like.framework.signals import DeferredSignals
from ding_like.framework.snapshot import snapshot_files
from ding_like.utils.errors import ClusterError, ConfigError, EnvError, LearnerLostError

if TYPE_CHECKING:
    from ray.actor import ActorHandle

MOST_RESUMES = 3
"""From one snapshot."""
logger = logging.getLogger("ding_like")


def launch(main: Callable[[], Any], layout: Layout, wants_gpu: bool = True, code: Path | None = None) -> Any:
    """Run `main` on every node, and return what it gives on the chief."""
    try:
        pickled = cloudpickle.dumps(main)
    except Exception as error:
        raise ConfigError(
            f"The run cannot be sent to other processes ({error}). Name its model and env by import path, or build "
            "them in a script and start that with `ding-like launch`."
        ) from error
    nodes, placement = [CHIEF, *layout.workers], layout.placement
    cpus = sum(layout.resources(node).cpus for node in nodes)
    with session(placement.address, cpus, code, placement.ship) as site, DeferredSignals() as signals:
        import ray

        here = next(node["Resources"] for node in ray.nodes() if node["NodeID"] == site.node)
        plan = Plan(pickled, layout, site, __version__, float(wants_gpu and here.get("GPU", 0) >= 1))
        _check_room(plan, here, ray.cluster_resources())
        return _Driver(plan, signals).run()


def _check_room(plan: Plan, here: dict[str, float], everywhere: dict[str, float]) -> None:
    for kind, asked in (("CPU", lambda node: plan.layout.resources(node).cpus), ("GPU", plan.gpus)):
        key, needed = f"{kind.lower()}s", sum(map(asked, [CHIEF, *plan.layout.workers]))
        if asked(CHIEF) > here.get(kind, 0):
            raise ConfigError(
                f"The learner asks for {asked(CHIEF):g} {kind}s, but this machine offers {here.get(kind, 0):g}. The "
                f"learner always runs where you start the command. Lower runtime.resources.learner.{key}, or start the "
                "command on a larger machine."
            )
        if needed > everywhere.get(kind, 0) + 1e-6:
            shortage = f"The run asks for {needed:g} {kind}s, but Ray has {everywhere.get(kind, 0):g}."
            if plan.site.is_private:
                raise ConfigError(f"{shortage} Lower the {key} under runtime.resources.")
            logger.warning("%s It waits up to %g s for more machines.", shortage, plan.layout.placement.start_timeout)


class _Driver:
    def __init__(self, plan: Plan, signals: DeferredSignals) -> None:
        self.plan, self.signals = plan, signals
        self.folder: str | None = None

    def run(self) -> Any:
        import ray

        from ding_like.distributed.node import start_node
        from ding_like.distributed.remote import Start

        resumed_from: list[Path] = []
        while True:
            chief = start_node(self.plan, CHIEF)
            try:
                start = Start(self.plan, CHIEF, chief)
                while not start.has_ended(seconds=0.2):
                    if self.signals.received:
                        return None
                return self._watch(chief)
            except (ActorDied, LearnerLostError) as death:
                if self.signals.received:
                    return None
                snapshots = snapshot_files(Path(self.folder)) if self.folder else []
                if not snapshots or resumed_from.count(snapshots[-1]) >= MOST_RESUMES:
                    when = f"{MOST_RESUMES + 1} times since the last snapshot" if snapshots else "with no snapshot"
                    raise ClusterError(
                        f"A learner died {when}. Check its machine's memory. Ray says: {death}"
                    ) from None
                resumed_from.append(snapshots[-1])
                logger.warning("A learner has died. The run resumes from its last snapshot.")
                self.plan = dataclasses.replace(self.plan, resumes=self.folder)
            finally:
                ray.kill(chief)

    def _watch(self, chief: "ActorHandle") -> Any:
        import ray

        from ding_like.distributed.remote import fetch

        chief.start_chief.remote()
        polled, interrupt, has_started = chief.poll.remote(0.1), None, False
        while True:
            if self.signals.received and not has_started:
                return None
            if self.signals.received and interrupt is None:
                interrupt = chief.interrupt.remote(self.signals.received)
            # With no time limit: a long call may hold the chief's interpreter, and it still has to save.
            if interrupt is not None and ray.wait([interrupt], timeout=0)[0] and not fetch(interrupt):
                return None
            if not ray.wait([polled], timeout=0.2)[0]:
                continue
            items, polled, has_started = fetch(polled), chief.poll.remote(0.1), True
            for kind, item in items:
                if kind == "result":
                    return _value_of(item)
                if kind == "folder":
                    self.folder = item or self.folder
                else:
                    _show(item, getattr(sys, kind))


def _show(text: str, stream: TextIO) -> None:
    try:
        print(text, end="", file=stream, flush=True)
    except OSError:  # A terminal or a reader that went away must not end the training.
        return


def _value_of(result: bytes | Failure) -> Any:
    if not isinstance(result, Failure):
        return cloudpickle.loads(result)
    error = result.error()
    if isinstance(error, EnvError):  # The command line would show only the message, and this took another process.
        _show(result.text, sys.stderr)
    raise error

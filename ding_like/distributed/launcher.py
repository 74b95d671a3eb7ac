"""The driver: it starts the leading learner, shows its output, passes signals on, and replaces it if it dies."""

import dataclasses
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle

from ding_like import __version__
from ding_like.distributed.failure import ActorDied, Failure
from ding_like.distributed.plan import LEADER, Layout, Plan
from ding_like.distributed.session import session
from ding_like.framework.signals import DeferredSignals
from ding_like.framework.snapshot import snapshot_files
from ding_like.utils.errors import ClusterError, ConfigError, EnvError, TeamBrokenError

MOST_RESUMES = 3
"""From one snapshot."""
logger = logging.getLogger("ding_like")


def launch(main: Callable[[], Any], layout: Layout, wants_gpu: bool = True, code: Path | None = None) -> Any:
    """Run `main` on every node, and return what it gives on the leading learner."""
    try:
        pickled = cloudpickle.dumps(main)
    except Exception as error:
        raise ConfigError(
            f"The run cannot be sent to other processes ({error}). Name its model and env by import path, or build "
            "them in a script and start that with `ding-like launch`."
        ) from error
    nodes, placement = [LEADER, *layout.guests], layout.placement
    cpus = sum(layout.resources(node).cpus for node in nodes)
    with session(placement.address, cpus, code, placement.ship) as site, DeferredSignals() as signals:
        import ray

        here = next(node["Resources"] for node in ray.nodes() if node["NodeID"] == site.node)
        plan = Plan(pickled, layout, site, __version__, float(wants_gpu and here.get("GPU", 0) >= 1))
        _check_room(plan, here, ray.cluster_resources())
        return _Driver(plan, signals).run()


def _check_room(plan: Plan, here: dict[str, float], everywhere: dict[str, float]) -> None:
    for kind, asked in (("CPU", lambda node: plan.layout.resources(node).cpus), ("GPU", plan.gpus)):
        key, needed = f"{kind.lower()}s", sum(map(asked, [LEADER, *plan.layout.guests]))
        if asked(LEADER) > here.get(kind, 0):
            raise ConfigError(
                f"The learner asks for {asked(LEADER):g} {kind}s, but this machine offers {here.get(kind, 0):g}, and "
                f"it runs here to write the run's folder. Lower runtime.resources.learner.{key}, or start elsewhere."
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

        from ding_like.distributed.remote import Start, start_node

        resumed_from: list[Path] = []
        while True:
            leader = start_node(self.plan, LEADER)
            try:
                start = Start(self.plan, LEADER, leader)
                while not start.is_over(seconds=0.2):
                    if self.signals.received:
                        return None
                return self._follow(leader)
            except (ActorDied, TeamBrokenError) as lost:
                if self.signals.received:
                    return None
                snapshots = snapshot_files(Path(self.folder)) if self.folder else []
                if not snapshots or resumed_from.count(snapshots[-1]) >= MOST_RESUMES:
                    when = f"{MOST_RESUMES + 1} times since the last snapshot" if snapshots else "with no snapshot"
                    raise ClusterError(f"A learner died {when}. Check its machine's memory. Ray says: {lost}") from None
                resumed_from.append(snapshots[-1])
                logger.warning("A learner has died. The run resumes from its last snapshot.")
                self.plan = dataclasses.replace(self.plan, resumes=self.folder)
            finally:
                ray.kill(leader)

    def _follow(self, leader: Any) -> Any:
        import ray

        from ding_like.distributed.remote import fetch

        leader.lead.remote()
        news, told, has_started = leader.news.remote(0.1), None, False
        while True:
            if self.signals.received and not has_started:
                return None
            if self.signals.received and told is None:
                told = leader.interrupt.remote(self.signals.received)
            # With no time limit: a long call may hold the leader's interpreter, and it still has to save.
            if told is not None and ray.wait([told], timeout=0)[0] and not fetch(told):
                return None
            if not ray.wait([news], timeout=0.2)[0]:
                continue
            items, news, has_started = fetch(news), leader.news.remote(0.1), True
            for kind, item in items:
                if kind == "result":
                    return _opened(item)
                if kind == "folder":
                    self.folder = item or self.folder
                else:
                    _show(item, getattr(sys, kind))


def _show(text: str, stream: Any) -> None:
    try:
        print(text, end="", file=stream, flush=True)
    except OSError:  # A terminal or a reader that went away must not end the training.
        return


def _opened(result: bytes | Failure) -> Any:
    if not isinstance(result, Failure):
        return cloudpickle.loads(result)
    error = result.error()
    if isinstance(error, EnvError):  # The command line would show only the message, and this took another process.
        _show(result.text, sys.stderr)
    raise error

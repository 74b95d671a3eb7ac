"""Which node of a run does what, and what cannot be spread over nodes."""

from dataclasses import dataclass

from ding_like.config.schema.runtime import Placement, Resources, RuntimeConfig
from ding_like.distributed.session import Site
from ding_like.framework.declarations import Role
from ding_like.policy.base import Policy
from ding_like.utils.errors import ConfigError

CHIEF, EVALUATOR, FIRST_COLLECTOR = 0, 1, 2


@dataclass(frozen=True)
class Layout:
    """Node 0 is the chief: the learner that runs the task's loop and owns the run's folder. The rest are its workers.

    Node 1 is the evaluator. The collectors follow, and then any other learners.
    """

    placement: Placement
    evaluates: bool = True

    @property
    def collectors(self) -> range:
        return range(FIRST_COLLECTOR, FIRST_COLLECTOR + self.placement.collectors)

    @property
    def other_learners(self) -> range:
        return range(self.collectors.stop, self.collectors.stop + self.placement.learners - 1)

    @property
    def workers(self) -> list[int]:
        """Without collectors, the chief evaluates too."""
        evaluator = [EVALUATOR] if self.evaluates and self.collectors else []
        return [*evaluator, *self.collectors, *self.other_learners]

    def role(self, node: int) -> Role:
        return Role.EVALUATOR if node == EVALUATOR else Role.COLLECTOR if node in self.collectors else Role.LEARNER

    def roles(self, node: int) -> tuple[Role, ...]:
        if (role := self.role(node)) != Role.LEARNER:
            return (role,)
        return (Role.LEARNER, Role.FETCHER) if self.collectors else tuple(Role)

    def resources(self, node: int) -> Resources:
        return getattr(self.placement.resources, self.role(node))

    def name(self, node: int) -> str:
        if node in self.collectors:
            return f"collector {self.collectors.index(node)}"
        if node in self.other_learners:
            return f"learner {self.other_learners.index(node) + 1}"
        return f"the {self.role(node)}"


@dataclass(frozen=True)
class Plan:
    """All that a node needs to start."""

    main: bytes
    """A pickled function. It is opened only once the user's modules can be imported."""
    layout: Layout
    site: Site
    version: str
    learner_gpus: float
    """What a learner gets that asks for no number."""
    resumes: str | None = None
    """The run's folder, once a learner has died."""

    def gpus(self, node: int) -> float:
        asked = self.layout.resources(node).gpus
        return asked if asked is not None else self.learner_gpus * (self.layout.role(node) == Role.LEARNER)


def check_algorithm(kind: type[Policy], runtime: RuntimeConfig) -> None:
    if runtime.collectors and kind.data_spec.offline:
        raise ConfigError("An offline run has no collectors. Remove runtime.collectors, or use runtime.learners.")
    if runtime.collectors and runtime.free_running and kind.data_spec.on_policy:
        raise ConfigError(
            "runtime.free_running needs an algorithm that learns from replay, such as impala, dqn or rainbow. To let "
            "an on-policy one collect while it learns, set runtime.policy_lag=1."
        )
    if runtime.learners > 1 and not kind.splits_batches:
        raise ConfigError(f"{kind.__name__} cannot split a batch among learners. Remove runtime.learners.")


def refuse_kind(what: str) -> ConfigError:
    return ConfigError(f"{what} runs in one process. Remove runtime.collectors and runtime.learners.")

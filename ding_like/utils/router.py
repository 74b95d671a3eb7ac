"""This process's role and rank in a distributed run."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Router:
    """In one process it is inactive. On Ray, node 0 learns, node 1 evaluates, and the next ones collect."""

    is_active: bool = False
    node_id: int | None = None
    labels: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.link: Any = None
        """What reaches the other processes."""
        self.roles: tuple[str, ...] = ()
        self.events: Any = None
        """Those of the latest task, which hear what other processes emit."""
        self.signal: int | None = None
        """A signal that the driver has passed on."""

    @property
    def is_worker(self) -> bool:
        """Whether this is any node but the chief, which runs the loop and owns the folder."""
        return bool(self.node_id)

    @property
    def task_labels(self) -> set[str]:
        return {"distributed", f"node.{self.node_id}", *self.labels} if self.is_active else {"standalone"}

    def join(self, link: object, node_id: int, roles: tuple[str, ...]) -> None:
        self.is_active, self.link, self.node_id, self.roles, self.labels = True, link, node_id, roles, set(roles)

    def adopt(self, cfg: dict[str, Any]) -> None:
        """Write into a config what the launcher has decided."""
        if self.link is not None:
            self.link.adopt(cfg)

    def leave(self) -> None:
        """End the shared run, if it has begun. The chief runs the rest of its script alone."""
        if self.is_active and self.link.close() and not self.is_worker:
            self.is_active, self.node_id, self.roles, self.labels = False, None, (), set()


router = Router()

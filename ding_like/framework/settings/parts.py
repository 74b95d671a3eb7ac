"""The parts of a pipeline that settings are meant for."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from ding_like.framework.declarations import Role
from ding_like.framework.members import with_inner_middleware
from ding_like.framework.middleware import CkptSaver, OffPolicyLearner, trainer
from ding_like.lazy import if_imported
from ding_like.policy import Policy

T = TypeVar("T")


class Parts:
    def __init__(self, pipeline: Sequence[Any]) -> None:
        self.pipeline, self.members = pipeline, with_inner_middleware(pipeline)
        learners = self.of(trainer, OffPolicyLearner) or self.of(CkptSaver)  # A function may stand in for a learner.
        self.trained = _held(learners, "policy", Policy)
        self.policies = self.trained or _held(self.members, "policy", Policy)

    def of(self, *kinds: type) -> list[Any]:
        return [member for member in self.members if isinstance(member, kinds)]

    def in_role(self, role: Role) -> list[Any]:
        return [member for member in self.members if _attributes(member).get("role", _role(member)) == role]

    def holding(self, name: str, kind: type[T]) -> list[T]:
        """Return the distinct objects of this kind that the middleware keep as the attribute `name`."""
        return _held(self.members, name, kind)


def offline_fetcher() -> type:
    return if_imported("ding_like.framework.middleware.offline", "offline_data_fetcher")


def comes_from(member: Any, path: str) -> bool:
    """Whether a middleware is of the class or function that `path` names, or was defined inside that function."""
    function = member.func if isinstance(member, functools.partial) else member
    return f"{getattr(function, '__qualname__', type(function).__qualname__)}.".startswith(f"{path.split(':')[-1]}.")


def _attributes(member: Any) -> dict[str, Any]:
    return getattr(member, "__dict__", {})


def _role(member: Any) -> Any:
    return getattr(type(member), "role", None)


def _held(members: Iterable[Any], name: str, kind: type[T]) -> list[T]:
    values = (_attributes(member).get(name) for member in members)
    return list({id(value): value for value in values if isinstance(value, kind)}.values())

"""The parts of a pipeline that settings are meant for."""

from collections.abc import Sequence
from typing import Any

from ding_like.framework.declarations import Role
from ding_like.framework.members import held, with_inner_middleware
from ding_like.framework.middleware import CkptSaver, OffPolicyLearner, trainer
from ding_like.framework.user_code import without_partial
from ding_like.lazy import if_imported
from ding_like.policy import Policy


class Parts:
    def __init__(self, pipeline: Sequence[object]) -> None:
        self.pipeline, self.members = pipeline, with_inner_middleware(pipeline)
        learners = self.of(trainer, OffPolicyLearner) or self.of(CkptSaver)  # A function may do the learning.
        self.trained = held(learners, "policy", Policy)
        self.policies = self.trained or held(self.members, "policy", Policy)

    def of(self, *kinds: type) -> list[Any]:
        return [member for member in self.members if isinstance(member, kinds)]

    def in_role(self, role: Role) -> list[object]:
        return [member for member in self.members if role in held([member], "role", str)]


def offline_fetcher() -> type:
    return if_imported("ding_like.framework.middleware.offline", "offline_data_fetcher")


def comes_from(member: object, path: str) -> bool:
    """Whether a middleware is of the class or function that `path` names, or was defined inside that function."""
    function = without_partial(member)
    return f"{getattr(function, '__qualname__', type(function).__qualname__)}.".startswith(f"{path.split(':')[-1]}.")

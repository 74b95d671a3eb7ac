"""Base classes that several stock middleware share."""

import math

from ding_like.envs import VecEnv
from ding_like.envs.core.admission import refuse_shared_envs
from ding_like.framework.context import Context, RLContext
from ding_like.framework.declarations import Middleware
from ding_like.framework.run import EnvClaim
from ding_like.policy.base import Policy
from ding_like.utils.errors import PipelineError


class Skippable(Middleware):
    """A middleware with nothing to do in most iterations. Among such, a learner runs several iterations as one."""

    def quiet_until(self, ctx: RLContext) -> float:
        """Return the `train_iter` up to which it need not be called."""
        return math.inf


class EnvMiddleware(Middleware):
    """A middleware that steps `env` with `policy`, and closes it when the task stops."""

    env: VecEnv
    policy: Policy

    def claim_env(self, ctx: Context) -> int:
        """Refuse a manager that both collects and evaluates. Returns its rank among the managers of the same role."""
        claims = ctx.run.envs
        if any(env is self.env and role != self.role for env, role in claims):
            raise PipelineError(
                "The collector and the evaluator share one env manager, so evaluation would restart the training "
                "episodes. Give each its own."
            )
        if (claim := EnvClaim(self.env, self.role)) not in claims:
            claims.append(claim)
        refuse_shared_envs([env for env, _ in claims])
        self.env.adopt_bounds(self.policy.actions.space)
        return [each for each in claims if each.role == self.role].index(claim)

    def on_close(self) -> None:
        self.env.close()

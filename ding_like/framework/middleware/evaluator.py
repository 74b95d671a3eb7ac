"""The evaluator: plays the deterministic policy on envs of its own."""

import copy
import logging
from collections.abc import Sequence

from ding_like.config.tree import CompleteConfig
from ding_like.envs import VecEnv
from ding_like.envs.core.carryover import Carryover
from ding_like.executor import Executor
from ding_like.executor.spare import SpareExecutor
from ding_like.framework.context import RLContext
from ding_like.framework.middleware.arguments import EnvMiddleware, Envs, PolicyOrView, connect_env, policy_of
from ding_like.framework.middleware.evaluating import Evaluator
from ding_like.framework.state import require_finite
from ding_like.policy.acting import exploiting
from ding_like.policy.base import Policy
from ding_like.policy.memory import with_memory
from ding_like.rollout import Evaluation, evaluate
from ding_like.rollout.evaluation import is_worth_compiling
from ding_like.rollout.fused import FusedRollout, can_fuse
from ding_like.utils.errors import PipelineError
from ding_like.utils.state import State
from ding_like.utils.streams import derive_seed


class _Carryover(Carryover):
    """The state that lasts from one evaluation to the next."""

    def __init__(self, manager: VecEnv) -> None:
        super().__init__(manager)
        self.earlier: State | None = None
        """The state before the last evaluation of a run. The next snapshot keeps this, as a longer run would."""
        self.calls = 0
        """About how often the policy has acted in all evaluations. It decides whether the next is compiled."""
        self.executor = SpareExecutor()
        """Not the policy's own, as training must not depend on how much was evaluated."""

    def state_dict(self) -> State:
        earlier, self.earlier = self.earlier, None
        return earlier or super().state_dict() | {"calls": self.calls, "executor": self.executor.state_dict()}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.calls = state.get("calls", 0)
        self.executor.load_state_dict(state.get("executor"))


class interaction_evaluator(EnvMiddleware, Evaluator):
    """Scores the policy by playing episodes with deterministic actions.

    It runs at the start, each time `train_iter` passes a multiple of `policy.eval.evaluator.eval_freq`, and at the end.
    It stops the run when the mean return reaches `env.stop_value` after at least one update.

    - It plays exactly `env.n_evaluator_episode` episodes, with the same seeds each time. They are divided among the
      envs beforehand. 0 turns evaluation off.
    - If the env declares no time limit, episodes are stopped at `env.max_eval_episode_steps`, with a warning.
    - It restores the global random generators, so it has no effect on training.
    - In a compiled run, long evaluations are compiled too. Their actions match those of `load_policy` up to float32
      rounding.

    The mean return goes to `ctx.eval_value`, beside `eval_value_min`, `eval_value_max` and `eval_value_std`.
    `ctx.eval_output` has the details. `Evaluator` says how your middleware can use them.

    Args:
        policy: `policy.eval_mode`.
        env: An env manager that the collector does not use.
        render: Must be false. Record a video with `ding-like eval RUN --video FILE`.
        **kwargs: Passed to the policy's `greedy`.
    """

    policy: Policy
    writes = (*Evaluator.writes, "eval_value_min", "eval_value_max", "eval_value_std", "stop_reason")
    state: Sequence[str] = ("carryover",)

    def __init__(
        self, cfg: CompleteConfig, policy: PolicyOrView, env: Envs, render: bool = False, **kwargs: object
    ) -> None:
        if render:
            raise PipelineError(
                "interaction_evaluator records no video. Record one with `ding-like eval RUN --video FILE`, or "
                "wrap the env in Gymnasium's RecordVideo."
            )
        self.policy = policy_of(self, policy, "eval_mode", cfg)
        self.env = self._connect(cfg, env)
        self.carryover = _Carryover(self.env)
        self.kwargs = kwargs
        self.fused: FusedRollout | None = None
        self.every, self.episodes = cfg.policy.eval.evaluator.eval_freq, cfg.env.n_evaluator_episode
        self.step_cap, self.stop_value = cfg.env.max_eval_episode_steps, cfg.env.stop_value
        self.seed, self._has_warned = derive_seed(cfg.seed, "evaluator", "globals"), False

    @property
    def _is_enabled(self) -> bool:
        return bool(self.episodes)

    def _connect(self, cfg: CompleteConfig, env: Envs) -> VecEnv:
        return connect_env(self, cfg, self.policy, env, "evaluator")

    def on_start(self, ctx: RLContext) -> None:
        rank = self.claim_env(ctx)
        fuses = not self.kwargs and can_fuse(self.policy, self.env, "exploit")
        self.fused = FusedRollout(self.policy, self.env, rank) if fuses else None
        self.carryover.earlier = None
        self._stop_if_solved(ctx)

    def __call__(self, ctx: RLContext) -> None:
        if self._is_due(ctx):
            self._publish(ctx, self.evaluate(ctx))
            self._stop_if_solved(ctx)

    def on_finish(self, ctx: RLContext) -> None:
        if ctx._run.experiment is not None and self._is_due_at_end(ctx) and not self._is_due(ctx):
            self.carryover.earlier = copy.deepcopy(self.carryover.state_dict())
        super().on_finish(ctx)

    def _stop_if_solved(self, ctx: RLContext) -> None:
        if ctx.last_eval_value >= self.stop_value and ctx.last_eval_iter > 0:
            ctx.stop_reason = ctx.stop_reason or "stop_value"

    def _play(self, executor: Executor | None) -> Evaluation:
        """Play the episodes, eagerly unless there is an `executor`."""
        policy, env = self.policy, self.env
        if executor is not None and self.fused is not None:
            return self.fused.evaluate(env, self.episodes, self.step_cap, self.seed, executor)
        act = with_memory(policy, env, exploiting(policy, executor, self.kwargs))
        return evaluate(env, act, self.episodes, self.step_cap, self.seed)

    def evaluate(self, ctx: RLContext) -> Evaluation:
        require_finite(self.policy, type(self.policy).__name__)  # An argmax would make actions even of NaN.
        compiles = is_worth_compiling(self.env, self.episodes, self.carryover.calls)
        result = self._play(self.carryover.executor.like(self.policy.executor) if compiles else None)
        self.carryover.calls += sum(episode.length for episode in result.episodes) // self.env.env_num
        if result.cut and not self._has_warned:
            self._has_warned = True
            logging.getLogger("ding_like").warning(
                "%d evaluation episodes were cut short, as they did not end. Give the env a time limit, or raise "
                "env.max_eval_episode_steps.",
                result.cut,
            )
        return result

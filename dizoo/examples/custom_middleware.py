"""PPO on CartPole with a middleware of your own: a bonus for rarely seen observations.

A config adds the same with `middleware: [{use: dizoo.examples.custom_middleware:NoveltyBonus, after: collector}]`.
"""

import sys
from collections import Counter

import numpy as np

from ding_like.config import load_config
from ding_like.envs import create_env_manager
from ding_like.framework import Middleware, OnlineRLContext, Role, ding_init, task
from ding_like.framework.middleware import (
    CkptSaver,
    StepCollector,
    final_ctx_saver,
    gae_estimator,
    interaction_evaluator,
    multistep_trainer,
    online_logger,
    termination_checker,
)
from ding_like.policy import PPOPolicy


class NoveltyBonus(Middleware):
    """Adds `scale / sqrt(visits)` to each reward, counting visits to the cells of a grid over the observations."""

    role = Role.COLLECTOR
    reads = ("trajectories",)  # So the task refuses it anywhere but between the collector and its consumer.
    writes = ("info_for_logging",)
    state = ("visits",)  # So a resumed run remembers the counts.

    def __init__(self, scale: float = 0.1, cell: float = 0.25) -> None:
        self.scale, self.cell = scale, cell
        self.visits: Counter[tuple[int, ...]] = Counter()

    def __call__(self, ctx: OnlineRLContext) -> None:
        assert ctx.trajectories is not None
        columns = ctx.trajectories.arrays
        cells = [tuple(row) for row in np.floor(columns["next_obs"] / self.cell).astype(int).tolist()]
        self.visits.update(cells)
        bonus = self.scale / np.sqrt([self.visits[cell] for cell in cells])
        columns["reward"] += bonus
        ctx.info_for_logging.update(bonus=bonus.mean(), cells=len(self.visits))


def main() -> None:
    cfg = load_config("cartpole_ppo", sys.argv[1:])
    ding_init(cfg)
    with task.start(ctx=OnlineRLContext()):
        collector_env = create_env_manager(cfg.env, "collector")
        evaluator_env = create_env_manager(cfg.env, "evaluator")
        policy = PPOPolicy(cfg.policy)

        task.use(interaction_evaluator(cfg, policy.eval_mode, evaluator_env))
        task.use(StepCollector(cfg, policy.collect_mode, collector_env))
        task.use(NoveltyBonus(scale=0.1))
        task.use(gae_estimator(cfg, policy.collect_mode))
        task.use(multistep_trainer(policy.learn_mode))
        task.use(termination_checker(cfg.max_env_step, cfg.max_train_iter))
        task.use(CkptSaver(policy, cfg.exp_name))
        task.use(online_logger())
        task.use(final_ctx_saver(cfg.exp_name))
        task.run()


if __name__ == "__main__":
    main()

"""IQL on a log of Pendulum, named with `data.path=FILE`. Arguments override the config, and `runtime.resume=true`
continues the run.
"""

import sys

from ding_like.config import load_config
from ding_like.data import create_dataset
from ding_like.envs import create_env_manager
from ding_like.framework import OfflineRLContext, ding_init, task
from ding_like.framework.middleware import (
    CkptSaver,
    final_ctx_saver,
    interaction_evaluator,
    offline_data_fetcher,
    offline_logger,
    termination_checker,
    trainer,
)
from ding_like.model import ContinuousQAC
from ding_like.policy import IQLPolicy


def main() -> None:
    cfg = load_config("pendulum_iql", sys.argv[1:])
    dataset = create_dataset(cfg)
    ding_init(cfg)
    with task.start(ctx=OfflineRLContext()):
        evaluator_env = create_env_manager(cfg.env, "evaluator")
        policy = IQLPolicy(cfg.policy, model=ContinuousQAC(**cfg.policy.model))

        task.use(interaction_evaluator(cfg, policy.eval_mode, evaluator_env))
        task.use(offline_data_fetcher(cfg, dataset))
        task.use(trainer(cfg, policy.learn_mode))
        task.use(termination_checker(max_train_iter=cfg.max_train_iter))
        task.use(CkptSaver(policy, cfg.exp_name))
        task.use(offline_logger())
        task.use(final_ctx_saver(cfg.exp_name))
        task.run()


if __name__ == "__main__":
    main()

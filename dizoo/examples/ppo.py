"""PPO on CartPole. Arguments override the config, and `runtime.resume=true` continues the run."""

import sys

from ding_like.config import load_config
from ding_like.envs import create_env_manager
from ding_like.framework import OnlineRLContext, ding_init, task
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
from ding_like.model import VAC
from ding_like.policy import PPOPolicy


def main() -> None:
    cfg = load_config("cartpole_ppo", sys.argv[1:])
    ding_init(cfg)
    with task.start(ctx=OnlineRLContext()):
        collector_env = create_env_manager(cfg.env, "collector")
        evaluator_env = create_env_manager(cfg.env, "evaluator")
        policy = PPOPolicy(cfg.policy, model=VAC(**cfg.policy.model))

        task.use(interaction_evaluator(cfg, policy.eval_mode, evaluator_env))
        task.use(StepCollector(cfg, policy.collect_mode, collector_env))
        task.use(gae_estimator(cfg, policy.collect_mode))
        task.use(multistep_trainer(policy.learn_mode))
        task.use(termination_checker(cfg.max_env_step, cfg.max_train_iter))
        task.use(CkptSaver(policy, cfg.exp_name))
        task.use(online_logger())
        task.use(final_ctx_saver(cfg.exp_name))
        task.run()


if __name__ == "__main__":
    main()

"""SAC on Pendulum. Arguments override the config, and `runtime.resume=true` continues the run."""

import sys

from ding_like.config import load_config
from ding_like.data import DequeBuffer
from ding_like.envs import create_env_manager
from ding_like.framework import OnlineRLContext, ding_init, task
from ding_like.framework.middleware import (
    CkptSaver,
    OffPolicyLearner,
    StepCollector,
    data_pusher,
    final_ctx_saver,
    interaction_evaluator,
    online_logger,
    termination_checker,
)
from ding_like.model import ContinuousQAC
from ding_like.policy import SACPolicy


def main() -> None:
    cfg = load_config("pendulum_sac", sys.argv[1:])
    ding_init(cfg)
    with task.start(ctx=OnlineRLContext()):
        collector_env = create_env_manager(cfg.env, "collector")
        evaluator_env = create_env_manager(cfg.env, "evaluator")
        policy = SACPolicy(cfg.policy, model=ContinuousQAC(**cfg.policy.model))
        buffer = DequeBuffer(cfg.policy.other.replay_buffer.replay_buffer_size)

        task.use(interaction_evaluator(cfg, policy.eval_mode, evaluator_env))
        task.use(StepCollector(cfg, policy.collect_mode, collector_env, cfg.policy.random_collect_size))
        task.use(data_pusher(cfg, buffer))
        task.use(OffPolicyLearner(cfg, policy.learn_mode, buffer))
        task.use(termination_checker(cfg.max_env_step, cfg.max_train_iter))
        task.use(CkptSaver(policy, cfg.exp_name))
        task.use(online_logger())
        task.use(final_ctx_saver(cfg.exp_name))
        task.run()


if __name__ == "__main__":
    main()

"""The pipeline of a config: the same middleware that a script would use."""

from pathlib import Path
from typing import Any

from ding_like.config import load_config
from ding_like.config.folder import holds_run
from ding_like.data import DequeBuffer
from ding_like.entry.user_middleware import Stage, add_user_middleware
from ding_like.envs import create_env_manager
from ding_like.framework import OnlineRLContext, ding_init, task
from ding_like.framework import middleware as stock
from ding_like.framework.experiment import current_experiment
from ding_like.policy import Policy
from ding_like.utils.errors import CheckpointError
from ding_like.utils.registry import POLICY_REGISTRY


def train(cfg: Any) -> Policy:
    """Run a complete config in `cfg.exp_name`, which must be unused unless `cfg.runtime.resume` is set."""
    if not cfg.runtime.resume and (holds_run(cfg.exp_name) or Path(cfg.exp_name, "config.yaml").exists()):
        raise CheckpointError(
            f"{cfg.exp_name} already holds a run. Continue it with `ding-like resume {cfg.exp_name}`, or choose "
            "another folder with exp_name=..."
        )
    with task.start(ctx=OnlineRLContext()):
        ding_init(cfg)
        current_experiment("train").require_config_pipeline()
        policy: Policy = POLICY_REGISTRY.resolve(cfg.policy.type)(cfg.policy)
        buffer = None if policy.on_policy else DequeBuffer(cfg.policy.other.replay_buffer.replay_buffer_size)
        offered = {"cfg": cfg, "policy": policy, "buffer": buffer, "buffer_": buffer}
        for stage in add_user_middleware(_stock_stages(cfg, policy, buffer), cfg.middleware, offered):
            task.use(stage.middleware)
        task.run()
    return policy


def config_to_resume(run: Path, overrides: tuple[str, ...]) -> Any:
    if not (run / "config.yaml").is_file():
        raise CheckpointError(f"Cannot resume {run}: it is not a run's folder, as it has no config.yaml.")
    if any(override.startswith("exp_name=") for override in overrides):
        raise CheckpointError("A run resumes in its own folder. To branch off, copy the folder and resume the copy.")
    cfg = load_config(run / "config.yaml", overrides)
    cfg.exp_name, cfg.runtime.resume = str(run), True
    return cfg


def _stock_stages(cfg: Any, policy: Policy, buffer: DequeBuffer | None) -> list[Stage]:
    evaluator: Any = task.void()
    if cfg.env.n_evaluator_episode:
        evaluator = stock.interaction_evaluator(cfg, policy.eval_mode, create_env_manager(cfg.env, "evaluator"))
    stages = [Stage("evaluator", evaluator)]
    if policy.epsilon_greedy:
        stages.append(Stage("exploration", stock.eps_greedy_handler(cfg)))
    collector = stock.EpisodeCollector if cfg.policy.collect.n_episode else stock.StepCollector
    envs = create_env_manager(cfg.env, "collector")
    stages.append(
        Stage("collector", collector(cfg, policy.collect_mode, envs, cfg.policy.get("random_collect_size", 0)))
    )
    if buffer is None:
        stages.append(Stage("gae", stock.gae_estimator(cfg, policy.collect_mode)))
        stages.append(Stage("learner", stock.multistep_trainer(policy.learn_mode)))
    else:
        stages.append(Stage("pusher", stock.data_pusher(cfg, buffer)))
        stages.append(Stage("learner", stock.OffPolicyLearner(cfg, policy.learn_mode, buffer)))
    return [
        *stages,
        Stage("termination", stock.termination_checker(cfg.max_env_step, cfg.max_train_iter)),
        Stage("saver", stock.CkptSaver(policy, cfg.exp_name)),
        Stage("logger", stock.online_logger()),
        Stage("result", stock.final_ctx_saver(cfg.exp_name)),
    ]

"""The pipeline of a config: the same middleware that a script would use."""

from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from torch import nn

from ding_like import data, reward_model
from ding_like import league as leagues
from ding_like.config.choices import choices_of
from ding_like.config.language import is_language_run
from ding_like.config.sizes import naming_the_size, require_room_to_train
from ding_like.config.tree import ConfigTree
from ding_like.envs import create_env_manager, make_env
from ding_like.framework import OfflineRLContext, OnlineRLContext, task
from ding_like.framework import middleware as stock
from ding_like.framework.experiment import Experiment, open_experiment
from ding_like.framework.settings.warm_start import adopt_warm_start
from ding_like.policy import Policy
from ding_like.recipes.runs import require_unused, undo_start
from ding_like.recipes.user_middleware import (
    Stage,
    add_user_middleware,
    explain_misplacement,
    nest_in_learner,
    warn_of_misplacement,
)
from ding_like.utils.errors import ConfigError, EnvError
from ding_like.utils.registry import POLICY_REGISTRY
from ding_like.utils.router import router
from ding_like.utils.streams import derive_seed, isolated_randomness
from ding_like.utils.terminal import forgiving_output

# What only some runs need is imported where they need it.
if TYPE_CHECKING:
    from ding_like.compat.env_setting import EnvSetting


@dataclass(frozen=True)
class UserParts:
    """What a caller gives beside the config, which alone does not describe such a run."""

    model: nn.Module | None = None
    envs: "EnvSetting | None" = None
    dynamic_seed: bool = True


_NONE = UserParts()


@forgiving_output()
def train(cfg: Any, own: UserParts = _NONE) -> Any:
    """Run a complete config in `cfg.exp_name`, which must be unused unless `cfg.runtime.resume` is set.

    Return the policy or, for a language model, the problem.
    """
    router.adopt(cfg)
    choices_of(cfg).builds_pipeline = True
    adopt_warm_start(cfg)
    is_new = not cfg.runtime.resume and not router.is_worker
    if is_new:
        require_unused(cfg.exp_name)
    if not router.is_active and (cfg.runtime.collectors or cfg.runtime.learners > 1):
        from ding_like.recipes.on_ray import train_on_ray

        return train_on_ray(cfg, partial(train, own=own), own.model)
    if is_language_run(cfg):
        return _train_language_model(cfg, own)
    require_room_to_train(cfg)  # Before any data is read.
    dataset = None
    if POLICY_REGISTRY.resolve(cfg.policy.type).data_spec.offline:
        from ding_like.recipes.offline import open_data

        dataset = open_data(cfg)
    with task.start(ctx=OnlineRLContext() if dataset is None else OfflineRLContext()), ExitStack() as cleanup:
        if is_new:  # Again, as reading the data may have taken long enough for another run to begin.
            require_unused(cfg.exp_name)
        experiment = open_experiment(cfg)
        if own == _NONE:
            experiment.require_config_pipeline()
        with naming_the_size(cfg):
            stages, offered = build_stages(cfg, dataset, cleanup, own)
            _run(cfg, experiment, stages, offered)
    return offered["policy"]


def build_stages(
    cfg: Any, dataset: "data.Dataset | None", cleanup: ExitStack, own: UserParts = _NONE
) -> tuple[list[Stage], dict[str, Any]]:
    """Return the stock stages, and the parts that a config's own middleware may ask for. `cleanup` closes the envs."""
    require_room_to_train(cfg)
    policy_class = POLICY_REGISTRY.resolve(cfg.policy.type)
    policy: Policy = policy_class(cfg.policy) if own.model is None else policy_class(cfg.policy, own.model)
    buffer = league = None
    if dataset is not None:
        from ding_like.recipes.offline import offline_stages

        stages = offline_stages(cfg, policy, dataset, partial(_envs, cfg, own, cleanup))
    else:
        buffer = (
            None if policy.data_spec.on_policy else data.DequeBuffer(cfg.policy.other.replay_buffer.replay_buffer_size)
        )
        league = leagues.League(cfg, policy.collect_mode) if cfg.get("league") else None
        stages = _stock_stages(cfg, policy, buffer, league, own, cleanup)
    offered: dict[str, Any] = {"policy": policy, "buffer": buffer, "buffer_": buffer}
    return stages, offered | {name: part for name, part in (("dataset", dataset), ("league", league)) if part}


def _train_language_model(cfg: Any, own: UserParts) -> Any:
    from ding_like.recipes.language import language_stages

    if own != _NONE:
        raise ConfigError("A language model's config names its model and its prompts. For others, use ding_like.llm.")
    with task.start(ctx=OnlineRLContext() if cfg.data.path is None else OfflineRLContext()):
        experiment = open_experiment(cfg)
        experiment.require_config_pipeline()
        stages, offered = language_stages(cfg)
        _run(cfg, experiment, stages, offered)
    return offered["problem"]


def _run(cfg: Any, experiment: Experiment, stages: list[Stage], offered: dict[str, Any]) -> None:
    stages = add_user_middleware(stages, cfg.middleware, {"cfg": cfg} | offered)
    if not (is_worker := router.is_worker):
        warn_of_misplacement(stages)
    for stage in nest_in_learner(stages):
        task.use(stage.middleware)
    try:
        task.run()
    except Exception as error:
        # Some mistakes show only in the first iteration. An env's fault may pass, so that run stays resumable.
        is_ours = not experiment.resumed and not is_worker
        if is_ours and task.ctx.total_step == 0 and not isinstance(error, EnvError):
            undo_start(experiment.folder)
        explain_misplacement(error, stages)
        raise


def _goal_env(cfg: Any, own: UserParts, cleanup: ExitStack) -> Any:
    """Return an env of this process whose `compute_reward` HER may call, or None if it has none."""
    from ding_like.reward_model.goals import find_goal_env

    try:
        with isolated_randomness():
            env = make_env(cfg.env) if own.envs is None else own.envs.factories("collector")[0]()
    except ConfigError:  # The collector was built, so this is a batched or pooled env, which has no single copy.
        return None
    return find_goal_env(cleanup.enter_context(closing(env)))


def _envs(cfg: Any, own: UserParts, cleanup: ExitStack, role: str, section: Any = None) -> Any:
    if cfg.get("league"):
        if own.envs is not None:
            raise ConfigError(
                "A league builds its games from the config. Name the game under env, without env_setting."
            )
        from ding_like.envs import create_game_manager

        return cleanup.enter_context(closing(create_game_manager(cfg.env, role)))
    create = create_env_manager if own.envs is None or section else own.envs.manager
    # The task closes only the envs of middleware that it was given, and a later one may yet be refused.
    manager = cleanup.enter_context(closing(create(ConfigTree(section) if section else cfg.env, role)))
    if role == "collector" and not own.dynamic_seed:
        manager.seed(derive_seed(cfg.seed, role, "envs"), dynamic_seed=False)
    return manager


def _stock_stages(
    cfg: Any,
    policy: Policy,
    buffer: "data.DequeBuffer | None",
    league: "leagues.League | None",
    own: UserParts,
    cleanup: ExitStack,
) -> list[Stage]:
    envs = partial(_envs, cfg, own, cleanup)
    evaluator: Any = task.void()
    if cfg.env.n_evaluator_episode:
        judge = stock.battle_evaluator if league else stock.interaction_evaluator
        evaluator = judge(cfg, policy.eval_mode, envs("evaluator"))
    stages = [Stage("evaluator", evaluator)]
    if policy.epsilon_greedy:
        stages.append(Stage("exploration", stock.eps_greedy_handler(cfg)))
    collector: Any = stock.EpisodeCollector if cfg.policy.collect.n_episode else stock.StepCollector
    collector = stock.BattleCollector if league else collector
    warm_up = cfg.policy.get("random_collect_size", 0)
    stages.append(Stage("collector", collector(cfg, league or policy.collect_mode, envs("collector"), warm_up)))
    rnd = None
    if cfg.get("reward_model") is not None:
        if cfg.reward_model.intrinsic_reward_type == "new" and not cfg.middleware:
            raise ConfigError(
                "reward_model.intrinsic_reward_type is 'new', but no algorithm reads the column intrinsic_reward. "
                "Use 'add', or add a middleware that reads it."
            )
        rnd = reward_model.RndRewardModel(
            cfg.reward_model, str(policy.device), observation_space=policy.observations.space
        )
        if buffer is None:  # A collection is judged before the predictor has learned it.
            stages.append(Stage("reward_estimator", stock.reward_estimator(cfg, rnd)))
        stages.append(Stage("reward_trainer", stock.trainer(cfg, rnd)))
    if buffer is None:
        stages.append(Stage("gae", stock.gae_estimator(cfg, policy.collect_mode)))
        stages.append(Stage("learner", stock.multistep_trainer(policy.learn_mode)))
    else:
        stages.append(Stage("pusher", stock.data_pusher(cfg, buffer)))
        if cfg.policy.other.get("her") is None:
            learner = stock.OffPolicyLearner(cfg, policy.learn_mode, buffer, rnd)
        else:
            her = reward_model.HerRewardModel(cfg.policy.other.her, env=_goal_env(cfg, own, cleanup))
            learner = stock.HERLearner(cfg, policy.learn_mode, buffer, her)
        stages += [Stage("fetcher", learner.fetcher), Stage("learner", learner)]
    return [
        *stages,
        Stage("termination", stock.termination_checker(cfg.max_env_step, cfg.max_train_iter)),
        Stage("saver", stock.CkptSaver(policy, cfg.exp_name)),
        Stage("logger", stock.online_logger()),
        Stage("result", stock.final_ctx_saver(cfg.exp_name)),
    ]

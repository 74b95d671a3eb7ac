"""DI-engine's entry functions. The config picks the pipeline, which is the one that the command line runs."""

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from torch import nn

from ding_like.config.compile import complete_config
from ding_like.config.folder import claim_folder
from ding_like.config.sources import Given, Source, open_source
from ding_like.config.tree import copy_tree, lookup, take
from ding_like.entry import pipeline
from ding_like.entry.env_setting import EnvSetting
from ding_like.entry.loading import checkpoint_in
from ding_like.entry.runs import check_changes
from ding_like.envs import create_env_manager
from ding_like.framework import OnlineRLContext
from ding_like.framework.middleware import interaction_evaluator
from ding_like.policy import Policy
from ding_like.policy.checkpoint import read_checkpoint
from ding_like.utils.errors import ConfigError
from ding_like.utils.registry import POLICY_REGISTRY
from ding_like.utils.streams import isolated_randomness

logger = logging.getLogger("ding_like")

_LOAD_PATHS = (("policy", "learn", "learner", "load_path"), ("policy", "load_path"))


def serial_pipeline(
    input_cfg: Source,
    seed: int | None = None,
    env_setting: Sequence[Any] | None = None,
    model: nn.Module | None = None,
    max_train_iter: float | None = None,
    max_env_step: float | None = None,
    dynamic_seed: bool = True,
) -> Policy:
    """Train until `env.stop_value` or a limit, and return the policy. A used folder gives way to a time-stamped one.

    Args:
        input_cfg: `(main_config, create_config)`, a path, or anything else that `load_config` takes.
        seed, max_train_iter, max_env_step: Replace the config's own.
        env_setting: `(env_class, collector_cfgs, evaluator_cfgs)`. Each env is `env_class(cfg=its_config)`.
        model: Trained in place of the one that `policy.model` describes.
        dynamic_seed: If false, each collector env starts all of its episodes alike.
    """
    return _train(input_cfg, seed, env_setting, model, max_train_iter, max_env_step, dynamic_seed=dynamic_seed)


def serial_pipeline_onpolicy(
    input_cfg: Source,
    seed: int | None = None,
    env_setting: Sequence[Any] | None = None,
    model: nn.Module | None = None,
    max_train_iter: float | None = None,
    max_env_step: float | None = None,
) -> Policy:
    """`serial_pipeline`, under the name that configs for PPO and A2C call."""
    return _train(input_cfg, seed, env_setting, model, max_train_iter, max_env_step)


def serial_pipeline_reward_model_offpolicy(
    input_cfg: Source,
    seed: int | None = None,
    env_setting: Sequence[Any] | None = None,
    model: nn.Module | None = None,
    max_train_iter: float | None = None,
    max_env_step: float | None = None,
) -> Policy:
    """`serial_pipeline`, for a config that has a `reward_model`."""
    return _train(input_cfg, seed, env_setting, model, max_train_iter, max_env_step, with_reward_model=True)


serial_pipeline_reward_model_onpolicy = serial_pipeline_reward_model_offpolicy


def eval(
    input_cfg: Source,
    seed: int | None = None,
    env_setting: Sequence[Any] | None = None,
    model: nn.Module | None = None,
    state_dict: Mapping[str, Any] | None = None,
    load_path: str | os.PathLike[str] | None = None,
    replay_path: str | None = None,
) -> float:
    """Print and return the mean return of `env.n_evaluator_episode` episodes. Nothing is written.

    Args:
        state_dict: What a view's `state_dict()` returned, or a checkpoint's content.
        load_path: Otherwise, a checkpoint or a run's folder; by default, the config's `load_path`.
    """
    if replay_path:
        raise ConfigError("eval records no video. Leave replay_path out, and wrap the env in Gymnasium's RecordVideo.")
    given = open_source(input_cfg)
    if state_dict is None:
        paths = [load_path, *(lookup(given.main, key, None) for key in _LOAD_PATHS)]
        if (path := next(filter(None, paths), None)) is None:
            raise ConfigError("eval needs weights. Pass load_path, a checkpoint or a run's folder, or state_dict.")
        state_dict = read_checkpoint(checkpoint_in(Path(path).expanduser()))
    for key in _LOAD_PATHS:
        take(given.main, key)  # Or the notice would list it among the keys that do nothing.
    cfg, setting = _complete(given, env_setting, "evaluator", seed=seed)
    if not cfg.env.n_evaluator_episode:
        raise ConfigError("env.n_evaluator_episode is 0, so eval has nothing to play. Raise it.")
    cfg.runtime.resume = False
    with isolated_randomness():
        policy: Policy = POLICY_REGISTRY.resolve(cfg.policy.type)(cfg.policy, model)
    policy.eval_mode.load_state_dict(state_dict)
    ctx = OnlineRLContext()
    with closing((setting.manager if setting else create_env_manager)(cfg.env, "evaluator")) as env:
        interaction_evaluator(cfg, policy.eval_mode, env)(ctx)
    print(f"Mean return of {cfg.env.n_evaluator_episode} episodes: {ctx.eval_value:.6g}")
    return float(ctx.eval_value)


def _complete(given: Given, env_setting: Any, role: str, **arguments: Any) -> tuple[Any, EnvSetting | None]:
    given.main.update({name: copy_tree(value) for name, value in arguments.items() if value is not None})
    if env_setting is None:
        return complete_config(given), None
    setting = EnvSetting(env_setting)
    setting.describe_in(given)
    return complete_config(given, spaces=setting.spaces(role)), setting


def _train(
    source: Source,
    seed: int | None,
    env_setting: Sequence[Any] | None,
    model: nn.Module | None,
    max_train_iter: float | None,
    max_env_step: float | None,
    *,
    dynamic_seed: bool = True,
    with_reward_model: bool = False,
) -> Policy:
    given = open_source(source)
    limits = {"max_train_iter": max_train_iter, "max_env_step": max_env_step}
    cfg, setting = _complete(given, env_setting, "collector", seed=seed, **limits)
    if with_reward_model and cfg.reward_model is None:
        raise ConfigError("The config has no section reward_model. Add it, or call serial_pipeline.")
    unread = [("policy", "other", "her"), *([] if with_reward_model else [("reward_model",)])]
    for key in unread if given.create else ():
        if lookup(cfg, key, None) is not None:
            logger.warning("The run uses %s, which DI-engine's entry of this name would ignore.", ".".join(key))
    if cfg.runtime.resume:
        check_changes(cfg)
    else:
        cfg.exp_name = claim_folder(cfg.exp_name, renew=True)
    return pipeline.train(cfg, pipeline.OwnParts(model, setting, dynamic_seed))

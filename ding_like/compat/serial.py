"""DI-engine's entry functions. The config picks the pipeline, which is the one that the command line runs."""

import logging
import math
import numbers
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from ding_like.compat.env_setting import EnvSetting
from ding_like.config.classes import find_policy
from ding_like.config.compile import complete_config
from ding_like.config.di_engine.create_config import gather_types
from ding_like.config.di_engine.offline import GENERATION_KEYS, LOAD_HOOK, SAVE_PATHS, WEIGHT_PATHS
from ding_like.config.files.sources import Given, Source, open_source
from ding_like.config.problems import Problems, show
from ding_like.config.run_folder.finding import checkpoint_in
from ding_like.config.run_folder.folder import claim_folder, start_if_never_begun
from ding_like.config.tree import CompleteConfig, Key, copy_tree, lookup, take
from ding_like.data import offline_data_save_type
from ding_like.data.datasets.writers import demos_path
from ding_like.envs import VecEnv, create_env_manager
from ding_like.executor import Executor
from ding_like.framework import OnlineRLContext, task
from ding_like.framework.middleware import interaction_evaluator
from ding_like.framework.middleware.arguments import connect_env
from ding_like.framework.middleware.offline import collected_dataset, require_savable
from ding_like.paths import anchored, anchoring
from ding_like.policy import Policy
from ding_like.policy.checkpoint import read_checkpoint
from ding_like.policy.memory import Memory
from ding_like.recipes import UserParts, train
from ding_like.rollout.loop import roll_out_rows
from ding_like.utils.batch import Batch
from ding_like.utils.errors import ConfigError
from ding_like.utils.files import refuse_existing
from ding_like.utils.registry import POLICY_REGISTRY
from ding_like.utils.streams import derive_seed, isolated_randomness
from ding_like.utils.terminal import forgiving_output

logger = logging.getLogger("ding_like")

_LOAD_PATHS = (("policy", "learn", "learner", "load_path"), ("policy", "load_path"), LOAD_HOOK)
_HER, _REWARD_MODEL = ("policy", "other", "her"), ("reward_model",)


@anchoring()
def serial_pipeline(
    input_cfg: Source,
    seed: int | None = None,
    env_setting: Sequence[Any] | None = None,
    model: nn.Module | None = None,
    max_train_iter: float | None = None,
    max_env_step: float | None = None,
    dynamic_seed: bool = True,
) -> Policy:
    """Train an online algorithm until `env.stop_value` or a limit is reached, and return the policy.

    This runs the same pipeline as `ding-like train`, and writes the same run folder. If the folder is already in use,
    the run gets a new one with a timestamp. The config decides the stages, so `reward_model` and `policy.other.her`
    take effect in every online entry function.

    A run that uses `env_setting`, `model` or `dynamic_seed=False` cannot be resumed from the command line. Repeat the
    same call with `runtime.resume` set in the config.

    Args:
        input_cfg: `(main_config, create_config)` as a tuple or a list, a path, or anything else that `load_config`
            takes.
        seed: Replaces the config's seed.
        env_setting: `(env_class, collector_cfgs, evaluator_cfgs)`. Each env is `env_class(cfg=its_config)`.
        model: A network to train in place of the one that `policy.model` describes.
        max_train_iter: Replaces the config's limit on updates.
        max_env_step: Replaces the config's limit on env steps.
        dynamic_seed: If false, each training env starts all its episodes from the same seed.
    """
    cfg, setting = _complete_online(input_cfg, env_setting, seed, max_train_iter, max_env_step, _HER, _REWARD_MODEL)
    return _run(cfg, UserParts(model, setting, dynamic_seed=dynamic_seed))


serial_pipeline_onpolicy = serial_pipeline


@anchoring()
def serial_pipeline_reward_model_offpolicy(
    input_cfg: Source,
    seed: int | None = None,
    env_setting: Sequence[Any] | None = None,
    model: nn.Module | None = None,
    max_train_iter: float | None = None,
    max_env_step: float | None = None,
) -> Policy:
    """`serial_pipeline`, for a config that has a `reward_model`."""
    cfg, setting = _complete_online(input_cfg, env_setting, seed, max_train_iter, max_env_step, _HER)
    if cfg.reward_model is None:
        raise ConfigError("The config has no section reward_model. Add it, or call serial_pipeline.")
    return _run(cfg, UserParts(model, setting))


serial_pipeline_reward_model_onpolicy = serial_pipeline_reward_model_offpolicy


@anchoring()
def serial_pipeline_offline(
    input_cfg: Source,
    seed: int | None = None,
    env_setting: Sequence[Any] | None = None,
    model: nn.Module | None = None,
    max_train_iter: float | None = None,
) -> tuple[Policy, bool]:
    """Train on the config's data for `policy.learn.train_epoch` epochs. The arguments are `serial_pipeline`'s.

    Returns the policy, and whether it reached `env.stop_value` or `max_train_iter`.
    """
    given = open_source(input_cfg)
    _require_kind(given, offline=True)
    cfg, setting = _complete(given, env_setting, "evaluator", seed=seed, max_train_iter=max_train_iter)
    policy, ctx = _run(cfg, UserParts(model, setting)), task.ctx
    is_solved = ctx.last_eval_iter > 0 and ctx.last_eval_value >= cfg.env.stop_value
    return policy, bool(is_solved or ctx.train_iter >= (cfg.max_train_iter or math.inf))


@anchoring()
@forgiving_output()
def collect_demo_data(
    input_cfg: Source,
    seed: int | None,
    collect_count: int,
    expert_data_path: str | os.PathLike[str] | None = None,
    env_setting: Sequence[Any] | None = None,
    model: nn.Module | None = None,
    state_dict: Mapping[str, Any] | None = None,
    state_dict_path: str | os.PathLike[str] | None = None,
    *,
    force: bool = False,
) -> Path:
    """Write exactly `collect_count` steps of a trained policy to an HDF5 file, and return its path.

    The policy explores as in training. As in DI-engine, Q-learning uses an `eps` of 0, whatever `other.eps.collect`
    says.

    The file holds single steps, with actions in the env's own units. You can therefore train on it with any `nstep`,
    and with or without `act_scale`. Files that DI-engine wrote need more care:

    - A file written with `act_scale` holds actions from -1 to 1. Train on it with `act_scale` too.
    - A file collected with `nstep` above 1 cannot be read. Collect it again with `nstep=1`.

    Args:
        expert_data_path: By default, the config's `policy.collect.save_path`. `X.pkl` becomes `X_demos.hdf5`.
        state_dict: The weights: the result of `policy.collect_mode.state_dict()`, or a loaded checkpoint.
        state_dict_path: A checkpoint or a run's folder, used if there is no `state_dict`. By default, the config's
            `collect.state_dict_path`, `collect.model_path` or `load_path`.
        force: Replace the file if it exists.
    """
    is_number = isinstance(collect_count, numbers.Real) and not isinstance(collect_count, bool)
    if not (is_number and collect_count >= 1 and collect_count % 1 == 0):
        raise ConfigError(f"collect_count should be a whole number from 1 up, but is {show(collect_count)}.")
    given = open_source(input_cfg)
    if (path := expert_data_path or _first_of(given, SAVE_PATHS)) is None:
        raise ConfigError("collect_demo_data needs a file. Pass expert_data_path, or set policy.collect.save_path.")
    refuse_existing(demos_path(anchored(path)), force)
    if state_dict is None:
        if (weights := state_dict_path or _first_of(given, (*WEIGHT_PATHS, *_LOAD_PATHS))) is None:
            raise ConfigError(
                "collect_demo_data needs weights. Pass state_dict_path, a checkpoint or a run's folder, or state_dict."
            )
        state_dict = read_checkpoint(checkpoint_in(anchored(weights)))
    cfg, setting = _complete_for_acting(given, env_setting, "collector", seed)
    with (
        isolated_randomness(derive_seed(cfg.seed, "collector", "globals")),
        closing((setting.manager if setting else create_env_manager)(cfg.env, "collector")) as manager,
    ):
        policy: Policy = POLICY_REGISTRY.resolve(cfg.policy.type)(cfg.policy, model)
        policy.configure(cfg.seed, Executor(), None)
        env = connect_env(collect_demo_data, cfg, policy, manager, "collector")
        policy.collect_mode.load_state_dict(state_dict)
        spaces = env.observation_space, env.action_space
        require_savable(spaces[1])
        rows = _demonstrate(policy, env, int(collect_count))
    written = offline_data_save_type(collected_dataset(rows, *spaces), path, force=force)
    print(f"Wrote {len(rows):,} transitions to {written}")
    return written


@anchoring()
@forgiving_output()
def eval(
    input_cfg: Source,
    seed: int | None = None,
    env_setting: Sequence[Any] | None = None,
    model: nn.Module | None = None,
    state_dict: Mapping[str, Any] | None = None,
    load_path: str | os.PathLike[str] | None = None,
    replay_path: str | None = None,
) -> float:
    """Print and return the mean return of `env.n_evaluator_episode` episodes. No file is written.

    Args:
        state_dict: The weights: the result of `policy.eval_mode.state_dict()`, or a loaded checkpoint.
        load_path: A checkpoint or a run's folder, used if there is no `state_dict`. By default, the config's
            `load_path`.
        replay_path: Not supported. Use `ding-like eval RUN --video FILE`.
    """
    if replay_path:
        raise ConfigError("eval records no video. Leave replay_path out, and use `ding-like eval RUN --video FILE`.")
    given = open_source(input_cfg)
    if state_dict is None:
        if (path := load_path or _first_of(given, _LOAD_PATHS)) is None:
            raise ConfigError("eval needs weights. Pass load_path, a checkpoint or a run's folder, or state_dict.")
        state_dict = read_checkpoint(checkpoint_in(anchored(path)))
    cfg, setting = _complete_for_acting(given, env_setting, "evaluator", seed)
    if not cfg.env.n_evaluator_episode:
        raise ConfigError("env.n_evaluator_episode is 0, so eval has nothing to play. Raise it.")
    with isolated_randomness():
        policy: Policy = POLICY_REGISTRY.resolve(cfg.policy.type)(cfg.policy, model)
    policy.eval_mode.load_state_dict(state_dict)
    ctx = OnlineRLContext()
    with closing((setting.manager if setting else create_env_manager)(cfg.env, "evaluator")) as env:
        interaction_evaluator(cfg, policy.eval_mode, env)(ctx)
    print(f"Mean return of {cfg.env.n_evaluator_episode} episodes: {ctx.eval_value:.6g}")
    return float(ctx.eval_value)


def _demonstrate(policy: Policy, env: VecEnv, count: int) -> Batch:
    """Return exactly `count` transitions. The normalisers stay as they are, which under a collector they would not."""
    # As in DI-engine, Q-learning takes no random actions here.
    act: Any = partial(policy.explore, eps=0.0) if policy.epsilon_greedy else policy.explore
    env.launch()
    if policy.state_size:
        act = Memory(policy.state_size, range(env.env_num)).following(env, act)
    return roll_out_rows(env, act, count, ("action",), policy.reset)


def _first_of(given: Given, keys: Iterable[Key]) -> Any:
    return next(filter(None, (lookup(given.main, key, None) for key in keys)), None)


def _complete_for_acting(
    given: Given, env_setting: Sequence[Any] | None, role: str, seed: int | None
) -> tuple[CompleteConfig, EnvSetting | None]:
    for key in _LOAD_PATHS:
        take(given.main, key)  # Or the notice would list it among the keys that do nothing.
    cfg, setting = _complete(given, env_setting, role, GENERATION_KEYS, seed=seed)
    cfg.runtime.resume = False
    return cfg, setting


def _complete(
    given: Given, env_setting: Sequence[Any] | None, role: str, read: Collection[Key] = (), **arguments: float | None
) -> tuple[CompleteConfig, EnvSetting | None]:
    given.main.update({name: copy_tree(value) for name, value in arguments.items() if value is not None})
    if env_setting is None:
        return complete_config(given, read=read), None
    setting = EnvSetting(env_setting)
    setting.describe_in(given)
    return complete_config(given, spaces=setting.spaces(role), read=read), setting


def _require_kind(given: Given, offline: bool) -> None:
    """Refuse the other kind of algorithm, before its config's lesser misfits hide that."""
    tree = {"policy": copy_tree(given.main.get("policy"))}
    gather_types(tree, {"policy": given.create.get("policy")}, Problems())
    try:
        is_offline = find_policy(tree).data_spec.offline
    except ConfigError:  # Completing the config reports it, beside any other problem.
        return
    if is_offline and not offline:
        raise ConfigError(f"{tree['policy']['type']} learns from logged data. Call serial_pipeline_offline.")
    if offline and not is_offline:
        raise ConfigError(
            f"{tree['policy']['type']} learns from an env. Call serial_pipeline, or take an offline algorithm, such "
            "as cql."
        )


def _complete_online(
    source: Source,
    env_setting: Sequence[Any] | None,
    seed: int | None,
    max_train_iter: float | None,
    max_env_step: float | None,
    *ignored_there: Key,
) -> tuple[CompleteConfig, EnvSetting | None]:
    _require_kind(given := open_source(source), offline=False)
    limits = {"max_train_iter": max_train_iter, "max_env_step": max_env_step}
    cfg, setting = _complete(given, env_setting, "collector", (), seed=seed, **limits)
    for key in ignored_there if given.create else ():
        if lookup(cfg, key, None) is not None:
            logger.warning("The run uses %s, which DI-engine's entry of this name would ignore.", ".".join(key))
    return cfg, setting


def _run(cfg: CompleteConfig, parts: UserParts) -> Policy:
    start_if_never_begun(cfg)
    if not cfg.runtime.resume:
        cfg.exp_name = claim_folder(cfg.exp_name, renew=True)
    policy = train(cfg, parts)
    assert isinstance(policy, Policy)
    return policy

"""Builds, from the `env` section of a config, the managers in which one object holds all the envs."""

import copy
import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from ding_like import envs
from ding_like.config.schema import EnvConfig
from ding_like.config.tree import copy_tree
from ding_like.envs.batched_env import BatchedEnv
from ding_like.envs.core.seeds import episode_seed
from ding_like.envs.core.settings import read_settings
from ding_like.envs.core.vec_env import VecEnv
from ding_like.envs.faults import raise_fault
from ding_like.envs.gymnasium_ids import check_kwargs, make_vector_from_spec, parameters_of
from ding_like.envs.single.sources import Section, Source, find_source, name_of
from ding_like.utils.errors import ConfigError, did_you_mean
from ding_like.utils.extras import import_extra
from ding_like.utils.streams import isolated_randomness

_DEFAULTS = (("env_wrapper", "default"), ("use_mask", True))
_TRAINING_ONLY = ("episodic_life", "reward_clip", "reward_clipping")


def _batched_manager(source: type[BatchedEnv], env_cfg: Section, count: int) -> VecEnv:
    kwargs = read_kwargs(env_cfg, "A batched env", ("base",))
    check_kwargs(source.__name__, source, kwargs, also=("max_episode_steps",))
    sets_limit = "max_episode_steps" in kwargs and "max_episode_steps" not in (parameters_of(source) or {})
    limit = kwargs.pop("max_episode_steps") if sets_limit else None
    try:
        # The collector, the evaluator and a resumed run must get the same env from a constructor that draws.
        with isolated_randomness(0):
            env = source(**kwargs)
    except Exception as error:
        raise_fault(error, "The batched env, in its constructor,", "constructor", None)
    if sets_limit:
        env.max_episode_steps = limit if limit != -1 else None
    return envs.BatchedEnvManager(env, count, *manager_keys(env_cfg))


def vector_manager(env_cfg: Section, role: str, count: int, given: Source | None = None) -> VecEnv:
    """The manager of a Gymnasium id, or of a class or a factory that holds N envs."""
    if isinstance(source := given or find_source(env_cfg), type) and issubclass(source, BatchedEnv):
        return _batched_manager(source, env_cfg, count)
    kwargs = read_kwargs(env_cfg, "A vector env", ("base", "vector"))
    if isinstance(source, EnvSpec):
        is_native = kwargs.get("vectorization_mode") in (None, "vector_entry_point")
        if role == "evaluator" and str(source.vector_entry_point).startswith("ale_py.") and is_native:
            kwargs = {"reward_clipping": False} | _for_scoring(kwargs)
        return envs.VectorEnvManager(partial(make_vector_from_spec, source, kwargs), count, *manager_keys(env_cfg))
    name, parameters = name_of(source), parameters_of(source) or {}
    if "num_envs" not in parameters:
        raise ConfigError(
            f"env.manager.type=vector needs a Gymnasium id, or a factory that takes num_envs, and {name} is neither. "
            "Use env.manager.type=base or subprocess."
        )
    supplied = {key: 1 for key in ("num_envs", "seed") if key in parameters}
    check_kwargs(name, source, supplied | kwargs, also=())

    def build(num_envs: int, seed: int) -> Any:
        sizing = {key: value for key, value in (("num_envs", num_envs), ("seed", seed)) if key in supplied}
        return source(**sizing | copy.deepcopy(kwargs))

    return envs.VectorEnvManager(build, count, *manager_keys(env_cfg))


def pool_manager(env_cfg: Section, role: str, count: int) -> VecEnv:
    kwargs = read_kwargs(env_cfg, "EnvPool", ("envpool",))
    envpool, task = import_extra("envpool", "envpool", "env.manager.type=envpool"), env_cfg.get("env_id")
    if env_cfg.get("type") or not task:
        raise ConfigError("env.manager.type=envpool needs one of EnvPool's tasks in env.env_id, and no env.type.")
    if task not in (tasks := envpool.list_all_envs()):
        raise ConfigError(f"EnvPool has no task '{task}'.{did_you_mean(task, tasks)}")
    if "seed" in kwargs:
        raise ConfigError("EnvPool's seed derives from the run's. Remove env.kwargs.seed, and set seed.")
    if role == "evaluator":
        kwargs = _for_scoring(kwargs)

    def build(num_envs: int, seed: int) -> VectorEnv:
        try:
            # EnvPool's own rule, seed + index, would let pools share streams.
            seeds = [episode_seed(seed, index) for index in range(num_envs)]
            pool = envpool.make_gymnasium(task, num_envs=num_envs, seed=seeds, **kwargs)
        except (AssertionError, TypeError, ValueError) as error:
            raise ConfigError(f"EnvPool's {task} refuses env.kwargs {kwargs}: {error}") from error
        with warnings.catch_warnings():  # It builds its spaces at first use, from bounds of the wrong dtype.
            warnings.filterwarnings("ignore", ".*precision lowered")
            _ = pool.observation_space, pool.action_space
        return pool

    return envs.VectorEnvManager(build, count, *manager_keys(env_cfg))


def _for_scoring(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Turn off ALE's and EnvPool's aids to learning: a score is that of a whole game, as the game gives it."""
    return {key: False if key in _TRAINING_ONLY else value for key, value in kwargs.items()}


def manager_keys(env_cfg: Section) -> tuple[Any, bool]:
    return env_cfg.get("manager"), env_cfg.get("use_mask", True) and env_cfg.get("mask_in_info", True)


def read_kwargs(env_cfg: Section, subject: str, manager_types: tuple[str, ...]) -> dict[str, Any]:
    """Return a copy of `env.kwargs`, after refusing the settings that would have no effect."""
    if (kind := read_settings(env_cfg.get("manager"))[0].type) not in manager_types:
        raise ConfigError(f"{subject} does not run under env.manager.type={kind}. Set that to {manager_types[-1]}.")
    for key, value in env_cfg.items():
        if key not in EnvConfig.model_fields and value and (key, value) not in _DEFAULTS:
            raise ConfigError(f"{subject} does not read env.{key}. Remove it; the env's arguments go in env.kwargs.")
    kwargs = copy_tree(env_cfg.get("kwargs") or {}, copy_objects=True)
    if "num_envs" in kwargs:
        raise ConfigError("Remove env.kwargs.num_envs, and set env.collector_env_num and env.evaluator_env_num.")
    return kwargs

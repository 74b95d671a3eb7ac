"""Builds, from the `env` section of a config, the managers of vector envs and EnvPool."""

import copy
import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from ding_like.envs.core.section import manager_keys, read_kwargs
from ding_like.envs.core.seeds import episode_seed
from ding_like.envs.gymnasium_ids import check_kwargs, make_vector_from_spec, parameters_of
from ding_like.envs.single.sources import Source, name_of
from ding_like.envs.vector.manager import VectorEnvManager
from ding_like.utils.errors import ConfigError, did_you_mean
from ding_like.utils.extras import import_extra

_TRAINING_ONLY = ("episodic_life", "reward_clip", "reward_clipping")


def vector_manager(source: Source, env_cfg: Mapping[str, Any], role: str, count: int) -> VectorEnvManager:
    kwargs = read_kwargs(env_cfg, "A vector env", ("base", "vector"))
    if isinstance(source, EnvSpec):
        if role == "evaluator" and str(source.vector_entry_point).startswith("ale_py.") and _is_native(kwargs):
            kwargs = {"reward_clipping": False} | _for_scoring(kwargs)
        return VectorEnvManager(partial(make_vector_from_spec, source, kwargs), count, *manager_keys(env_cfg))
    name, parameters = name_of(source), parameters_of(source) or {}
    if "num_envs" not in parameters:
        raise ConfigError(
            f"env.manager.type=vector needs a Gymnasium id, or a factory that takes num_envs, and {name} is neither. "
            "Use env.manager.type=base or subprocess."
        )
    supplied = {key: 1 for key in ("num_envs", "seed") if key in parameters}
    check_kwargs(name, source, supplied | kwargs, also=())

    def build(num_envs: int, seed: int) -> VectorEnv:
        given = {key: value for key, value in (("num_envs", num_envs), ("seed", seed)) if key in supplied}
        return source(**given | copy.deepcopy(kwargs))

    return VectorEnvManager(build, count, *manager_keys(env_cfg))


def pool_manager(env_cfg: Mapping[str, Any], role: str, count: int) -> VectorEnvManager:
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

    return VectorEnvManager(build, count, *manager_keys(env_cfg))


def _for_scoring(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Turn off ALE's and EnvPool's aids to learning: a score is that of a whole game, as the game gives it."""
    return {key: False if key in _TRAINING_ONLY else value for key, value in kwargs.items()}


def _is_native(kwargs: Mapping[str, Any]) -> bool:
    return kwargs.get("vectorization_mode") in (None, "vector_entry_point")

"""Builds the manager that the `env` section of a config asks for."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

from ding_like.config.tree import copy_tree
from ding_like.envs.batched_env import BatchedEnv
from ding_like.envs.core.settings import check_role, read_settings
from ding_like.envs.core.vec_env import VecEnv
from ding_like.envs.gymnasium_ids import parameters_of
from ding_like.envs.serial.ding_api import BaseEnvManagerV2
from ding_like.envs.single.description import SpacePair
from ding_like.envs.single.sources import env_factories, find_source, import_names
from ding_like.utils.errors import ConfigError
from ding_like.utils.registry import ENV_MANAGER_REGISTRY
from ding_like.utils.streams import isolated_randomness

Section = Mapping[str, Any]


def create_env_manager(env_cfg: Section, role: str) -> VecEnv:
    """Return the manager, not yet seeded or launched, for the role "collector" or "evaluator"."""
    check_role(role)
    manager = _build(env_cfg, role)
    manager.section = copy_tree(env_cfg)
    return manager


def probe_spaces(env_cfg: Section) -> SpacePair:
    """Return the observation and action spaces of an env that is built and closed for the purpose."""
    with isolated_randomness(), closing(_build({**env_cfg, "collector_env_num": 1}, "collector")) as manager:
        manager.seed(0)
        return manager.observation_space, manager.action_space


def _build(env_cfg: Section, role: str) -> VecEnv:
    import_names(env_cfg)  # They may register the manager.
    kind, count = read_settings(env_cfg.get("manager"))[0].type, env_cfg.get(f"{role}_env_num", 1)
    if not isinstance(manager := ENV_MANAGER_REGISTRY.resolve(kind)(env_cfg, role, count), VecEnv):
        raise ConfigError(f"env.manager.type={kind} built a {type(manager).__name__}. Subclass ding_like.envs.VecEnv.")
    return manager


# The entries of ENV_MANAGER_REGISTRY. Each imports its manager only when it is asked for.


def in_process(env_cfg: Section, role: str, count: int) -> VecEnv:
    return _as_one(env_cfg, role, count) or BaseEnvManagerV2(env_factories(env_cfg, role), env_cfg.get("manager"))


def in_workers(env_cfg: Section, role: str, count: int) -> VecEnv:
    from ding_like.envs.workers.manager import SubprocessEnvManagerV2

    return _as_one(env_cfg, role, count) or SubprocessEnvManagerV2(env_factories(env_cfg, role), env_cfg.get("manager"))


def as_vector(env_cfg: Section, role: str, count: int) -> VecEnv:
    from ding_like.envs.vector.factory import vector_manager

    return _as_one(env_cfg, role, count) or vector_manager(find_source(env_cfg), env_cfg, role, count)


def is_batched(env_cfg: Section) -> bool:
    """Whether the config names a class or a factory that itself holds N envs."""
    source = find_source(env_cfg)
    takes_count = "num_envs" in (parameters_of(source) or {}) and "num_envs" not in (env_cfg.get("kwargs") or {})
    return takes_count or (isinstance(source, type) and issubclass(source, BatchedEnv))


def _as_one(env_cfg: Section, role: str, count: int) -> VecEnv | None:
    """Return the manager of a batched env, or None for any other."""
    source = find_source(env_cfg)
    if isinstance(source, type) and issubclass(source, BatchedEnv):
        from ding_like.envs.batched.factory import batched_manager

        return batched_manager(source, env_cfg, count)
    if is_batched(env_cfg):
        from ding_like.envs.vector.factory import vector_manager

        return vector_manager(source, env_cfg, role, count)
    return None

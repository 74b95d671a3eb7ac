"""Builds the manager that the `env` section of a config asks for."""

import inspect
from collections.abc import Callable
from contextlib import closing

from ding_like import envs
from ding_like.config.own_keys import as_stored, without_own_keys
from ding_like.config.tree import copy_tree
from ding_like.envs.array_factory import vector_manager
from ding_like.envs.batched_env import BatchedEnv
from ding_like.envs.core.settings import check_role, read_settings, section_for
from ding_like.envs.core.vec_env import VecEnv
from ding_like.envs.gymnasium_ids import parameters_of
from ding_like.envs.single.description import SpacePair
from ding_like.envs.single.sources import Section, Source, env_factories, find_source, import_names
from ding_like.utils.errors import ConfigError
from ding_like.utils.registry import ENV_MANAGER_REGISTRY
from ding_like.utils.streams import isolated_randomness

Builder = Callable[[Section, str, int], VecEnv]
"""Makes a manager from an env section, a role and the number of envs."""


def create_env_manager(env_cfg: Section, role: str, build: Builder | None = None) -> VecEnv:
    """Build the manager that the `env` section of a config describes. It is not yet seeded or launched.

    ```python
    import numpy as np

    from ding_like.envs import create_env_manager

    envs = create_env_manager({"env_id": "CartPole-v1", "collector_env_num": 4}, "collector")
    envs.seed(0)
    envs.launch()
    step = envs.advance(envs.action_layout.sample(np.random.default_rng(0), 4))
    assert step.next_obs.shape == (4, 4)
    envs.close()
    ```

    | Manager | Steps | Chosen by |
    |---|---|---|
    | `BaseEnvManagerV2` | Single envs, in this process | `manager.type: base`, the default |
    | `SubprocessEnvManagerV2` | Single envs, in worker processes | `manager.type: subprocess` |
    | `VectorEnvManager` | A vector env | `manager.type: vector` or `envpool`, or a factory that takes `num_envs` |
    | `BatchedEnvManager` | A `BatchedEnv` | Naming such an env |

    For games, use `create_game_manager`. Every env must be a separate object: a collector and an evaluator cannot
    share one.

    Args:
        env_cfg: The `env` section.
        role: `"collector"` for `collector_env_num` envs, or `"evaluator"` for `evaluator_env_num`.
        build: A function of `(env_cfg, role, count)` to use in place of the manager that `env.manager.type` names.
    """
    check_role(role)
    env_cfg = as_stored(env_cfg, {})
    manager = _build(section_for(env_cfg, role), role, build)
    manager.section, manager.role = copy_tree(env_cfg), role
    manager.measure(without_own_keys(env_cfg).get("info_keys"))
    return manager


def probe_spaces(env_cfg: Section) -> SpacePair:
    """Return the observation and action spaces of an env that is built and closed for the purpose."""
    with isolated_randomness(), closing(_build({**env_cfg, "collector_env_num": 1}, "collector")) as manager:
        manager.seed(0)
        return manager.observation_space, manager.action_space


def _build(env_cfg: Section, role: str, build: Builder | None = None) -> VecEnv:
    import_names(env_cfg)  # They may register the manager.
    kind, count = read_settings(env_cfg.get("manager"))[0].type, env_cfg.get(f"{role}_env_num", 1)
    build = build or ENV_MANAGER_REGISTRY.resolve(kind)
    try:
        inspect.signature(build).bind(env_cfg, role, count)
    except TypeError:
        raise ConfigError(
            f"env.manager.type={kind} cannot be called with (env_cfg, role, count). Name a subclass of "
            "ding_like.envs.VecEnv that takes these, or a function that builds a manager from them."
        ) from None
    if not isinstance(manager := build(env_cfg, role, count), VecEnv):
        raise ConfigError(f"env.manager.type={kind} built a {type(manager).__name__}. Subclass ding_like.envs.VecEnv.")
    return manager


def plain_manager(env_cfg: Section, role: str, count: int, source: Source | None = None) -> VecEnv:
    """The manager of the types `base` and `subprocess`. `source` takes the place of what the section names."""
    if is_batched(env_cfg, source):
        return vector_manager(env_cfg, role, count, source)
    in_workers = read_settings(env_cfg.get("manager"))[0].type == "subprocess"
    kind = envs.SubprocessEnvManagerV2 if in_workers else envs.BaseEnvManagerV2
    return kind(env_factories(env_cfg, role, source), env_cfg.get("manager"))


def is_batched(env_cfg: Section, source: Source | None = None) -> bool:
    """Whether the config names a class or a factory that itself holds N envs."""
    source = source or find_source(env_cfg)
    takes_count = "num_envs" in (parameters_of(source) or {}) and "num_envs" not in (env_cfg.get("kwargs") or {})
    return takes_count or (isinstance(source, type) and issubclass(source, BatchedEnv))

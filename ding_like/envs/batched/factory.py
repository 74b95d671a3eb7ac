"""Builds the manager of a batched env from the `env` section of a config."""

from collections.abc import Mapping
from typing import Any

from ding_like.envs.batched.manager import BatchedEnvManager
from ding_like.envs.batched_env import BatchedEnv
from ding_like.envs.core.section import manager_keys, read_kwargs
from ding_like.envs.faults import raise_fault
from ding_like.envs.gymnasium_ids import check_kwargs, parameters_of
from ding_like.utils.streams import isolated_randomness


def batched_manager(source: type[BatchedEnv], env_cfg: Mapping[str, Any], count: int) -> BatchedEnvManager:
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
    return BatchedEnvManager(env, count, *manager_keys(env_cfg))

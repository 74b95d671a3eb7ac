"""Checking and connecting what the stock middleware are given."""

import contextlib
from typing import Any

import torch
from gymnasium.vector import VectorEnv

from ding_like import envs
from ding_like.config.choices import note_reader
from ding_like.config.saving import to_plain
from ding_like.data.buffer.sequences import Window
from ding_like.envs.core.admission import admit_to_new_run, bounds_as_begun, refuse_shared_envs
from ding_like.executor import Executor, choose_executor
from ding_like.executor.threads import fastest_threads
from ding_like.framework.experiment import Experiment
from ding_like.framework.run import EnvClaim
from ding_like.policy.base import Policy
from ding_like.policy.views import View
from ding_like.policy.work import multiplications_per_row
from ding_like.spaces import space_to_dict
from ding_like.utils.errors import ConfigError, PipelineError
from ding_like.utils.streams import derive_seed, isolated_randomness


def require_config(user: object, cfg: Any) -> None:
    if not hasattr(cfg, "runtime") or not hasattr(cfg, "policy"):
        raise PipelineError(
            f"{type(user).__name__} needs the whole config, as load_config or compile_config returns it."
        )
    if cfg.runtime.resume and Experiment.current is None and cfg is not Experiment.latest_cfg:
        raise PipelineError(
            "runtime.resume is true, but only ding_init takes and restores snapshots. Call ding_init(cfg) before "
            f"building {type(user).__name__}; a run that began without it cannot be resumed."
        )
    note_reader(user, cfg)


def policy_of(user: object, view: Any, mode: str, cfg: Any = None) -> Policy:
    """Return the policy behind a view, after giving it the run's seed and executor."""
    policy = view.policy if isinstance(view, View) else view
    if not isinstance(policy, Policy) or (policy is not view and view.mode != mode):
        given = f"policy.{view.mode}" if isinstance(view, View) else f"a {type(view).__name__}"
        raise PipelineError(f"{type(user).__name__} takes policy.{mode}, but was given {given}.")
    if cfg is not None:
        require_config(user, cfg)
        if not policy.configured:
            budget = cfg.max_train_iter if policy.data_spec.offline else cfg.max_env_step
            policy.configure(cfg.seed, _executor_for(policy, cfg), budget)
    return policy


def _executor_for(policy: Policy, cfg: Any) -> Executor:
    window = policy.window or Window(1)
    return choose_executor(cfg, policy.device, window.burn_in + window.length)


def connect_env(user: object, cfg: Any, policy: Policy, env: Any, role: str) -> Any:
    """Return the manager, seeded unless the script has done that. Refuse it if its spaces do not fit the policy."""
    env = envs.VectorEnvManager(env) if isinstance(env, VectorEnv) else env
    if not hasattr(env, "advance"):
        raise PipelineError(
            f"{type(user).__name__} takes an env manager, but was given a {type(env).__name__}. "
            f"Use create_env_manager(cfg.env, '{role}'), or BaseEnvManagerV2([make_env])."
        )
    try:
        if not env.seeded:
            env.seed(derive_seed(cfg.seed, role, "envs"))
        if not cfg.runtime.resume:
            admit_to_new_run(env)
        with isolated_randomness():
            squashed_before = cfg.runtime.resume and policy.needs_bounded_actions
            policy.bind(env.observation_space, bounds_as_begun(env) if squashed_before else env.action_space)
            if role == "evaluator" or not policy.data_spec.offline:  # A simulator is not the env that the data is from.
                note_env(policy, env, role)
    except BaseException:
        env.close()
        raise
    use_threads(cfg, policy)
    return env


def note_env(policy: Policy, env: Any, role: str) -> None:
    """Let the policy's checkpoints tell which env this was, to whoever deploys or scores them."""
    section, raw_spaces = env.section, None
    if raw := env.raw_spaces:
        with contextlib.suppress(ConfigError):  # Wrappers are there to make such a space one that we take.
            raw_spaces = [space_to_dict(space) for space in raw]
    record = {"description": env.description, "section": section and to_plain(section), "raw_spaces": raw_spaces}
    policy.envs = {**policy.envs, role: record}


def use_threads(cfg: Any, policy: Policy) -> None:
    if cfg.runtime.threads is None:
        work = multiplications_per_row(policy) * policy.settings.learn.batch_size if policy.device.type == "cpu" else 0
        cfg.runtime.threads = fastest_threads(work)
    torch.set_num_threads(cfg.runtime.threads)


def claim_env(user: Any, ctx: Any) -> int:
    """Refuse a manager that both collects and evaluates. Returns its rank among the managers of the same role."""
    claims = ctx.run.envs
    if any(env is user.env and role != user.role for env, role in claims):
        raise PipelineError(
            "The collector and the evaluator share one env manager, so evaluation would restart the training "
            "episodes. Give each its own."
        )
    if not any(env is user.env for env, _ in claims):
        claims.append(EnvClaim(user.env, user.role))
    refuse_shared_envs([env for env, _ in claims])
    user.env.adopt_bounds(user.policy.actions.space)
    return [env is user.env for env, role in claims if role == user.role].index(True)

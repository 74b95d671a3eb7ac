"""Checking and connecting what the stock middleware are given."""

import contextlib

import torch
from easydict import EasyDict
from gymnasium.vector import VectorEnv

from ding_like import envs
from ding_like.config.choices import note_reader
from ding_like.config.files.saving import plain_env
from ding_like.config.own_keys import without_own_keys
from ding_like.config.tree import CompleteConfig
from ding_like.envs import VecEnv
from ding_like.envs.core.admission import admit_to_new_run, bounds_as_begun, refuse_shared_envs
from ding_like.executor import Executor, choose_executor
from ding_like.executor.threads import fastest_threads
from ding_like.framework.context import Context
from ding_like.framework.declarations import Middleware
from ding_like.framework.experiment import Experiment
from ding_like.policy.base import Policy
from ding_like.policy.model_checks import multiplications_per_row
from ding_like.policy.views import View
from ding_like.spaces import space_to_dict
from ding_like.utils.errors import ConfigError, PipelineError
from ding_like.utils.streams import derive_seed, isolated_randomness

PolicyOrView = Policy | View
"""A view such as `policy.collect_mode`, or the policy itself."""
Envs = VecEnv | VectorEnv


def require_config(user: object, cfg: CompleteConfig) -> None:
    if not isinstance(cfg, EasyDict) or not {"runtime", "policy"} <= set(cfg):
        raise PipelineError(
            f"{type(user).__name__} needs the whole config, as load_config or compile_config returns it."
        )
    if cfg.runtime.resume and Experiment.current is None and cfg is not Experiment.latest_cfg:
        raise PipelineError(
            "runtime.resume is true, but only ding_init takes and restores snapshots. Call ding_init(cfg) before "
            f"building {type(user).__name__}; a run that began without it cannot be resumed."
        )
    note_reader(user, cfg)


def policy_of(user: object, view: object, mode: str, cfg: CompleteConfig | None = None) -> Policy:
    """Return the policy behind a view, after giving it the run's seed and executor."""
    policy = view.policy if isinstance(view, View) else view
    if not isinstance(policy, Policy) or (isinstance(view, View) and view.mode != mode):
        given = f"policy.{view.mode}" if isinstance(view, View) else f"a {type(view).__name__}"
        raise PipelineError(f"{type(user).__name__} takes policy.{mode}, but was given {given}.")
    if cfg is not None:
        require_config(user, cfg)
        if not policy.configured:
            _configure(policy, cfg, choose_executor(cfg, policy.device, steps_per_sample(policy)))
    return policy


def _configure(policy: Policy, cfg: CompleteConfig, executor: Executor) -> None:
    policy.configure(cfg.seed, executor, cfg.max_train_iter if policy.data_spec.offline else cfg.max_env_step)


def configure_again(policy: Policy, cfg: CompleteConfig) -> None:
    """Give an agent's policy its new budget. One that was not worth compiling for the last budget may be so now."""
    chosen = choose_executor(cfg, policy.device, steps_per_sample(policy))
    chosen.replaces_eager = cfg.runtime.executor == "auto"
    _configure(policy, cfg, policy.executor if policy.executor.traces and cfg.runtime.resume else chosen)


def steps_per_sample(policy: Policy) -> int:
    """Return the length of a replayed sequence, or 1. `n_sample` and `batch_size` count such samples."""
    return policy.window.burn_in + policy.window.length if policy.window else 1


def connect_env(user: object, cfg: CompleteConfig, policy: Policy, env: Envs, role: str) -> VecEnv:
    """Return the manager, seeded unless the script has done that. Refuse it if its spaces do not fit the policy."""
    env = envs.VectorEnvManager(env) if isinstance(env, VectorEnv) else env
    if not isinstance(env, VecEnv):
        raise PipelineError(
            f"{type(user).__name__} takes an env manager, but was given a {type(env).__name__}. "
            f"Use create_env_manager(cfg.env, '{role}'), or BaseEnvManagerV2([make_env])."
        )
    try:
        if not env.seeded:
            env.seed(derive_seed(cfg.seed, role, "envs"))
        env.measure(env.info_keys or without_own_keys(cfg.env).get("info_keys"))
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


def note_env(policy: Policy, env: VecEnv, role: str) -> None:
    """Record the env in the policy's checkpoints, for whoever deploys or scores them."""
    section, raw_spaces = env.section, None
    if raw := env.raw_spaces:
        with contextlib.suppress(ConfigError):  # Wrappers are there to make such a space one that we take.
            raw_spaces = [space_to_dict(space) for space in raw]
    description = env.description | ({"settings": env.find_settings()} if env.find_settings else {})
    record = {"description": description, "section": section and plain_env(section), "raw_spaces": raw_spaces}
    policy.envs = {**policy.envs, role: record}


def use_threads(cfg: CompleteConfig, policy: Policy) -> None:
    if cfg.runtime.threads is None:
        work = multiplications_per_row(policy) * policy.settings.learn.batch_size if policy.device.type == "cpu" else 0
        cfg.runtime.threads = fastest_threads(work)
    torch.set_num_threads(cfg.runtime.threads)


class EnvMiddleware(Middleware):
    """A middleware that steps `env` with `policy`, and closes it when the task stops."""

    env: VecEnv
    policy: Policy

    def claim_env(self, ctx: Context) -> int:
        """Refuse a manager that both collects and evaluates. Returns its rank among the managers of the same role."""
        roles = ctx._run.envs
        if roles.setdefault(self.env, self.role) != self.role:
            raise PipelineError(
                "The collector and the evaluator share one env manager, so evaluation would restart the training "
                "episodes. Give each its own."
            )
        refuse_shared_envs(list(roles))
        self.env.adopt_bounds(self.policy.actions.space)
        return [env for env, role in roles.items() if role == self.role].index(self.env)

    def on_close(self) -> None:
        self.env.release()

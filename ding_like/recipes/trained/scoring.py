"""Playing a trained policy in its env, on episodes that neither training nor its evaluations have seen."""

import contextlib
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from ding_like.config.tree import lookup
from ding_like.envs import VecEnv, create_env_manager
from ding_like.executor import Executor
from ding_like.executor.c.toolchain import find_compiler
from ding_like.executor.compiled import CompiledExecutor
from ding_like.policy import Policy
from ding_like.policy.acting import exploiting
from ding_like.policy.memory import with_memory
from ding_like.policy.preprocessing import encoding_of
from ding_like.recipes.trained.saved import SavedPolicy, read_overrides
from ding_like.recipes.trained.saved_env import env_name, env_section, require_trained_env
from ding_like.rollout import evaluate
from ding_like.rollout.evaluation import is_worth_compiling
from ding_like.spaces import ObservationLayout, action_spec, true_bounds
from ding_like.utils.errors import ConfigError
from ding_like.utils.streams import derive_seed
from ding_like.utils.tree import Columns, Tree

OpenEnvs = Callable[[dict[str, Any]], VecEnv]
"""Builds the manager of an env section."""

_EPISODES = 10
_evaluator_envs = partial(create_env_manager, role="evaluator")


class Player(NamedTuple):
    """A trained policy, and the envs that it is to play."""

    act: Callable[[Tree], Columns]
    env: VecEnv
    env_cfg: dict[str, Any]
    policy: Policy
    checkpoint: Path


@contextlib.contextmanager
def open_player(
    path: Path, episodes: int, seed: int, overrides: Sequence[str], open_envs: OpenEnvs = _evaluator_envs
) -> Iterator[Player]:
    given, saved = read_overrides(overrides), SavedPolicy.open(path)
    if saved.plays_a_game:
        raise ConfigError(f"This policy plays a game. Score it with: ding-like battle {shlex.quote(str(path))} random")
    env_keys = given.get("env", {})
    env_cfg = env_section(saved, env_keys)
    torch.set_num_threads(saved.threads)
    policy = saved.rebuild_with(given)
    env_cfg["evaluator_env_num"] = min(env_cfg["evaluator_env_num"], episodes)
    with contextlib.closing(open_envs(env_cfg)) as env:

        def description_for(role: str) -> Mapping[str, Any]:
            if role == "evaluator":
                return env.description
            with contextlib.closing(create_env_manager(env_cfg | {"collector_env_num": 1}, role)) as theirs:
                return theirs.description

        require_trained_env(saved, env_keys, description_for)
        env.seed(derive_seed(seed, "scoring", "envs"))
        act = _acting_in(policy, env, _executor_for(saved, env, episodes))
        env.adopt_bounds(policy.actions.space)
        yield Player(act, env, env_cfg, policy, saved.checkpoint)


def _executor_for(saved: SavedPolicy, env: VecEnv, episodes: int) -> Executor | None:
    """Compile where that pays and can be done, unless the run was told not to."""
    wanted = lookup(saved.config, ("runtime", "executor"), None) != "eager" and is_worth_compiling(env, episodes)
    return CompiledExecutor() if wanted and find_compiler() else None


def _acting_in(policy: Policy, env: VecEnv, executor: Executor | None) -> Callable[[Tree], Columns]:
    """An offline policy may have taken its bounds from the data. Its actions then reach the env unchanged."""
    theirs = action_spec(true_bounds(env.action_space))
    ours = action_spec(true_bounds(policy.actions.space)) if policy.data_spec.offline and policy.bound else None
    if ours is None or (ours.kind, ours.entries) != (theirs.kind, theirs.entries) or theirs.kind == "multi_discrete":
        policy.bind(env.observation_space, env.action_space)
        return with_memory(policy, env, exploiting(policy, executor, {}))
    # A Box's actions are clipped to the env's bounds, but a choice that the env lacks has no nearest one.
    fits = not ours.counts or bool(((theirs.low <= ours.low) & (ours.high <= theirs.high)).all())
    if not fits or encoding_of(ObservationLayout(env.observation_space)) != encoding_of(policy.observations):
        policy.bind(env.observation_space, env.action_space)  # Refuses it.
    act = with_memory(policy, env, exploiting(policy, executor, {}))
    return (
        act if ours.space == theirs.space else lambda obs: {"action": theirs.from_env(ours.scale(act(obs)["action"]))}
    )


def score(
    path: Path,
    episodes: int | None,
    seed: int = 0,
    overrides: Sequence[str] = (),
    open_envs: OpenEnvs = _evaluator_envs,
) -> dict[str, Any]:
    """Return the statistics of the returns, ready for JSON."""
    episodes = episodes or _EPISODES
    with open_player(path, episodes, seed, overrides, open_envs) as (act, env, env_cfg, _, checkpoint):
        step_cap = env_cfg["max_eval_episode_steps"]
        result = evaluate(env, act, episodes, step_cap, derive_seed(seed, "scoring", "globals"))
    returns = np.sort(result.returns)  # For a video, episodes end in another order, which would round differently.
    return {
        "return_mean": float(returns.mean()),
        "return_std": float(returns.std()),
        "return_min": float(returns.min()),
        "return_max": float(returns.max()),
        "episodes": len(returns),
        "cut_episodes": result.cut,
        "env": env_name(env_cfg),
        "checkpoint": str(checkpoint),
    }


def describe(result: Mapping[str, object]) -> str:
    cut = f", {result['cut_episodes']} of them cut at the step cap" if result["cut_episodes"] else ""
    return (
        f"Return {result['return_mean']:.2f} +/- {result['return_std']:.2f} over {result['episodes']} episodes{cut} "
        f"on {result['env']} ({result['checkpoint']})"
    )

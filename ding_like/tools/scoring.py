"""Scoring a trained policy on fresh episodes, for `ding-like eval`."""

import contextlib
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from ding_like.config.activations import with_activations
from ding_like.config.keys import SchemaKeys
from ding_like.config.keywords import check_keywords
from ding_like.config.overrides import parse_overrides
from ding_like.config.run_files import checkpoint_in, run_config
from ding_like.config.tree import dotted, leaves, lookup, merge
from ding_like.envs import create_env_manager
from ding_like.executor import Executor
from ding_like.executor.c.toolchain import find_compiler
from ding_like.executor.compiled import CompiledExecutor
from ding_like.paths import anchored
from ding_like.policy import Policy
from ding_like.policy.acting import exploiting
from ding_like.policy.checkpoint import read_checkpoint, rebuild_policy
from ding_like.policy.memory import with_memory
from ding_like.policy.preprocessing import encoding_of
from ding_like.recipes.loading import import_modules
from ding_like.recipes.saved_env import checked_env, env_name, require_trained_env, saved_env
from ding_like.recipes.stored_masks import keep_unmasked
from ding_like.rollout import evaluate
from ding_like.rollout.evaluation import is_worth_compiling
from ding_like.spaces import ObservationLayout, action_spec, true_bounds
from ding_like.tools.video import FilmedEnvs
from ding_like.tools.video_file import VideoFile
from ding_like.utils.errors import CheckpointError, ConfigError, did_you_mean
from ding_like.utils.registry import MODEL_REGISTRY, import_object
from ding_like.utils.streams import derive_seed
from ding_like.utils.tree import Tree

_SETTINGS = ("env", "policy.type", "policy.import_names", "policy.model", "policy.functions")
_AS_OVERRIDES = {"model=": "policy.model.type=module:Class", "functions=": "policy.functions.NAME=module:name"}
_OPTIONS = {"seed": "--seed", "episodes": "--episodes", "env.n_evaluator_episode": "--episodes"}


class Player(NamedTuple):
    """A trained policy, and the envs that it is to play."""

    act: Callable[[Tree], dict[str, Any]]
    env: Any
    env_cfg: dict[str, Any]
    policy: Policy
    checkpoint: Path


@contextlib.contextmanager
def open_player(
    path: Path, episodes: int, seed: int, overrides: Sequence[str], video: VideoFile | None = None
) -> Iterator[Player]:
    """`seed` picks episodes that neither training nor its evaluations have seen."""
    checkpoint, given = checkpoint_in(path), read_overrides(overrides)
    place = anchored(checkpoint)
    content, run = read_checkpoint(checkpoint), run_config(path)
    if content.get("league"):
        raise ConfigError(f"This policy plays a game. Score it with: ding-like battle {shlex.quote(str(path))} random")
    section = saved_env(content, run, given.get("env", {}))
    torch.set_num_threads(lookup(run, ("runtime", "threads"), None) or 1)
    policy = trained_policy(content, run.get("policy", {}), given.get("policy", {}))
    env_cfg = checked_env(section, given.get("env", {}), policy.data_spec.offline)
    keep_unmasked(env_cfg, content)
    env_cfg["evaluator_env_num"] = min(env_cfg["evaluator_env_num"], episodes)
    env: Any = create_env_manager(env_cfg, "evaluator") if video is None else FilmedEnvs(env_cfg, video)
    with contextlib.closing(env):

        def describe(role: str) -> Any:
            if role == "evaluator":
                return env.description
            with contextlib.closing(create_env_manager(env_cfg | {"collector_env_num": 1}, role)) as theirs:
                return theirs.description

        require_trained_env(content, place, section, given.get("env", {}), describe)
        env.seed(derive_seed(seed, "scoring", "envs"))
        act = _acting_in(policy, env, _executor_for(run, env, episodes))
        env.adopt_bounds(policy.actions.space)
        yield Player(act, env, env_cfg, policy, checkpoint)


def _executor_for(run: Mapping[str, Any], env: Any, episodes: int) -> Executor | None:
    """Compile where that pays and can be done, unless the run was told not to."""
    wanted = lookup(run, ("runtime", "executor"), None) != "eager" and is_worth_compiling(env, episodes)
    return CompiledExecutor() if wanted and find_compiler() else None


def _acting_in(policy: Policy, env: Any, executor: Executor | None) -> Callable[[Tree], dict[str, Any]]:
    """An offline policy may have taken its bounds from the data. Its actions then reach the env unchanged."""
    theirs = action_spec(true_bounds(env.action_space))
    ours = action_spec(true_bounds(policy.actions.space)) if policy.data_spec.offline and policy.bound else None
    if ours is None or (ours.kind, ours.entries) != (theirs.kind, theirs.entries) or theirs.kind == "multi_discrete":
        policy.bind(env.observation_space, env.action_space)
        return with_memory(policy, env, exploiting(policy, executor, {}))
    fits = not ours.discrete or theirs.start <= ours.start <= theirs.start + theirs.size - ours.size
    fits = fits and encoding_of(ObservationLayout(env.observation_space)) == encoding_of(policy.observations)
    if not fits:
        policy.bind(env.observation_space, env.action_space)  # Refuses it.
    act = with_memory(policy, env, exploiting(policy, executor, {}))

    def in_env(obs: Tree) -> dict[str, Any]:
        action = ours.scale(act(obs)["action"])
        return {"action": action - theirs.start if ours.discrete else theirs.from_env(action)}

    return act if ours.space == theirs.space else in_env


def score(
    path: Path,
    episodes: int,
    seed: int = 0,
    overrides: Sequence[str] = (),
    video: Path | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Play `episodes` episodes that neither training nor its evaluations have seen, and film them into `video`."""
    with (
        VideoFile(video, force) if video else contextlib.nullcontext() as film,
        open_player(path, episodes, seed, overrides, film) as (act, env, env_cfg, _, checkpoint),
    ):
        step_cap = env_cfg["max_eval_episode_steps"]
        result = evaluate(env, act, episodes, step_cap, derive_seed(seed, "scoring", "globals"))
    returns = np.sort(result.returns)  # Filmed episodes end in another order, which would round differently.
    return {
        "return_mean": float(returns.mean()),
        "return_std": float(returns.std()),
        "return_min": float(returns.min()),
        "return_max": float(returns.max()),
        "episodes": len(returns),
        "cut_episodes": result.cut,
        "env": env_name(env_cfg),
        "checkpoint": str(checkpoint),
    } | ({"video": str(video), "frames": film.frames} if film else {})


def read_overrides(overrides: Sequence[str], command: str = "eval") -> dict[str, Any]:
    given = parse_overrides(overrides, SchemaKeys().text)
    for key, _ in leaves(given):
        name = dotted(key)
        if name in _OPTIONS and command == "eval":
            raise ConfigError(f"eval does not take '{name}'. Use the option {_OPTIONS[name]}.")
        if name in ("env", "policy.model"):
            raise ConfigError(f"'{name}' is a section. Set a key in it, such as env.env_id or policy.model.type.")
        if not any(f"{name}.".startswith(f"{setting}.") for setting in _SETTINGS):
            raise ConfigError(
                f"{command} does not take '{name}': the checkpoint fixes the policy's settings."
                f"{did_you_mean(name, ['env.env_id', 'env.kwargs', *_SETTINGS[1:]])}"
            )
    return given


def trained_policy(content: Mapping[str, Any], saved: dict[str, Any], given: dict[str, Any]) -> Policy:
    trusted = merge(saved, given)
    import_modules(trusted)
    model = _named_model(content["policy"]["model"], given["model"]) if "model" in given else None
    if not isinstance(named := given.get("functions", {}), dict):
        raise ConfigError("policy.functions is a section. Set a key in it: policy.functions.NAME=module:name")
    try:
        return rebuild_policy(content, model, trusted, {name: import_object(str(path)) for name, path in named.items()})
    except CheckpointError as error:
        if not (cures := [key for argument, key in _AS_OVERRIDES.items() if argument in str(error)]):
            raise
        raise CheckpointError(f"{error} On the command line, add {' or '.join(cures)}") from error


def _named_model(saved: Mapping[str, Any], given: Mapping[str, Any]) -> nn.Module:
    if not isinstance(given.get("type"), str):
        raise ConfigError("Settings under policy.model count only beside policy.model.type. Add that.")
    kind = MODEL_REGISTRY.resolve(given["type"])
    if not callable(kind):
        raise ConfigError(f"policy.model.type is '{given['type']}', a {type(kind).__name__}. Name the model's class.")
    keywords = {key: value for key, value in {**saved, **given}.items() if key not in ("type", "import_names")}
    return kind(**check_keywords(kind, with_activations(keywords), "policy.model"))

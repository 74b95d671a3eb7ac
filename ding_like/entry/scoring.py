"""Scoring a trained policy on fresh episodes, for `ding-like eval`."""

import contextlib
import logging
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from ding_like.config.activations import with_activations
from ding_like.config.env_section import check_env
from ding_like.config.keys import SchemaKeys
from ding_like.config.keywords import check_keywords
from ding_like.config.overrides import parse_overrides
from ding_like.config.problems import Problems, show
from ding_like.config.saving import override_text, refuse_markers
from ding_like.config.tree import dotted, leaves, lookup, merge
from ding_like.entry.filming import FilmedEnvs
from ding_like.entry.loading import checkpoint_in, import_modules, run_config
from ding_like.entry.video_file import VideoFile
from ding_like.envs import create_env_manager
from ding_like.envs.spaces import ActionLayout, ObservationLayout, true_bounds
from ding_like.framework import snapshot
from ding_like.policy import Policy
from ding_like.policy.checkpoint import read_checkpoint, rebuild_policy
from ding_like.policy.memory import with_memory
from ding_like.policy.preprocessing import encoding_of
from ding_like.rollout import evaluate
from ding_like.utils.errors import CheckpointError, ConfigError, did_you_mean
from ding_like.utils.registry import MODEL_REGISTRY
from ding_like.utils.storage import load_file
from ding_like.utils.streams import derive_seed
from ding_like.utils.tree import Tree

logger = logging.getLogger("ding_like")

_SETTINGS = ("env", "policy.type", "policy.import_names", "policy.model")
_OPTIONS = {"seed": "--seed", "episodes": "--episodes", "env.n_evaluator_episode": "--episodes"}
_IMPORTING_KEYS = ("env_id", "type", "import_names", "env_wrapper")


class Player(NamedTuple):
    """A trained policy, and the envs that it is to play."""

    act: Callable[[Tree], dict[str, Any]]
    env: Any
    env_cfg: dict[str, Any]
    policy: Policy
    checkpoint: Path


@contextlib.contextmanager
def open_player(
    path: Path, most_envs: int, seed: int, overrides: Sequence[str], video: VideoFile | None = None
) -> Iterator[Player]:
    """`seed` picks episodes that neither training nor its evaluations have seen."""
    checkpoint, given = checkpoint_in(path), read_overrides(overrides)
    content, run = read_checkpoint(checkpoint), run_config(path)
    if content.get("league"):
        raise ConfigError(f"This policy plays a game. Score it with: ding-like battle {shlex.quote(str(path))} random")
    section = saved_env(content, run, given.get("env", {}))
    torch.set_num_threads(lookup(run, ("runtime", "threads"), None) or 1)
    policy = trained_policy(content, run.get("policy", {}), given.get("policy", {}))
    env_cfg = checked_env(section, given.get("env", {}), policy.offline)
    if not given.get("env", {}).keys() & {"env_id", "type"} and _begun_by_script(checkpoint.absolute().parent.parent):
        logger.warning(
            "A script built this run's envs, which may not be the one that its config names. Scoring on %s. If it "
            "trained on another, or inside wrappers, name a function that builds that: env.env_id=module:name",
            env_name(env_cfg),
        )
    env_cfg["evaluator_env_num"] = min(env_cfg["evaluator_env_num"], most_envs)
    env: Any = create_env_manager(env_cfg, "evaluator") if video is None else FilmedEnvs(env_cfg, video)
    with contextlib.closing(env):
        env.seed(derive_seed(seed, "scoring", "envs"))
        yield Player(_acting_in(policy, env), env, env_cfg, policy, checkpoint)


def _acting_in(policy: Policy, env: Any) -> Callable[[Tree], dict[str, Any]]:
    """An offline policy may have taken its bounds from the data. Its actions then reach the env unchanged."""
    act, theirs = with_memory(policy, env, policy.exploit), ActionLayout(true_bounds(env.action_space))
    ours = ActionLayout(true_bounds(policy.actions.space)) if policy.offline and policy.bound else None
    if ours is None or (ours.kind, ours.entries) != (theirs.kind, theirs.entries) or theirs.kind == "multi_discrete":
        policy.bind(env.observation_space, env.action_space)
        return act
    fits = not ours.discrete or theirs.start <= ours.start <= theirs.start + theirs.size - ours.size
    fits = fits and encoding_of(ObservationLayout(env.observation_space)) == encoding_of(policy.observations)
    if not fits:
        policy.bind(env.observation_space, env.action_space)  # Refuses it.

    def in_env(obs: Tree) -> dict[str, Any]:
        action = ours.scale(act(obs)["action"])
        return {"action": action - theirs.start if ours.discrete else theirs.unscale(action)}

    return act if ours.space == theirs.space else in_env


def score(
    path: Path, episodes: int, seed: int = 0, overrides: Sequence[str] = (), video: Path | None = None
) -> dict[str, Any]:
    """Play `episodes` episodes that neither training nor its evaluations have seen, and film them into `video`."""
    with (
        VideoFile(video) if video else contextlib.nullcontext() as film,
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


def env_name(env_cfg: Mapping[str, Any]) -> str:
    name = env_cfg["type"] or env_cfg["env_id"]
    details = ({"env_id": env_cfg["env_id"]} if env_cfg["type"] and env_cfg["env_id"] else {}) | env_cfg["kwargs"]
    return f"{name}({', '.join(f'{key}={show(value)}' for key, value in details.items())})" if details else name


def _begun_by_script(run: Path) -> bool:
    for path in snapshot.snapshot_files(run):
        with contextlib.suppress(CheckpointError):  # Scoring needs no sound snapshot.
            return bool(load_file(path, "snapshot", snapshot.FORMAT_VERSION, mmap=True)["by_script"])
    return False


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
    try:
        return rebuild_policy(content, model, trusted)
    except CheckpointError as error:
        if "model=" not in str(error):
            raise
        raise CheckpointError(f"{error} On the command line, name its class: policy.model.type=module:Class") from error


def _named_model(saved: Mapping[str, Any], given: Mapping[str, Any]) -> nn.Module:
    if not isinstance(given.get("type"), str):
        raise ConfigError("Settings under policy.model count only beside policy.model.type. Add that.")
    kind = MODEL_REGISTRY.resolve(given["type"])
    if not callable(kind):
        raise ConfigError(f"policy.model.type is '{given['type']}', a {type(kind).__name__}. Name the model's class.")
    keywords = {key: value for key, value in {**saved, **given}.items() if key not in ("type", "import_names")}
    return kind(**check_keywords(kind, with_activations(keywords), "policy.model"))


def checked_env(saved: dict[str, Any], given: dict[str, Any], offline: bool) -> dict[str, Any]:
    section = merge(saved, given)
    refuse_markers({"env": section})
    problems = Problems()
    checked = check_env(section, saved, SchemaKeys(), problems)
    problems.raise_any()
    assert checked is not None
    key = "type" if checked["type"] else "env_id"
    if offline and not checked[key]:
        raise ConfigError(
            "The run learned from data, without an env. Name one with env.env_id=..., or estimate the policy's worth "
            "from data with `ding-like ope RUN --data FILE`."
        )
    if not checked[key] or checked[key].startswith("__main__:"):
        raise ConfigError(
            f"The run's script made its own envs, so name one: add env.{key}=module:Name, or a Gymnasium id as "
            f"env.env_id{' beside env.type=null' if checked['type'] else ''}, to the command."
        )
    return checked


def saved_env(content: Mapping[str, Any], run: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    return run["env"] if "env" in run else _without_code(content.get("env") or {}, given)


def _without_code(saved: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return a checkpoint's env section, unless building it would import a module that the user has not named."""
    importing = {key: value for key, value in saved.items() if _may_import(key, value)}
    if needed := [key for key in importing if key not in given]:
        spelt = (value if isinstance(value := saved[key], str) else override_text(value) for key in needed)
        cure = shlex.join(f"env.{key}={value}" for key, value in zip(needed, spelt, strict=True))
        raise CheckpointError(
            "The checkpoint's env needs code that a checkpoint may not run. Name the run's folder, or, if you "
            f"trust it, add {cure}"
        )
    # Dropped, not merged: an override of one entry in a list does not vouch for the others.
    return {key: value for key, value in saved.items() if key not in importing}


def _may_import(key: str, value: Any) -> bool:
    if key == "kwargs":  # A class that takes `cfg` gets these laid over the section.
        return isinstance(value, dict) and any(_may_import(*item) for item in value.items())
    if key == "import_names":
        return bool(value)
    return key in _IMPORTING_KEYS and bool(value) and (not isinstance(value, str) or ":" in value)

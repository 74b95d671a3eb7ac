"""What `eval` and `collect` are told to play: a run, a checkpoint, `random` or a function, each with its envs."""

import os
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ding_like.config import load_config
from ding_like.config.run_folder.folder import holds_run
from ding_like.config.tree import copy_tree, lookup
from ding_like.envs import VecEnv, create_env_manager
from ding_like.recipes.trained.acting import RANDOM, Actor, checked_actor
from ding_like.recipes.trained.rewrapping import section_for_function, section_for_policy
from ding_like.recipes.trained.saved import SavedPolicy, read_overrides
from ding_like.recipes.trained.saved_env import env_name, env_section, require_trained_env, with_settings
from ding_like.recipes.trained.scoring import play
from ding_like.utils.errors import ConfigError

OpenEnvs = Callable[[dict[str, Any]], VecEnv]
"""Builds the manager of an env section."""

_EPISODES = 10
_evaluator_envs = partial(create_env_manager, role="evaluator")


class Player(NamedTuple):
    """An actor, and the envs that it is to play."""

    actor: Actor
    env: VecEnv
    env_cfg: dict[str, Any]
    saved: SavedPolicy | None
    """Where the actor comes from, if it is a policy."""

    @property
    def may_compile(self) -> bool:
        return self.saved is not None and lookup(self.saved.config, ("runtime", "executor"), None) != "eager"


class Setup(NamedTuple):
    """The options of a command that say more about what is played."""

    env_from: str | None = None
    """The run or the config whose env `random` or a function plays."""
    faces: str | None = None
    """Whether a function acts in the env without its wrappers ("raw") or with them ("wrapped")."""
    open_envs: OpenEnvs = _evaluator_envs


def is_untrained(name: str | Path) -> bool:
    """Whether a name stands for `random` or a function. A Path always names a run or a checkpoint."""
    # os.path answers false for a name that is too long, where pathlib raises.
    is_function = ":" in str(name) and not {"/", os.sep} & {*str(name)} and not os.path.exists(name)  # noqa: PTH110
    return isinstance(name, str) and (name == RANDOM or is_function)


@contextmanager
def open_player(name: str | Path, episodes: int, overrides: Sequence[str], setup: Setup) -> Iterator[Player]:
    given = read_overrides(overrides)
    env_keys, saved = given.get("env", {}), None if is_untrained(name) else _open(name)
    if saved is not None and setup.env_from is not None:
        raise ConfigError("--env is for random or a function. Change a policy's env with overrides, as env.env_id=...")
    if saved is None and "policy" in given:
        raise ConfigError(f"{name} takes no settings under policy. Leave them out.")
    host = saved or _host(name, setup.env_from, env_keys)
    whole = env_section(host, env_keys, "evaluator")
    torch.set_num_threads(host.threads)
    actor = checked_actor(name) if saved is None else saved.rebuild_with(given)
    whole["evaluator_env_num"] = min(whole["evaluator_env_num"], episodes)
    env_cfg = whole if saved is not None or name == RANDOM else section_for_function(whole, setup.faces)
    with closing(setup.open_envs(env_cfg)) as env:

        def description_for(role: str) -> Mapping[str, Any]:
            if role == "evaluator" and env_cfg is whole:
                return with_settings(env)
            section = env_section(host, env_keys, role) | {f"{role}_env_num": 1}
            with closing(create_env_manager(section, role)) as theirs:
                return with_settings(theirs)

        require_trained_env(host, env_keys, description_for)
        yield Player(actor, env, whole, saved)


def _open(name: str | Path) -> SavedPolicy:
    if (saved := SavedPolicy.open(Path(name))).plays_a_game:
        raise ConfigError(f"This policy plays a game. Score it with: ding-like battle {shlex.quote(str(name))} random")
    return saved


def _host(name: str | Path, env_from: str | None, env_keys: Mapping[str, Any]) -> SavedPolicy:
    """Return what holds the env section of an actor that has none: a run, or else a record without a checkpoint."""
    if env_from is not None and (env_from.endswith(".pth.tar") or holds_run(Path(env_from))):
        return _open(env_from)
    if env_from is None and not env_keys.keys() & {"env_id", "type"}:
        raise ConfigError(f"Name an env for {name}: add env.env_id=CartPole-v1, say, or --env with a run or a config.")
    section = {} if env_from is None else copy_tree(load_config(env_from).env)
    return SavedPolicy(Path(), {"envs": {}, "origin": {"config": env_from}}, {"env": section})


@contextmanager
def open_baseline(name: str, first: Player, faces: str | None) -> Iterator[Player]:
    """The baseline gets new envs of the same kind, as those that have played may have changed."""
    saved = None if is_untrained(name) else _open(name)
    actor, section = checked_actor(name) if saved is None else saved.rebuild(), first.env_cfg
    if saved is not None:
        section = section_for_policy(section, saved)
    elif name != RANDOM:
        section = section_for_function(section, faces)
    with closing(_evaluator_envs(section)) as env:
        yield Player(actor, env, section, saved)


def score(
    name: str | Path,
    episodes: int | None,
    seed: int = 0,
    overrides: Sequence[str] = (),
    baseline: str | None = None,
    deterministic: bool = True,
    setup: Setup = Setup(),  # noqa: B008 (a tuple)
) -> tuple[dict[str, object], str]:
    """Return the figures, ready for JSON, and the same as text."""
    episodes = episodes or _EPISODES
    with ExitStack() as cleanup:
        first = cleanup.enter_context(open_player(name, episodes, overrides, setup))
        other = None if baseline is None else cleanup.enter_context(open_baseline(baseline, first, setup.faces))
        step_cap, (actor, env) = first.env_cfg["max_eval_episode_steps"], other[:2] if other else (None, None)
        scores = play(
            *(first.actor, first.env, episodes, seed, step_cap, actor, deterministic),
            baseline_env=env,
            may_compile=first.may_compile,
        )
    scores = replace(scores, name=str(name), baseline=scores.baseline and replace(scores.baseline, name=str(baseline)))
    checkpoint, where = first.saved and str(first.saved.checkpoint), env_name(first.env_cfg)
    text = scores.describe(f" on {where} ({checkpoint or name})")
    return scores.as_dict() | {"env": where, "checkpoint": checkpoint}, text

"""Resuming from its config alone a run whose envs were given as objects, if the config has named them rightly."""

from collections.abc import Container, Mapping
from dataclasses import replace
from typing import Any

from ding_like.config.kinds.offline import names_an_env
from ding_like.config.own_keys import without_own_keys
from ding_like.config.tree import CompleteConfig
from ding_like.envs import VecEnv
from ding_like.framework.experiment import Experiment
from ding_like.lazy import if_imported
from ding_like.policy import Policy
from ding_like.recipes.base import UserParts
from ding_like.recipes.pipeline import Pipeline
from ding_like.recipes.trained.saved_env import difference_from, with_settings
from ding_like.utils.errors import CheckpointError
from ding_like.utils.router import router

_PARTS = {"collector": "envs", "evaluator": "eval_envs"}


def _has_given_envs(given: UserParts) -> bool:
    return isinstance(given.envs, if_imported("ding_like.recipes.given_envs", "GivenEnvs"))


def names_all_that_is_given(cfg: CompleteConfig, given: UserParts) -> bool:
    """On Ray the envs are in other processes than the snapshot, and cannot be checked against it."""
    has_only_envs = _has_given_envs(given) and not replace(given, envs=None)
    return has_only_envs and names_an_env(cfg.env) and not router.is_active


def follow_given_envs(experiment: Experiment, given: UserParts, pipeline: Pipeline) -> None:
    """Have snapshots describe the caller's envs. In a resume without them, refuse any others."""
    if _has_given_envs(given) and isinstance(policy := pipeline.policy, Policy):
        experiment.given_envs = {
            role: record["description"]
            for role, record in policy.envs.items()
            if role == "evaluator" or record["section"] is None  # The config is about the collector's.
        }
        return
    for role, then in experiment.given_envs.items():
        envs = pipeline.parts.get(_PARTS[role])
        if not isinstance(envs, VecEnv):
            continue
        # A curriculum has moved these in the caller's env, and sets them again in the config's.
        scheduled = (without_own_keys(experiment.cfg.env).get("schedule") or ()) if role == "collector" else ()
        if doubt := difference_from(_without(then, scheduled), _without(with_settings(envs), scheduled), {}):
            argument = "env" if role == "collector" else "env, eval_env=..."
            raise CheckpointError(
                f"The run's {role} had an env that was given in Python, and the config builds another: {doubt}. "
                f"Give it again: ding_like.load({experiment.cfg.exp_name!r}, {argument}).learn()."
            )
    experiment.given_envs = {}


def _without(description: Mapping[str, Any], attributes: Container[str]) -> dict[str, Any]:
    parts = {part: description[part] for part in ("kwargs", "settings") if part in description}
    kept = {part: {name: held[name] for name in held if name not in attributes} for part, held in parts.items()}
    return {**description, **kept}

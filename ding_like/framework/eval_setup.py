"""What a score was measured with. Scores from different setups cannot be compared."""

from collections.abc import Mapping, Sequence
from typing import Any

from ding_like.config.files.saving import to_plain
from ding_like.config.own_keys import OWN_KEYS, own_keys, without_own_keys
from ding_like.config.schema import EnvConfig
from ding_like.config.schema.best import Objective
from ding_like.envs import VecEnv
from ding_like.envs.core.settings import section_for
from ding_like.framework.eval_readers import is_evaluator, rescorers_in
from ding_like.framework.members import held

# Our other keys under `env` leave a score's meaning alone, or cannot change on a resume.
_SAME_SCORES = (EnvConfig.model_fields.keys() - {"kwargs"}) | {"act_scale", "replay_path", OWN_KEYS}
_ENV, _ENV_SETTINGS, _RESCORERS = "the env", "the env's settings", "the middleware that set ctx.eval_value"
_OBJECTIVE = "policy.eval.best"


def eval_setup_of(cfg: Mapping[str, Any], members: Sequence[object], objective: Objective) -> dict[str, Any]:
    """Return as plain data, by name, each thing that decides the score of a pipeline's evaluations."""
    setup = eval_setup_in(cfg) | {_OBJECTIVE: str(objective)}
    for key, reduction in (without_own_keys(cfg.get("env") or {}).get("info_keys") or {}).items():
        if any(key in (name, name.rpartition("_")[0]) for name in objective.names):
            setup[f"env.info_keys.{key}"] = reduction
    for env in held(filter(is_evaluator, members), "env", VecEnv):  # type: ignore[type-abstract]
        if env.description is not None:
            setup[_ENV] = env.description
    setup[_RESCORERS] = names = rescorers_in(members)
    for entry in cfg.get("middleware") or ():
        if entry["use"].rpartition(":")[2] in names:
            setup[f"the args of {entry['name'] or entry['use']}"] = entry["args"]
    return dict(to_plain(setup))


def eval_setup_in(cfg: Mapping[str, Any], own: Sequence[str] = ()) -> dict[str, Any]:
    """Return the part that settings decide. Every checkpoint holds such sections too, if not the env's `own` keys."""
    env = section_for({OWN_KEYS: own, **(cfg.get("env") or {})}, "evaluator")
    same_scores = _SAME_SCORES.difference(own_keys(env))
    parts = {
        _ENV_SETTINGS: {key: env[key] for key in env if key not in same_scores and env[key] is not None},
        "env.max_eval_episode_steps": env.get("max_eval_episode_steps"),
        "league.evaluate_against": (cfg.get("league") or {}).get("evaluate_against"),
        "ope": cfg.get("ope"),
    }
    return dict(to_plain({name: part for name, part in parts.items() if part}))


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """Name what has changed, of what both know. An env as it was built outranks its settings."""
    old = {_OBJECTIVE: str(Objective()), **old}  # What does not say so went by the return.
    known = [name for name in old if name in new]
    return [name for name in known if old[name] != new[name] and not (name == _ENV_SETTINGS and _ENV in known)]

"""What a score was measured with. Scores from different yardsticks cannot be compared."""

from collections.abc import Mapping, Sequence
from typing import Any

from ding_like.config.saving import to_plain
from ding_like.config.schema import EnvConfig
from ding_like.framework.declarations import name_of
from ding_like.framework.eval_readers import is_evaluator, usages_in

# Our other keys under `env` leave a score's meaning alone, or cannot change on a resume.
_SAME_SCORES = (EnvConfig.model_fields.keys() - {"kwargs"}) | {"act_scale", "replay_path"}
_ENV, _ENV_SETTINGS, _RESCORERS = "the env", "the env's settings", "the middleware that set ctx.eval_value"


def eval_setup_of(cfg: Mapping[str, Any], members: Sequence[Any]) -> dict[str, Any]:
    """Return as plain data, by name, each thing that decides the score of a pipeline's evaluations."""
    yardstick = eval_setup_in(cfg)
    for evaluator in filter(is_evaluator, members):
        if (description := getattr(getattr(evaluator, "env", None), "description", None)) is not None:
            yardstick[_ENV] = description
    places = usages_in([(member, member) for member in members])
    yardstick[_RESCORERS] = names = sorted({name_of(place.middleware) for place in places if place.rescores})
    for entry in cfg.get("middleware") or ():
        if entry["use"].rpartition(":")[2] in names:
            yardstick[f"the args of {entry['name'] or entry['use']}"] = entry["args"]
    return dict(to_plain(yardstick))


def eval_setup_in(cfg: Mapping[str, Any]) -> dict[str, Any]:
    """Return the part that settings decide. Every checkpoint holds such sections too."""
    env = cfg.get("env") or {}
    parts = {
        _ENV_SETTINGS: {key: env[key] for key in env if key not in _SAME_SCORES and env[key] is not None},
        "env.max_eval_episode_steps": env.get("max_eval_episode_steps"),
        "league.evaluate_against": (cfg.get("league") or {}).get("evaluate_against"),
        "ope": cfg.get("ope"),
    }
    return dict(to_plain({name: part for name, part in parts.items() if part}))


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """Name what has changed, of what both know. An env as it was built outranks its settings."""
    known = [name for name in old if name in new]
    return [name for name in known if old[name] != new[name] and not (name == _ENV_SETTINGS and _ENV in known)]

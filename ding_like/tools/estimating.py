"""Estimating a trained policy's worth from data, for `ding-like ope`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from ding_like.config.checks.section import validate_part
from ding_like.config.files.overrides import parse_overrides
from ding_like.config.keys import SchemaKeys
from ding_like.config.schema.ope import OpeConfig
from ding_like.config.tree import merge
from ding_like.ope import fqe, mb_ope
from ding_like.ope.problem import refuse_recurrent
from ding_like.recipes.trained.saved import SavedPolicy
from ding_like.recipes.trained.wrappers import changing_wrappers
from ding_like.tools.data_info import open_dataset
from ding_like.utils.errors import ConfigError

_ESTIMATORS: dict[str, Any] = {"fqe": fqe, "model_based": mb_ope}
_MEANINGS = {
    "starts": "states that it averages over: where episodes begin, or any in a continuous log",
    "spread": "from the lowest critic's estimate to the highest",
    "td_error": "of the critics, in units of reward",
    "standard_error": "of the mean over the rollouts",
    "model_error": "on held-out rows: 0 is perfect, and 1 is no better than a constant",
    "disagreement": "between the model's members, on held-out rows",
    "rollout_disagreement": "the same in the rollouts: much more means that they leave the data",
    "action_distance": "from the logged actions: the larger, the less the data can tell",
}


def estimate(
    path: Path,
    data: str | None = None,
    method: str | None = None,
    seed: int = 0,
    overrides: Sequence[str] = (),
    faces: str | None = None,
) -> dict[str, Any]:
    """Return the estimate for a checkpoint, or a run's best one, with its diagnostics, ready for JSON."""
    saved, given = SavedPolicy.open(path), parse_overrides(overrides, SchemaKeys().text)
    run = saved.config
    for name in sorted(given.keys() - {"data", "ope"}):
        hint = "Use the option --seed." if name == "seed" else "It takes settings under data and ope."
        raise ConfigError(f"ope does not take '{name}'. {hint}")
    if not all(isinstance(section, dict) for section in given.values()):
        raise ConfigError("data and ope are sections. Set a key in one, such as ope.discount, or use --data FILE.")
    settings = validate_part(OpeConfig, merge(run.get("ope") or {}, given.get("ope", {})), ("ope",))
    asked = given.get("ope", {}).get("method", "auto")
    if asked not in ("auto", *_ESTIMATORS):
        raise ConfigError(f"ope.method={asked} gives no estimate from data. Use --method fqe or --method model_based.")
    method = method or (settings.method if settings.method in _ESTIMATORS else "fqe")
    data = data or given.get("data", {}).get("path") or (run.get("data") or {}).get("path")
    if data is None:
        raise ConfigError(f"{path} names no data of its own. Give some with --data FILE.")

    torch.set_num_threads(1)  # The networks are small, and a seed then gives one estimate on any number of cores.
    if faces != "wrapped" and (wrappers := changing_wrappers(saved)):
        raise ConfigError(
            f"The policy was trained with {', '.join(wrappers)}, which can change observations or actions. The data "
            "must be logged with the same wrappers, as `ding-like collect` does. If it was, pass --faces wrapped."
        )
    policy = saved.rebuild_with({})
    refuse_recurrent(policy)
    dataset = open_dataset(str(data), [each for each in overrides if each.lstrip().startswith("data")], run)
    own = getattr(settings, method).model_dump()
    result = _ESTIMATORS[method](policy, dataset, discount=settings.discount, seed=seed, **own)
    return {
        "estimate": result.value,
        "method": result.method,
        "discount": result.discount,
        **result.diagnostics,
        "warnings": result.warnings,
        "data": str(data),
        "checkpoint": str(saved.checkpoint),
    }


def describe(result: Mapping[str, Any]) -> str:
    span = f"over the first {result['episode_steps']} steps" if "episode_steps" in result else "from a start"
    lines = [
        f"Estimate {result['estimate']:.5g} by {result['method']} on {result['data']} ({result['checkpoint']})",
        f"This is a discounted value (discount {result['discount']:g}) {span}, not an episode's return.",
    ]
    shown = {name: f"{result[name]:{',' if name == 'starts' else '.3g'}}" for name in _MEANINGS if name in result}
    width = max(map(len, shown))
    return "\n".join(lines + [f"  {name:<{width}}  {value:<9} {_MEANINGS[name]}" for name, value in shown.items()])

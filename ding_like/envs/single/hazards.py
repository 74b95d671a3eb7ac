"""Wrappers under which training would go wrong unnoticed. A new run refuses them; a stored one goes on as it began."""

import functools
import logging
from typing import Any

from gymnasium import spaces

from ding_like.envs.single.returns import hides_the_return
from ding_like.spaces import stands_for_infinity

# These divide a range, which must therefore be a real one.
_SCALERS = {
    **dict.fromkeys(("RescaleObservation", "DiscretizeObservation"), "observation"),
    **dict.fromkeys(("RescaleAction", "DiscretizeAction", "ScaleAction"), "action"),
}


def hazards_in(stack: list[Any]) -> list[str]:
    """Return a sentence, with the cure, for each such layer of an env. `stack` runs from the outside in."""
    found = []
    for place, layer in enumerate(stack):
        name, held = type(layer).__name__, getattr(layer, "__dict__", {})
        if "obs_rms" in held and "env" in held and getattr(layer, "update_running_mean", True):
            found.append(
                f"The env is wrapped in {name}. Each env keeps its own statistics, and they are in no checkpoint, so "
                "evaluation and load_policy would give the policy other inputs than it was trained on. Remove the "
                "wrapper, and set policy.obs_norm=true."
            )
        if hides_the_return(stack[place:]):
            found.append(
                f"The env is wrapped in {name}, so the returns that are logged and compared would be normalised too. "
                "Put RecordEpisodeStatistics beneath it, or remove it and set policy.reward_norm=true."
            )
        for kind in type(layer).__mro__:
            if (part := _SCALERS.get(kind.__name__)) and kind.__module__.startswith(("gymnasium.", "ding_like.")):
                box = getattr(layer.env, f"single_{part}_space", None) or getattr(layer.env, f"{part}_space")
                if isinstance(box, spaces.Box) and any(side.any() for side in stands_for_infinity(box)):
                    scaler = "env.act_scale" if name == "ScaleAction" else name
                    cure = ", and set policy.obs_norm=true" if part == "observation" else ""
                    found.append(
                        f"{scaler} scales {part}s by the bounds of {box!s:.200}, which stand for infinity. Give the "
                        f"env its real bounds, or remove {scaler}{cure}."
                    )
    return found


@functools.cache  # Once, however many envs and managers a run has.
def warn_of_hazard(sentence: str) -> None:
    logging.getLogger(__name__).warning("%s", sentence)

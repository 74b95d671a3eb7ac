"""Wrappers under which training would go wrong unnoticed. A new run refuses them; a stored one goes on as it began."""

import functools
import logging
from typing import Any, Literal, NamedTuple

from gymnasium import spaces

from ding_like.envs.single.adapter import is_stock, spaces_of
from ding_like.envs.single.returns import hides_the_return
from ding_like.spaces import stands_for_infinity
from ding_like.utils.objects import instance_dict

# These divide a range, which must therefore be a real one.
_SCALERS = {
    **dict.fromkeys(("RescaleObservation", "DiscretizeObservation"), "observation"),
    **dict.fromkeys(("RescaleAction", "DiscretizeAction", "ScaleAction"), "action"),
}


class Hazard(NamedTuple):
    kind: Literal["mask", "scale"]
    problem: str
    hint: str

    def __str__(self) -> str:
        return f"{self.problem} {self.hint}"


LATE_MASK = Hazard(
    "mask",
    "The env's info has an action mask after a step, but not after a reset, so the first action could be illegal.",
    "Return it from reset too, or set env.use_mask=false to ignore it.",
)


def hazards_in(stack: list[Any]) -> list[Hazard]:
    """Return one for each such layer of an env. `stack` runs from the outside in."""
    found = []
    for place, layer in enumerate(stack):
        name, held = type(layer).__name__, instance_dict(layer)
        if "obs_rms" in held and "env" in held and getattr(layer, "update_running_mean", True):
            problem = (
                f"The env is wrapped in {name}. Each env keeps its own statistics, and they are in no checkpoint, so "
                "evaluation and load_policy would give the policy inputs scaled differently from training."
            )
            found.append(Hazard("scale", problem, "Remove the wrapper, and set policy.obs_norm=true."))
        if hides_the_return(stack[place:]):
            problem = (
                f"The env is wrapped in {name}, so the returns that are logged and compared would be normalised too."
            )
            hint = "Put RecordEpisodeStatistics beneath it, or remove it and set policy.reward_norm=true."
            found.append(Hazard("scale", problem, hint))
        for kind in type(layer).__mro__:
            if (part := _SCALERS.get(kind.__name__)) and is_stock(kind):
                box = spaces_of(layer.env)[part == "action"]
                if isinstance(box, spaces.Box) and any(side.any() for side in stands_for_infinity(box)):
                    scaler = "env.act_scale" if name == "ScaleAction" else name
                    problem = f"{scaler} scales {part}s by the bounds of {box!s:.200}, which are effectively infinite."
                    also = ", and set policy.obs_norm=true" if part == "observation" else ""
                    found.append(Hazard("scale", problem, f"Give the env its real bounds, or remove {scaler}{also}."))
    return found


@functools.cache  # Once, however many envs and managers a run has.
def warn_of_hazard(sentence: str) -> None:
    logging.getLogger(__name__).warning("%s", sentence)

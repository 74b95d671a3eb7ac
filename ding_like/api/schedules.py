"""How long a schedule without its own `decay` lasts, when `learn` is called more than once."""

import logging

from ding_like.config.tree import CompleteConfig, Key, dotted, lookup, put
from ding_like.framework.settings.record import schedules_in

_STOPS_LEARNING_AT_ZERO = ("learning_rate", "clip_ratio")


def fix_lengths(cfg: CompleteConfig, budget: int | None) -> None:
    """Make `budget` the length of each schedule that has none, so that a larger budget does not turn its value back.

    A learning rate that falls to 0 is left to stretch, as in Stable-Baselines3: a later call would learn nothing.
    """
    for key in schedules_in(cfg):
        if lookup(cfg, key)["decay"] is None and not _ends_learning(cfg, key):
            put(cfg, (*key, "decay"), budget)


def warn_of_spent_rates(cfg: CompleteConfig, done: int) -> None:
    for key in schedules_in(cfg):
        if _ends_learning(cfg, key) and (decay := lookup(cfg, key)["decay"]) is not None and done >= decay:
            logging.getLogger("ding_like").warning(
                "%s has been 0 since step %d, so the agent has stopped learning. Save the agent, and pass a new value "
                "to load().",
                *(dotted(key), decay),
            )


def _ends_learning(cfg: CompleteConfig, key: Key) -> bool:
    schedule, is_rate = lookup(cfg, key), key[0] == "policy" and key[-1].startswith(_STOPS_LEARNING_AT_ZERO)
    return is_rate and schedule["end"] == 0 and schedule["type"] != "exp"

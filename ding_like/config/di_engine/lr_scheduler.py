"""DI-engine's `lr_scheduler`, which becomes a schedule of the learning rate."""

from typing import Any

from ding_like.config.keys import SchemaKeys
from ding_like.config.schema import Count, Fraction, Section
from ding_like.config.tree import ABSENT, dotted, key_of, take
from ding_like.utils.errors import ConfigError

LR_SCHEDULER = ("policy", "learn", "lr_scheduler")


class LrScheduler(Section):
    """PPO's rate falls to `min_lr_lambda` times its first value over `epoch_num` collections."""

    epoch_num: Count
    min_lr_lambda: Fraction


def take_lr_scheduler(tree: dict[str, Any], keys: SchemaKeys) -> Any:
    """Remove and return `lr_scheduler`, or None. It waits for the merge, as any layer may set what it scales."""
    if LR_SCHEDULER in keys or key_of("policy.learn.learning_rate") not in keys.schedules:
        return None
    scheduler = take(tree, LR_SCHEDULER)
    return None if scheduler is ABSENT else scheduler


def apply_lr_scheduler(tree: dict[str, Any], scheduler: LrScheduler) -> None:
    """Turn the learning rate of a complete tree into the schedule that `scheduler` describes."""
    learn, collect = tree["policy"]["learn"], tree["policy"]["collect"]
    if isinstance(rate := learn["learning_rate"], dict):
        raise ConfigError(
            f"{dotted(LR_SCHEDULER)} is given, and policy.learn.learning_rate is a schedule too. Set the first to null."
        )
    if collect["n_episode"] is not None:
        raise ConfigError(
            f"{dotted(LR_SCHEDULER)} counts rollouts, but with policy.collect.n_episode their length varies. "
            "Give policy.learn.learning_rate as {start, end, decay} instead."
        )
    decay = scheduler.epoch_num * collect["n_sample"]
    learn["learning_rate"] = {"type": "linear", "start": rate, "end": rate * scheduler.min_lr_lambda, "decay": decay}

"""Rewards other than the env's: goals in hindsight, and a bonus for novelty."""

from typing import TYPE_CHECKING

from ding_like.lazy import lazy_exports

if TYPE_CHECKING:
    from ding_like.reward_model.her import HerRewardModel
    from ding_like.reward_model.rnd import RndRewardModel
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = ["HerRewardModel", "RndRewardModel"]

"""Rewards other than the env's: goals in hindsight, and a bonus for novelty."""

from ding_like.reward_model.her import HerRewardModel
from ding_like.reward_model.rnd import RndRewardModel

__all__ = ["HerRewardModel", "RndRewardModel"]

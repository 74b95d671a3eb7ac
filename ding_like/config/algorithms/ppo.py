"""The settings of PPO and recurrent PPO."""

from ding_like.config import schema
from ding_like.config.algorithms.on_policy import OnPolicyCollectConfig, OnPolicyLearnConfig
from ding_like.config.schema import Schedule
from ding_like.config.schema.fields import Count, Positive


class PPOLearnConfig(OnPolicyLearnConfig):
    epoch_per_collect: Count = 10
    """Passes over each collection."""
    clip_ratio: Positive | Schedule = 0.2
    """How far the probability ratio may pay, on either side of 1."""
    target_kl: Positive | None = None
    """Leave a collection after the first update whose `approx_kl`, in nats, is above 1.5 times this."""
    ppo_param_init: bool = True
    """Give a new `VAC` orthogonal weights; never your own encoder, or loaded weights."""


class PPOConfig(schema.PolicyConfig):
    type: str | None = "ppo"
    recompute_adv: bool = True
    """Estimate the advantages again before each later epoch. Turn it off if a middleware writes `adv`."""
    learn: PPOLearnConfig = PPOLearnConfig()
    collect: OnPolicyCollectConfig = OnPolicyCollectConfig()


class RecurrentPPOConfig(PPOConfig):
    type: str | None = "recurrent_ppo"
    unroll_len: Count = 16
    """Successive rows that a minibatch keeps together, and so the furthest that a gradient reaches back."""

"""The settings of PPO and recurrent PPO."""

from ding_like.config import schema
from ding_like.config.algorithms.on_policy import OnPolicyCollectConfig, OnPolicyLearnConfig
from ding_like.config.schema import Schedule
from ding_like.config.schema.fields import Count, Positive


class PPOLearnConfig(OnPolicyLearnConfig):
    epoch_per_collect: Count = 10
    """Passes over each rollout."""
    clip_ratio: Positive | Schedule = 0.2
    """The probability ratio is clipped to 1 plus or minus this."""
    target_kl: Positive | None = None
    """Stop learning from a rollout once an update's `approx_kl` exceeds 1.5 times this, in nats."""
    ppo_param_init: bool = True
    """Initialise the built-in model with orthogonal weights. Your own encoder and loaded weights are left alone."""


class PPOConfig(schema.PolicyConfig):
    type: str | None = "ppo"
    recompute_adv: bool = True
    """Recompute the advantages before each epoch after the first. Turn it off if your middleware writes `adv`."""
    learn: PPOLearnConfig = PPOLearnConfig()
    collect: OnPolicyCollectConfig = OnPolicyCollectConfig()


class RecurrentPPOConfig(PPOConfig):
    type: str | None = "recurrent_ppo"
    unroll_len: Count = 16
    """The length of the sequences in a minibatch. Gradients flow back through at most this many steps."""

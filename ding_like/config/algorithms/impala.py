"""The settings of IMPALA."""

from ding_like.config import schema
from ding_like.config.schema import Schedule
from ding_like.config.schema.fields import Count, Fraction, NonNegative, Positive, Whole
from ding_like.config.schema.optimizer import OptimizerConfig


class IMPALALearnConfig(OptimizerConfig, schema.OffPolicyLearnConfig):
    update_per_collect: Count = 4
    batch_size: Count = 16
    learning_rate: Positive | Schedule = 5e-4
    """The learning rate."""
    value_weight: NonNegative = 0.5
    """The weight of the critic's mean squared error."""
    entropy_weight: NonNegative | Schedule = 1e-4
    """The weight of the entropy bonus."""
    lambda_: Fraction = 0.95
    """The decay of V-trace's trace at each step."""
    rho_clip_ratio: Positive = 1.0
    """The largest probability ratio in the critic's TD errors."""
    c_clip_ratio: Positive = 1.0
    """The largest probability ratio in the trace."""
    rho_pg_clip_ratio: Positive = 1.0
    """The largest probability ratio in the actor's advantages."""
    grad_clip_value: Positive | None = None
    """The largest norm of the gradient; null for no limit."""


class IMPALAReplayConfig(schema.Section):
    replay_buffer_size: Count = 1000
    """The buffer's capacity in transitions. Keep it to one or a few rollouts, as V-trace needs recent data."""
    sliced: bool = False
    """Begin sequences only at multiples of their length."""


class IMPALAOtherConfig(schema.Section):
    replay_buffer: IMPALAReplayConfig = IMPALAReplayConfig()
    """The replay buffer."""


class IMPALAConfig(schema.PolicyConfig):
    type: str | None = "impala"
    unroll_len: Count = 32
    """Steps in a sequence."""
    random_collect_size: Whole = 0
    """Env steps before the first update. The untrained policy chooses their actions."""
    learn: IMPALALearnConfig = IMPALALearnConfig()
    collect: schema.CollectConfig = schema.CollectConfig(n_sample=16)
    other: IMPALAOtherConfig = IMPALAOtherConfig()
    """Replay."""

"""The settings of R2D2."""

from ding_like.config import schema
from ding_like.config.algorithms.q_learning import QConfig, QLearnConfig, QOtherConfig
from ding_like.config.schema import Schedule
from ding_like.config.schema.fields import Count, Fraction, Positive, Whole


class R2D2LearnConfig(QLearnConfig):
    update_per_collect: Count = 1
    learning_rate: Positive | Schedule = 1e-4
    target_update_freq: Count | None = None
    target_theta: Fraction = 0.001
    value_rescale: bool = True
    """Let the network predict roughly the square root of the return, which keeps large returns manageable."""
    priority_eta: Fraction = 0.9
    """The weight of a sequence's largest TD error in its priority. The mean error has the remaining weight."""


class R2D2ReplayConfig(schema.ReplayConfig):
    sliced: bool = False
    """Start the learned part of a sequence only at multiples of `learn_unroll_len`, instead of at random."""


class R2D2OtherConfig(QOtherConfig):
    eps: schema.EpsConfig = schema.EpsConfig(end=0.05)
    replay_buffer: R2D2ReplayConfig = R2D2ReplayConfig()


class R2D2Config(QConfig):
    type: str | None = "r2d2"
    discount_factor: Fraction = 0.997
    nstep: Count = 5
    priority: bool = True
    """Prioritised replay: sample sequences with large TD errors more often."""
    priority_IS_weight: bool = True
    burnin_step: Whole = 20
    """Steps at the start of each sequence that only refresh the recurrent state, without a gradient."""
    learn_unroll_len: Count = 80
    """Steps of each sequence that the loss covers. Gradients flow back through at most this many steps."""
    learn: R2D2LearnConfig = R2D2LearnConfig()
    collect: schema.CollectConfig = schema.CollectConfig(n_sample=32)
    """How data is collected. A sequence counts as `burnin_step + learn_unroll_len` env steps."""
    other: R2D2OtherConfig = R2D2OtherConfig()

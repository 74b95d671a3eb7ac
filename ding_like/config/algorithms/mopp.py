"""The settings of MOPP."""

from typing import Annotated, Literal

from pydantic import Field

from ding_like.config.algorithms.offline import OfflineConfig, ValueLearnConfig
from ding_like.config.schema import Schedule
from ding_like.config.schema.fields import Count, Fraction, NonNegative, Number, Positive, Section


class PlanConfig(Section):
    pred_len: Count = 4
    """Steps in each rollout."""
    pop_size: Count = 100
    """Rollouts for each action."""
    kappa: NonNegative = 0.3
    """Multiplies the returns before the softmax that weights the rollouts."""
    noise_sigma: NonNegative = 0.25
    """The largest standard deviation of a proposed action's entries."""
    beta: Fraction = 0.0
    """The share of the previous plan in each proposal."""
    n_action_samples: Count = 10
    """Actions drawn for each proposal, with `maxq`."""
    maxq: bool = True
    """Propose the best of `n_action_samples` actions under the behaviour's values, and not just one."""
    use_value_fn: bool = True
    """Add the behaviour's value at the end of a rollout."""
    d_uncertainty_threshold: Positive | None = None
    """A planned rollout is dropped once the dynamics models disagree by this much."""
    uncertainty_percentile: Annotated[Number, Field(ge=0, le=100)] = 85.0
    """Without `d_uncertainty_threshold`, the threshold is this percentile of the models' disagreement on the data."""


class MOPPLearnConfig(ValueLearnConfig):
    learning_rate_policy: Positive | Schedule = 3e-4
    """The learning rate for the models of the logged behaviour."""
    learning_rate_q: Positive | Schedule = 3e-4
    """The learning rate for the critics."""
    learning_rate_dynamics: Positive | Schedule = 1e-3
    """The learning rate for the dynamics."""
    train_dynamics: bool = True
    """False keeps dynamics that were trained beforehand."""


class MOPPConfig(OfflineConfig):
    type: str | None = "mopp"
    nstep: Literal[1] = 1
    """Steps of reward in each target."""
    learn: MOPPLearnConfig = MOPPLearnConfig()
    plan: PlanConfig = PlanConfig()
    """How each action is planned."""

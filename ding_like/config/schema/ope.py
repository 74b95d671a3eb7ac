"""The config's `ope` section: how a run that has no env judges its policy."""

from typing import Annotated, Literal

from pydantic import Field

from ding_like.config.schema import Count, Fraction, NonNegative, Positive, Section

Share = Annotated[Positive, Field(le=1)]


class FQEConfig(Section):
    updates: Count | None = None
    """Updates of the critics. If left out, ten for each step that the discount looks ahead: 4,590 at 0.99."""
    target_period: Count | None = None
    """Updates between two moves of the targets. If left out, few enough for the moves to span that horizon."""
    target_rate: Share = 1.0
    """The share by which the targets move."""
    members: Count = 2
    """Critics, each of which bootstraps from its own target."""
    hidden_size_list: list[Count] = Field(default_factory=lambda: [64, 64])
    """The widths of a critic's hidden layers."""
    batch_size: Count = 256
    """Transitions in an update."""
    learning_rate: Positive = 5e-3
    """The first learning rate. It falls to zero along a cosine."""
    weight_decay: NonNegative = 0.0
    """The optimiser's weight decay."""
    max_rows: Count | None = None
    """Rows in the random sample that is learned from. If left out, 200,000, or 1,000 for a policy that plans."""


class ModelBasedConfig(Section):
    episode_steps: Count | None = None
    """Steps in each rollout. Rewards after them do not count. If left out, those that hold 95% of the discounted
    future, from 20 to 1,000: 299 at 0.99. It is 20 for a policy that plans."""
    eval_size: Count | None = None
    """The number of rollouts. If left out, 256, or 32 for a policy that plans."""
    done_fn: str | None = None
    """As module:name, a function that says which steps end an episode. If left out, that is learned from the data."""
    reward_fn: str | None = None
    """As module:name, a function that replaces the learned reward."""
    updates: Count | None = None
    """Updates of the model. If left out, 2,000."""
    members: Count = 3
    """Models in the ensemble. Each step follows a random one's mean."""
    hidden_size_list: list[Count] = Field(default_factory=lambda: [200, 200])
    """The widths of a member's hidden layers."""
    batch_size: Count = 256
    """Transitions in an update, for each member."""
    learning_rate: Positive = 1e-3
    """The first learning rate. It falls to zero along a cosine."""
    weight_decay: NonNegative = 0.0
    """The optimiser's weight decay."""
    max_rows: Count = 1_000_000
    """Rows in the random sample that is learned from."""


class OpeConfig(Section):
    method: Literal["auto", "env", "fqe", "model_based", "holdout", "none"] = "auto"
    """What picks the best checkpoint. `auto` takes the env if there is one; else FQE if the data has rewards; else the
    error on held-out actions if `data.holdout` is set."""
    discount: Fraction | None = None
    """The discount of the estimates. If left out, `policy.discount_factor`."""
    fqe: FQEConfig = FQEConfig()
    """Fitted Q evaluation."""
    model_based: ModelBasedConfig = ModelBasedConfig()
    """Rollouts in a learned model of the env."""

"""The settings of TD3+BC and DOGE."""

from ding_like.config.algorithms.ddpg import DDPGCollectConfig, NoiseRange
from ding_like.config.algorithms.offline import ValueConfig, ValueLearnConfig
from ding_like.config.schema import Schedule
from ding_like.config.schema.fields import Count, NonNegative, Positive, Whole


class TD3BCLearnConfig(ValueLearnConfig):
    learning_rate_actor: Positive | Schedule = 3e-4
    """The learning rate for the actor."""
    learning_rate_critic: Positive | Schedule = 3e-4
    """The learning rate for the critics."""
    alpha: NonNegative = 2.5
    """The weight of the normalised Q-value in the actor's loss. Lower values keep the actor nearer to the data."""
    actor_update_freq: Count = 2
    """The actor is updated once in this many updates of the critics."""
    noise_sigma: NonNegative = 0.2
    """The standard deviation of the noise on the next action, on the scale [-1, 1]."""
    noise_range: NoiseRange = NoiseRange()
    """The limits at which the noise on the next action is clipped."""


class TD3BCConfig(ValueConfig):
    type: str | None = "td3_bc"
    learn: TD3BCLearnConfig = TD3BCLearnConfig()
    collect: DDPGCollectConfig = DDPGCollectConfig(n_sample=8)


class DOGELearnConfig(TD3BCLearnConfig):
    learning_rate_distance: Positive | Schedule = 1e-3
    """The learning rate for the distance network, which estimates how far an action is from the data."""
    num_actions: Count = 20
    """Actions drawn for each row, to fit the distance."""
    train_d_steps: Whole = 100_000
    """Updates after which the distance network stops learning."""
    initial_lambda: Positive = 5.0
    """The initial value of lambda, the weight of the distance in the actor's loss. Lambda stays between 1 and 100."""
    lambda_lr: NonNegative = 3e-4
    """Each update of the actor multiplies lambda by 1 plus this rate times the actor's excess distance."""


class DOGEConfig(TD3BCConfig):
    type: str | None = "doge"
    distance_hidden_size_list: list[Count] = [256, 256, 256]  # noqa: RUF012 (pydantic copies it)
    """The widths of the hidden layers of the network that learns the distance from the data."""
    learn: DOGELearnConfig = DOGELearnConfig()

"""The settings of H2O."""

import math
from typing import Literal, Self

from pydantic import model_validator

from ding_like.config.algorithms.cql import ConservativeLearnConfig
from ding_like.config.algorithms.offline import OfflineConfig
from ding_like.config.schema import Schedule
from ding_like.config.schema.fields import Count, NonNegative, Number, Positive


class H2OLearnConfig(ConservativeLearnConfig):
    alpha: NonNegative = 1.0
    alpha_multiplier: NonNegative = 1.0
    """Scales the weight of the entropy."""
    actor_update_freq: Count = 1
    """The actor, the temperature and the targets are updated once in this many updates of the critics."""
    min_q_weight: NonNegative = 0.01
    lagrange_thresh: Number = 1.0
    initial_lagrange: Positive = math.e
    learning_rate_dsa: Positive | Schedule = 3e-4
    """The learning rate for the discriminator of observations and actions."""
    learning_rate_dsas: Positive | Schedule = 3e-4
    """The learning rate for the discriminator of whole steps."""
    noise_std_discriminator: NonNegative = 0.1
    """The noise on the discriminators' inputs while they learn."""
    use_td_target_ratio: bool = True
    """Weight each simulated row's TD error by how much likelier its step is in reality."""
    clip_dynamics_ratio_min: NonNegative = 1e-5
    """The smallest weight that `use_td_target_ratio` gives."""
    clip_dynamics_ratio_max: Positive = 1.0
    """The largest weight that `use_td_target_ratio` gives."""
    use_value_regularization: bool = True
    """Penalise the Q-values of simulated transitions relative to those of real ones."""
    use_adaptive_weighting: bool = True
    """Weight the value penalty by the dynamics gap: a log-ratio that measures how wrong the simulator is."""
    adaptive_weighting_min: Positive = 1e-45
    """The lower limit at which the dynamics gap is clipped."""
    adaptive_weighting_max: Positive = 10.0
    """The upper limit at which the dynamics gap is clipped."""
    sampling_n_next_states: Count = 10
    """The dynamics gap is averaged over this many next states, sampled around the simulated one."""
    s_prime_std_ratio: NonNegative = 1.0
    """The spread of the sampled next states, in standard deviations of the real observations."""
    use_variant: bool = False
    """Penalise the weighted mean of the simulated Q-values instead of their soft maximum."""
    cql_temp: Positive = 1.0
    """The temperature of the soft maximum in the value penalty."""
    cql_clip_diff_min: Number = -1000.0
    """The lower clip of the gap between simulated and real values."""
    cql_clip_diff_max: Number = 1000.0
    """The upper clip of the gap between simulated and real values."""

    @model_validator(mode="after")
    def _clips_rise(self) -> Self:
        for name in ("clip_dynamics_ratio", "adaptive_weighting", "cql_clip_diff"):
            if getattr(self, f"{name}_min") > getattr(self, f"{name}_max"):
                raise ValueError(f"{name}_min is above {name}_max. Swap them")
        return self


class H2OConfig(OfflineConfig):
    type: str | None = "h2o"
    nstep: Literal[1] = 1
    """Steps of reward in each target."""
    dsa_hidden_size_list: list[Count] = [256, 256]  # noqa: RUF012 (pydantic copies it)
    """The widths of the hidden layers in the discriminator of observations and actions."""
    dsas_hidden_size_list: list[Count] = [256, 256]  # noqa: RUF012
    """The widths of the hidden layers in the discriminator of whole steps."""
    rollout_sim_freq: Count = 1000
    """Updates between rollouts in the simulator."""
    rollout_sim_num: Count = 1000
    """Steps in each simulator rollout, shared among `env.collector_env_num` envs."""
    max_traj_length: Count = 1000
    """Steps after which a simulated episode is truncated."""
    joint_noise_std: NonNegative = 0.0
    """Noise on the action that the simulator executes. The clean one is stored."""
    model_buffer_size: Count = 1_000_000
    """The simulated rows that are kept."""
    learn: H2OLearnConfig = H2OLearnConfig()

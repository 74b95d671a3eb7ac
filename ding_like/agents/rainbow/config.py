"""The settings of the agent and its trainers, and `Factory` for the parts that they build."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

import torch
from pydantic import BeforeValidator, ConfigDict, Field

from ding_like.config.schema import Count, Fraction, NonNegative, Number, Positive, Section, Whole


class Settings(Section):
    """Mutable. An assignment is checked as a keyword is, and a misspelt name raises ValueError."""

    model_config = ConfigDict(frozen=False, validate_assignment=True)


class AgentConfig(Settings):
    """An agent reads these when it is built. `state_shape` and `action_space_size` must be set."""

    state_shape: tuple[Count, ...] = ()
    action_space_size: Whole = 0
    replay_capacity: Count = 10_000
    batch_size: Count = 32
    discount_factor: Fraction = 0.99
    target_update_steps: Count = 20
    gradient_norm: Number = 20
    use_double: bool = True
    huber_loss: bool = False
    use_distributional: bool = True
    n_atoms: Annotated[Count, Field(ge=2)] = 51
    v_min: Number = -1
    v_max: Number = 1
    use_prioritized_experience_replay: bool = True
    alpha: NonNegative = 0.6
    beta_start: Fraction = 0.4
    beta_end: Fraction = 1.0
    beta_t_start: Whole = 0
    beta_t_end: Whole = 10_000
    network_device: Any = "cpu"
    replay_device: Any = "cpu"
    executor: Literal["auto", "eager", "compiled"] = "auto"

    def beta_at(self, step: int) -> float:
        if step >= self.beta_t_end:
            return self.beta_end
        progress = (step - self.beta_t_start) / (self.beta_t_end - self.beta_t_start) if step > self.beta_t_start else 0
        return self.beta_start + (self.beta_end - self.beta_start) * progress


class EpisodeConfig(Settings):
    max_environment_steps: Annotated[int, Field(ge=-1)] = -1
    """Steps after which an episode is cut, as by a time limit; none if not positive."""
    n_step: Count = 3
    epsilon: Fraction = 0.1


class SeedConfig(EpisodeConfig):
    actor_processes: Count = 1
    actor_threads: Count = 4
    """Envs in each process."""
    inference_servers: Count = 1
    broadcast_period: Positive = 2.5
    """Seconds between two refreshes of the servers' weights."""
    inference_batchsize: Count = 4
    inference_delay: NonNegative = 0.1
    """Seconds after which a server answers a batch that has not filled."""
    inference_device: Annotated[str, BeforeValidator(lambda device: str(torch.device(device)))] = "cpu"
    minimum_buffer_size: Whole = 1000
    max_train_frequency: Number = -1
    """Updates a second, at most; no cap if not positive."""
    address: str | None = None
    """The Ray cluster to join; a private one on this machine if left out."""
    start_timeout: Positive = 300.0
    """Seconds that the processes may wait for room on the cluster."""


class Factory:
    """`Factory(cls, *args, **kwargs)(*a, **k)` is `cls(*a, *args, **k, **kwargs)`. It can be pickled."""

    def __init__(self, cls: Callable[..., Any], /, *args: object, **kwargs: object) -> None:
        self._build, self._args, self._kwargs = cls, args, kwargs

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        return self._build(*args, *self._args, **kwargs, **self._kwargs)

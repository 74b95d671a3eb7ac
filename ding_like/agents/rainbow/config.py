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
    """The settings of a Rainbow `Agent`. Give them as keywords, or assign them before you build the agent."""

    state_shape: tuple[Count, ...] = ()
    """The shape of one state. Required."""
    action_space_size: Whole = 0
    """The number of actions. Required."""
    replay_capacity: Count = 10_000
    batch_size: Count = 32
    discount_factor: Fraction = 0.99
    target_update_steps: Count = 20
    """Updates between copies to the target network."""
    gradient_norm: Number = 20
    """The largest norm of the gradient. There is no clipping unless it is positive."""
    use_double: bool = True
    """Use double Q-learning."""
    huber_loss: bool = False
    """Use the Huber loss. This applies only without `use_distributional`."""
    use_distributional: bool = True
    """Learn a distribution over `n_atoms` values from `v_min` to `v_max`, which must span the discounted returns."""
    n_atoms: Annotated[Count, Field(ge=2)] = 51
    v_min: Number = -1
    v_max: Number = 1
    use_prioritized_experience_replay: bool = True
    """Draw by priority: one row from each of `batch_size` equal slices of the total priority."""
    alpha: NonNegative = 0.6
    """The exponent of the priorities."""
    beta_start: Fraction = 0.4
    """The exponent of the importance weights, up to update `beta_t_start`. A batch's largest weight is 1."""
    beta_end: Fraction = 1.0
    """That exponent from update `beta_t_end` on. In between, it changes linearly."""
    beta_t_start: Whole = 0
    beta_t_end: Whole = 10_000
    network_device: Any = "cpu"
    """The network's device. Neither this nor `replay_device` has been tested on a GPU."""
    replay_device: Any = "cpu"
    executor: Literal["auto", "eager", "compiled"] = "auto"
    """When the loss and its gradients are compiled on the CPU: after 1,000 updates, never, or at once.

    Your optimiser still takes each step, so learning-rate schedulers work. Unless this is `"eager"`, torch's Adam gets
    `fused=True` if you set neither `fused` nor `foreach`.
    """

    def beta_at(self, step: int) -> float:
        """Return the exponent of the importance weights after `step` updates."""
        if step >= self.beta_t_end:
            return self.beta_end
        progress = (step - self.beta_t_start) / (self.beta_t_end - self.beta_t_start) if step > self.beta_t_start else 0
        return self.beta_start + (self.beta_end - self.beta_start) * progress


class EpisodeConfig(Settings):
    max_environment_steps: Annotated[int, Field(ge=-1)] = -1
    """A time limit for each episode, if positive."""
    n_step: Count = 3
    """Steps of reward in each stored transition."""
    epsilon: Fraction = 0.1
    """The share of random actions."""


class SeedConfig(EpisodeConfig):
    """The settings of the SEED trainer."""

    actor_processes: Count = 1
    """Processes that step envs. Each holds up to 10,000 steps for the learner, and then waits."""
    actor_threads: Count = 4
    """Threads in each process. Each thread has one env."""
    inference_servers: Count = 1
    """Processes that choose actions. The threads are divided among them."""
    broadcast_period: Positive = 2.5
    """Seconds between two refreshes of the servers' weights, and of their training or evaluation mode."""
    inference_batchsize: Count = 4
    """A server answers once this many threads, or all of its own, have asked."""
    inference_delay: NonNegative = 0.1
    """Seconds after which a server answers a batch that has not filled."""
    inference_device: Annotated[str, BeforeValidator(lambda device: str(torch.device(device)))] = "cpu"
    """The servers' device. It has not been tested on a GPU."""
    minimum_buffer_size: Whole = 1000
    """Updates begin once the buffer has more transitions than this."""
    max_train_frequency: Number = -1
    """Updates a second, at most; no cap if not positive."""
    address: str | None = None
    """The Ray cluster to join; a private one on this machine if left out."""
    start_timeout: Positive = 300.0
    """Seconds that the processes may wait for room on the cluster."""


class Factory:
    """Builds an object later: `Factory(cls, *args, **kwargs)()` is `cls(*args, **kwargs)`.

    `cls` may be any callable. Positional arguments of the later call come before `args`. A factory can be pickled.
    """

    def __init__(self, cls: Callable[..., Any], /, *args: object, **kwargs: object) -> None:
        self._build, self._args, self._kwargs = cls, args, kwargs

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        return self._build(*args, *self._args, **kwargs, **self._kwargs)

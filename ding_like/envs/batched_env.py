"""The interface of an env that is written as functions of batched arrays."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Generic, Literal, TypeVar

import gymnasium

ArrayT = TypeVar("ArrayT")
"""`np.ndarray` or `torch.Tensor`, as the backend says."""
StateT = TypeVar("StateT")
Transition = tuple[StateT, ArrayT, ArrayT] | tuple[StateT, ArrayT, ArrayT, Mapping[str, ArrayT]]


class BatchedEnv(ABC, Generic[ArrayT, StateT]):
    """N envs as three pure functions. The manager does resets, time limits, episode statistics and saving.

    A state is an array [N, ...] or a dict of them. Noise is uniform in [0, 1), float32, and is the only source of
    randomness. The methods must change neither their arguments nor `self`. With the torch backend they follow the
    device of their arguments, and can be compiled if they neither call `.item()` nor branch on a tensor.
    """

    observation_space: gymnasium.Space
    """Of one env, as is `action_space`."""
    action_space: gymnasium.Space
    max_episode_steps: int | None = None
    reset_noise_size: int
    step_noise_size: int = 0
    backend: Literal["numpy", "torch"] = "numpy"

    @abstractmethod
    def initial_state(self, noise: ArrayT) -> StateT:
        """Return the first state of N episodes, from noise [N, reset_noise_size]."""

    @abstractmethod
    def observe(self, state: StateT) -> object:
        """Return the observations, [N, ...]."""

    @abstractmethod
    def transition(self, state: StateT, action: ArrayT, noise: ArrayT) -> Transition[StateT, ArrayT]:
        """Return the next state, the reward [N] and `terminated` [N], and if you like an `info`: a dict of arrays [N].

        Args:
            action: On the env's own scale: int64 [N] for Discrete, and [N, *shape] within the bounds for Box.
            noise: [N, step_noise_size].
        """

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
    """An env that computes N copies at once, written as three pure functions of arrays.

    The manager handles resets, the time limit, episode statistics and saving. A resume is always exact.

    A state is an array `[N, ...]` or a dict of them. All randomness must come from `noise`, which is float32 and
    uniform in [0, 1). The methods must not modify their arguments or `self`. At launch, the manager takes one trial
    step twice, and raises an error if the env breaks these rules.

    With the torch backend, create tensors on the device of the arguments. The step is compiled with the policy,
    provided that the methods do not call `.item()` or branch on a tensor.

    All copies share one stream of noise. So an episode's first state depends on the step at which it begins, and
    `dynamic_seed=False` repeats only the first states.

    **Changing a parameter during a run**

    Keep the parameter in a tensor, such as `self.wind = torch.tensor(0.0)`. The compiled step then sees new values from
    `set_attr` or a schedule. A Python number works too, but each change traces the step again. A batched env is one
    object, so `set_attr` takes no `indices`.

    If your own middleware writes into a tensor in place, list the tensor in its `state`, so that a resume restores it:

    ```python
    import torch

    from ding_like.framework import Middleware

    LEAK = torch.tensor(0.05)  # Read by `transition`, in training and in evaluation.


    class Curriculum(Middleware):
        state = ("leak",)

        def __init__(self):
            self.leak = LEAK

        def __call__(self, ctx):
            self.leak.fill_(min(0.1, 0.05 + 1e-6 * ctx.env_step))
    ```
    """

    observation_space: gymnasium.Space
    """The observation space of one copy."""
    action_space: gymnasium.Space
    """The action space of one copy."""
    max_episode_steps: int | None = None
    """The time limit, or None for no limit."""
    reset_noise_size: int
    """How many random numbers `initial_state` gets for each copy."""
    step_noise_size: int = 0
    """How many random numbers `transition` gets for each copy."""
    backend: Literal["numpy", "torch"] = "numpy"
    """The kind of array that the methods take and return. Only torch can be compiled."""

    @abstractmethod
    def initial_state(self, noise: ArrayT) -> StateT:
        """Return the first state of N episodes, from `noise` of shape `[N, reset_noise_size]`.

        Later states must keep the same shapes and dtypes. Keep this method cheap: it runs for all copies at every step,
        and its rows are used where an episode ended.
        """

    @abstractmethod
    def observe(self, state: StateT) -> object:
        """Return the observations, `[N, ...]`.

        Integers may have a wider dtype than their space. A value too large for the space's dtype is an `EnvError`.
        """

    @abstractmethod
    def transition(self, state: StateT, action: ArrayT, noise: ArrayT) -> Transition[StateT, ArrayT]:
        """Return the next state, the reward `[N]` and `terminated` `[N]`.

        An optional fourth value is the `info` for `env.info_keys`: a dict of arrays `[N]`.

        Args:
            state: The current state.
            action: In the env's units: int64 `[N]` for Discrete, or `[N, *shape]` within the bounds for Box.
            noise: Random numbers, `[N, step_noise_size]`.
        """

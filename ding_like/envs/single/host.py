"""One env as a manager drives it, whether in the manager's process or in a worker."""

import random
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np
import torch

from ding_like.envs.faults import Fault
from ding_like.envs.single.adapter import StepResult, as_gymnasium_env, episode_limit, every_layer, simulator_of
from ding_like.envs.single.borrowed import Borrowed
from ding_like.envs.single.description import EnvInfo, describe_env
from ding_like.envs.single.env_state import Loaded, StateSaver, stateful_layers
from ding_like.envs.single.hazards import LATE_MASK
from ding_like.envs.single.masks import UNSEEN_MASK, MaskInObservation, lacks_mask, look_for_mask, mask_keys
from ding_like.envs.single.returns import ReturnTracker, record_raw_returns
from ding_like.spaces import MASK, as_gymnasium_space, without_text
from ding_like.utils.state import State
from ding_like.utils.streams import derive_seed, isolated_randomness


class Host(Protocol):
    def describe(self) -> EnvInfo: ...
    def reset(self, seed: int, options: dict[str, Any] | None) -> object: ...
    def step(self, action: object, /) -> StepResult: ...
    def went_on(self) -> bool: ...
    def running_return(self) -> float | None: ...
    def save(self) -> State: ...
    def rewind(self, state: State, replay_passed: bool, /) -> bool: ...
    def load(self, state: State, /) -> Loaded: ...


class LocalHost:
    """Builds an env in this process. `given` is the factory's result, and `env` the same with Gymnasium's API."""

    def __init__(self, env_fn: Callable[[], Any], seed: int, others: "Mapping[int, LocalHost]") -> None:
        """`others` are the envs of the same manager that this process has built already."""
        # A constructor that draws from the global generators then builds the same env in a worker and after a resume.
        with isolated_randomness(derive_seed(seed, "env", "constructor")):
            before = _global_draws()
            self.given = env_fn()
            self.env = env = as_gymnasium_env(self.given)
            self.depends_on_seed = _global_draws() != before
            record_raw_returns(env)
            self._description = describe_env(every_layer(env), episode_limit(env))
            source = look_for_mask(env)
        if source and source.place == "late":
            self._description.hazards.append(LATE_MASK)
        elif source:
            self.env = MaskInObservation(env, source)
        earlier = self.given.saver if isinstance(self.given, Borrowed) else None
        self._saver = earlier or StateSaver(stateful_layers(self.env), self._description.plain)
        self.rewind, self.load = self._saver.rewind, self._saver.load
        self._ignores_mask = not all(mask_keys(env).get(key, True) for key in ("use_mask", "mask_in_info"))
        self.simulator: object = simulator_of(self.env)
        self.step, tracker = self.env.step, ReturnTracker(self.env)
        self.finish, self.went_on, self.running_return = tracker.finish, tracker.went_on, tracker.running_return
        self.seed_spaces(seed)
        for index, other in others.items():
            if other.simulator is self.simulator:
                raise Fault(f"is the same object as env {index}. Each factory must build a new env.")

    def seed_spaces(self, seed: int) -> None:
        """Envs call `sample` on their spaces, which `reset(seed=...)` does not reach."""
        for name in ("observation_space", "action_space"):
            getattr(self.env, name).seed(derive_seed(seed, "env", name) % 2**31)

    def describe(self) -> EnvInfo:
        env, rewards = self.env, getattr(self.given, "reward_space", None)
        rewards = None if rewards is None else as_gymnasium_space(rewards)
        limit, layers = episode_limit(env), self._saver.names
        observed = without_text(env.observation_space)  # A space of text may be neither comparable nor picklable.
        return EnvInfo(observed, env.action_space, limit, self._description, rewards, layers)

    def reset(self, seed: int, options: dict[str, Any] | None) -> object:
        self._saver.mark()
        obs, info = self.env.reset(seed=seed, options=options)
        if info and MASK in info and lacks_mask(self.env) and not self._ignores_mask:
            raise Fault(UNSEEN_MASK)
        return obs

    def save(self) -> State:
        if isinstance(self.given, Borrowed):
            self.given.saver = self._saver
        return self._saver.save() | {"recorded": self.running_return()}

    def close(self) -> None:
        self.env.close()


def _global_draws() -> tuple[Any, ...]:
    """A value that changes with every draw from the global generators."""
    numpy_state: Any = np.random.get_state()
    return random.getstate(), numpy_state[1].tobytes(), numpy_state[2], torch.get_rng_state().numpy().tobytes()

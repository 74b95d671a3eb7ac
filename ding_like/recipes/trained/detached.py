"""Wrappers detached from their env, and applied to the observations and actions that a caller brings."""

import copy
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import data_equivalence

from ding_like.envs.single.adapter import GymAdapter, layers
from ding_like.envs.single.effects import ACTIONS, OBSERVATIONS, changed_by
from ding_like.spaces import ObservationError
from ding_like.utils.errors import ConfigError

_EPISODES, _STEPS = 2, 12
_HOOKED = (gymnasium.ObservationWrapper, gymnasium.ActionWrapper)


class _NeedsEnv(Exception):
    """A wrapper does what it could not do if the caller stepped the env."""


class _WatchedInfo(dict):
    def _refuse(self, key: object, default: object = None) -> Any:
        if key not in self.keys():
            raise _NeedsEnv(f"it reads info[{key!r}], which the policy is not given")
        return super().get(key)

    __getitem__ = get = _refuse

    def __contains__(self, key: object) -> bool:
        return self._refuse(key) is not None


class StubEnv(gymnasium.Env):
    """A placeholder env. It gives the `obs` and `reward` that it was told, and notes the `actions` that it gets."""

    def __init__(self, observation_space: gymnasium.Space, action_space: gymnasium.Space, limit: int | None = None):
        self.observation_space, self.action_space, self.limit = observation_space, action_space, limit
        self.spec = EnvSpec("Stub", max_episode_steps=limit)  # Where wrappers look for the time limit.
        self.obs: Any = None
        self.reward, self.actions = 0.0, list[Any]()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return copy.deepcopy(self.obs), _WatchedInfo()

    def step(self, action: object) -> Any:
        self.actions.append(copy.deepcopy(action))
        return copy.deepcopy(self.obs), self.reward, False, False, _WatchedInfo()


class _Step(NamedTuple):
    inner_obs: Any
    outer_obs: Any
    outer_action: Any = None
    inner_action: Any = None


class DetachedWrapper:
    """One wrapper, around a stub of its own."""

    def __init__(self, wrapper: gymnasium.Wrapper) -> None:
        self.wrapper: Any = wrapper
        self.name, self.changes = type(wrapper).__name__, changed_by(wrapper)
        self.inner = wrapper.env = StubEnv(wrapper.env.observation_space, wrapper.env.action_space)
        kind = type(wrapper)
        self.is_stateless = any(kind.step is base.step and kind.reset is base.reset for base in _HOOKED)
        self._action: Any = None

    def reset(self) -> None:
        self._action = None

    def observation(self, obs: object) -> Any:
        """The step that the caller has taken reaches the wrapper only here, with the observation that followed it."""
        if self.is_stateless:
            return self.wrapper.observation(obs) if OBSERVATIONS in self.changes else obs
        self.inner.obs, self.inner.actions = obs, []
        return (self.wrapper.reset() if self._action is None else self.wrapper.step(self._action))[0]

    def action(self, action: object) -> Any:
        self._action = copy.deepcopy(action)
        if ACTIONS not in self.changes:
            return action
        if self.is_stateless:
            return self.wrapper.action(action)
        ahead = copy.deepcopy(self.wrapper)
        ahead.step(action)
        return ahead.env.actions[-1]

    def verify(self) -> None:
        """Refuse a wrapper that gives other results here than when it steps an env."""
        try:
            for episode in [self._stepped(seed) for seed in range(_EPISODES)]:
                self.reset()
                for place, step in enumerate(episode):
                    is_alike = not place or data_equivalence(self.action(step.outer_action), step.inner_action)
                    if not (is_alike and data_equivalence(self.observation(step.inner_obs), step.outer_obs)):
                        raise _NeedsEnv("it draws random numbers, reads rewards, or keeps state between episodes")
        except Exception as error:
            reason = error if isinstance(error, _NeedsEnv) else f"it needs the env ({type(error).__name__}: {error})"
            raise ConfigError(f"Its {self.name} cannot be applied: {reason}.") from error
        self.reset()

    def _stepped(self, seed: int) -> list[_Step]:
        stub = self.inner
        observations, actions = copy.deepcopy((stub.observation_space, self.wrapper.action_space))
        observations.seed(seed)
        actions.seed(seed)
        stub.obs, stub.np_random = observations.sample(), np.random.default_rng(seed)
        steps = [_Step(stub.obs, copy.deepcopy(self.wrapper.reset()[0]))]
        for number in range(_STEPS):
            stub.obs, stub.reward, stub.actions, action = observations.sample(), number - 5.5, [], actions.sample()
            obs = copy.deepcopy(self.wrapper.step(copy.deepcopy(action))[0])
            if len(stub.actions) != 1:
                raise _NeedsEnv(f"it steps the env {len(stub.actions)} times for one action")
            steps.append(_Step(stub.obs, obs, action, stub.actions[0]))
        stub.reward = 0.0
        return steps


class DetachedWrappers:
    """The wrappers of `env` that change observations or actions, from the inside out."""

    def __init__(self, env: gymnasium.Env) -> None:
        *wrappers, stub = layers(env)
        self.raw_observations, self.raw_actions = stub.observation_space, stub.action_space
        self.observation_space, self.action_space = env.observation_space, env.action_space
        changing = [w for w in wrappers if not isinstance(w, GymAdapter) and {OBSERVATIONS, ACTIONS} & {*changed_by(w)}]
        self.parts = [DetachedWrapper(wrapper) for wrapper in reversed(changing)]
        for part in self.parts:
            part.verify()
        self.remembering = [part.name for part in self.parts if not part.is_stateless]

    def reset(self) -> None:
        for part in self.parts:
            part.reset()

    def observation(self, obs: object) -> Any:
        if isinstance(space := self.raw_observations, spaces.Box):  # A wrapper would broadcast another shape.
            obs = np.array(obs, space.dtype if space.dtype.kind == "f" else None)
            if obs.shape != space.shape:
                raise ObservationError(f"obs has shape {obs.shape}, but the raw env's space has shape {space.shape}")
        for part in self.parts:
            obs = part.observation(obs)
        return obs

    def action(self, action: object) -> Any:
        for part in reversed(self.parts):
            action = part.action(action)
        return action

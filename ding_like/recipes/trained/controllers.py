"""A user's function, such as a rule-based controller, as the actor in a manager's envs."""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from ding_like.envs import VecEnv
from ding_like.envs.faults import explain
from ding_like.envs.single.masks import MaskAdded
from ding_like.spaces import MASK, ActionSpec, action_spec, has_mask, true_bounds
from ding_like.spaces.conversion import one_observation
from ding_like.utils.errors import ConfigError, EnvError
from ding_like.utils.objects import has_methods
from ding_like.utils.tree import Columns, Tree, tree_map


def name_of(function: object) -> str:
    name = function.__name__ if inspect.isroutine(function) or inspect.isclass(function) else type(function).__name__
    return "function" if name in ("<lambda>", "partial") else name


def unscaled_actions(env: VecEnv) -> ActionSpec:
    """Let a Box's actions reach the envs as they are, where that can be. Return the spec that they then have.

    By way of [-1, 1], a controller's 0 would arrive as 1e-8, which is enough to switch a heater on.
    """
    if type(space := env.action_space) is not spaces.Box or env.pure_step is not None:
        return action_spec(true_bounds(space))
    env.action_layout = action_spec(spaces.Box(-np.inf, np.inf, space.shape, space.dtype.type))
    return env.action_layout


class Controller:
    """Calls `function(obs)` with one observation, for an action in the env's units.

    A class is built without arguments. If the function has a `reset`, that is called before each episode. A parameter
    `rng` gets a seeded generator, and `action_mask` the env's mask. As a function may have state, the envs take turns.
    """

    def __init__(self, function: Callable[..., Any], env: VecEnv, units: ActionSpec, rng: np.random.Generator) -> None:
        self.name, self._env, self._units, self._turn = name_of(function), env, units, 0
        self._function: Any = self._guarded(function) if inspect.isclass(function) else function
        if not callable(self._function):
            raise ConfigError(f"{self.name} cannot act. Give it a __call__(self, obs) that returns an action.")
        self._actions = action_spec(true_bounds(env.action_space))
        self._is_masked = has_mask(env.observation_layout, env.action_layout)
        self._mask_was_added = isinstance(env.observation_space, MaskAdded)
        self._parameters: set[str] = set()
        with contextlib.suppress(ValueError):  # A compiled function may have no signature.
            self._parameters = set(inspect.signature(self._function).parameters)
        self._keywords = {"rng": rng} if "rng" in self._parameters else {}

    def take_turn(self, waiting: np.ndarray) -> np.ndarray:
        """Of the envs that have episodes left, [N], return the one that plays now."""
        turn = int(waiting.argmax())
        if turn != self._turn and self._env.kind == "vector":  # It cannot pause, so this env has run on unseen.
            self._env.restart()
        self._turn = turn
        return np.arange(len(waiting)) == turn

    def __call__(self, obs: Tree) -> Columns:
        env, turn = self._env, self._turn
        if not env.episode_steps[turn] and has_methods(self._function, "reset"):
            self._guarded(self._function.reset)
        # A copy, as the function may write into its observation.
        seen = one_observation(env.observation_layout.space, tree_map(np.copy, obs), turn)
        mask = np.array(seen[MASK]) if self._is_masked else None
        keywords = self._keywords | ({MASK: seen[MASK]} if mask is not None and MASK in self._parameters else {})
        chosen = self._guarded(self._function, seen["observation"] if self._mask_was_added else seen, **keywords)
        return {"action": self._units.from_env(self._checked(chosen, mask).repeat(env.env_num, 0))}

    def _guarded(self, call: Callable[..., Any], *arguments: object, **keywords: object) -> Any:
        try:
            return call(*arguments, **keywords)
        except Exception as error:
            raise EnvError(f"The controller {self.name} {explain(error)}") from error

    def _checked(self, chosen: object, mask: np.ndarray | None) -> np.ndarray:
        """Return one action as a batch in the env's units."""
        actions = self._actions

        def refusal(why: str) -> EnvError:
            return EnvError(f"The controller {self.name} returned {chosen!r:.80}, which {why}")

        try:
            action = np.asarray(actions.pack(chosen), np.float64).reshape(1, *actions.shape)
        except (TypeError, ValueError, KeyError):
            raise refusal(f"is no action of {actions.space}. Return one action alone.") from None
        if not actions.contains(action)[0]:
            raise refusal(f"is outside {actions.space}. Keep to the env's units and bounds.")
        if mask is not None and not actions.is_legal(action, mask[None])[0]:
            raise refusal(f"the action mask forbids. A parameter `{MASK}` would be given the mask.")
        return action

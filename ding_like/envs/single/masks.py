"""Finding an env's action mask, and moving it into the observation, which every manager, buffer and policy carries."""

import copy
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any, Literal, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from ding_like.envs.single.adapter import ResetResult, StepResult, as_gymnasium_env, every_layer
from ding_like.envs.single.user_code import names_in, texts_in
from ding_like.spaces import MASK, choice_counts, holds_mask, side_by_side
from ding_like.utils.objects import has_methods, instance_dict
from ding_like.utils.streams import isolated_randomness

_CLEAR_KEYS = (MASK, "action_masks", "legal_action_mask", "legal_actions_mask")
KEYS = (*_CLEAR_KEYS, "mask")
"""Of an info or an observation. The last may mean other things, so it counts only if it fits the actions."""
ATTRIBUTES = ("action_masks", MASK, *_CLEAR_KEYS[2:], "get_action_mask", "get_action_masks", "valid_action_mask")
MASK_KEYS = "_mask_keys"
"""The attribute of a layer that notes the config's `use_mask` and `mask_in_info`."""
PROBED = "found_by_probing"
"""The key in that note of what `source_in_probe` gave."""
UNSEEN_MASK = (
    "has an action mask in its info that was not there when it was built. To use it, set env.mask_in_info=true; in "
    "a script, use DingEnvWrapper(env, {'mask_in_info': True}). To ignore it, set that key to false."
)


class MaskSource(NamedTuple):
    """Where a mask is. One that is `late` is in the info of steps only, and cannot be used."""

    place: Literal["info", "observation", "attribute", "late"]
    name: str = MASK


def lacks_mask(env: gymnasium.Env) -> bool:
    """Whether the env's actions could be masked, but its observations carry no mask."""
    return bool(choice_counts(env.action_space)) and not holds_mask(env.observation_space)


class MaskAdded(spaces.Dict):
    """The space of an env's own `observation`, and of the mask that the env gives elsewhere."""


def masked_space(observed: gymnasium.Space, actions: gymnasium.Space) -> spaces.Dict:
    return MaskAdded([("observation", observed), (MASK, spaces.MultiBinary(sum(choice_counts(actions))))])


def flat_mask(raw: object, actions: gymnasium.Space) -> Any:
    """Return a mask in any form that `actions.sample(mask=...)` takes with the choices of all entries side by side."""
    mask = side_by_side(raw)
    if isinstance(actions, spaces.MultiBinary) and np.shape(mask) == (np.prod(actions.shape),):
        return np.stack([np.not_equal(mask, 1), np.not_equal(mask, 0)], 1).ravel()  # 2 leaves a bit free.
    return mask


def key_in(info: Mapping[str, Any], actions: gymnasium.Space) -> str | None:
    """Return the key of the mask in an info, if it has one."""
    return next((key for key in KEYS if key in info and (key != "mask" or _fits(info[key], actions))), None)


def _fits(raw: object, actions: gymnasium.Space) -> bool:
    with suppress(TypeError, ValueError):
        mask = np.asarray(flat_mask(raw, actions))
        return mask.shape == (sum(choice_counts(actions)),) and bool(np.isin(mask, (0, 1)).all())
    return False


def source_in_space(observed: gymnasium.Space, actions: gymnasium.Space) -> MaskSource | None:
    """Find an entry of the observation, under another of the keys, that holds a flag for each choice."""
    for key in KEYS[1:] if isinstance(observed, spaces.Dict) else ():
        part: Any = observed.spaces.get(key)  # type: ignore[attr-defined]
        flags: Any = part.spaces if isinstance(part, spaces.Tuple) else [part]
        if all(map(_holds_flags, flags)) and sum(math.prod(each.shape) for each in flags) == sum(
            choice_counts(actions)
        ):
            return MaskSource("observation", key)
    return None


def _holds_flags(space: object) -> bool:
    if isinstance(space, spaces.Box):
        return bool((space.low == 0).all() and (space.high == 1).all()) and len(space.shape) == 1
    return isinstance(space, spaces.MultiBinary)


def source_in_layers(stack: Sequence[Any], arguments: tuple[Any, ...] = ()) -> MaskSource | None:
    """Find a method that takes `arguments`, or an attribute that holds a mask."""
    return next((MaskSource("attribute", name) for name in ATTRIBUTES if owner_of(stack, name, arguments)), None)


def owner_of(stack: Sequence[Any], name: str, arguments: tuple[Any, ...] = ()) -> list[Any]:
    """Return the outermost layer that gives a mask under `name`, in a list that is empty if none does."""
    for layer in stack:
        # A property may fail before the first reset, and a method may want other arguments.
        with suppress(Exception):
            inspect.getattr_static(layer, name)
            if not callable(value := getattr(layer, name)):
                if isinstance(value, list | tuple | dict) or np.ndim(value):
                    return [layer]
            else:
                if inspect.isfunction(value.__func__ if inspect.ismethod(value) else value):
                    inspect.signature(value).bind(*arguments)
                return [layer]
    return []


def read_attribute(layer: object, name: str, *arguments: object) -> Any:
    value = getattr(layer, name)
    return value(*arguments) if callable(value) else value


def mentions_mask(stack: Sequence[Any], keys: Sequence[str] = KEYS) -> bool:
    """Whether the layers' code names one of these keys, or an attribute for a mask that it has yet to set."""
    for layer in stack:
        kind = layer.__class__
        unset = (name for name in ATTRIBUTES if not has_methods(kind, name))
        if not texts_in(kind).isdisjoint(keys) or any(name in names_in(kind) or name in dir(kind) for name in unset):
            return True
    return False


def mask_keys(env: object) -> dict[str, Any]:
    noted = (instance_dict(layer).get(MASK_KEYS, {}) for layer in reversed(every_layer(env)))
    return {key: value for keys in noted for key, value in keys.items()}


def look_for_mask(env: gymnasium.Env) -> MaskSource | None:
    """Return where a plain env keeps a mask that its observations lack. Only if its code names one is it reset."""
    stack, given = every_layer(env), mask_keys(env)
    if not lacks_mask(env) or not given.get("use_mask", True):
        return None
    found = source_in_layers(stack) or source_in_space(env.observation_space, env.action_space)
    reads_info = given.get("mask_in_info", True) and PROBED not in given
    if found != MaskSource("attribute", ATTRIBUTES[0]) and mentions_mask(stack, KEYS if reads_info else ()):
        with suppress(Exception):  # The first real reset meets the same fault, where it is reported with its phase.
            info = env.reset(seed=0)[1]
            found = found or source_in_layers(stack)
            if reads_info and (in_info := _source_in_info(env, info)) and not (found and in_info.place == "late"):
                return in_info
    return found or given.get(PROBED)


def _source_in_info(env: gymnasium.Env, info: Mapping[str, Any]) -> MaskSource | None:
    """`info` is that of a reset."""
    if key := key_in(info, env.action_space):
        return MaskSource("info", key)
    if any(not texts_in(layer.__class__).isdisjoint(_CLEAR_KEYS) for layer in every_layer(env)):
        with suppress(Exception):  # The action may be illegal.
            (actions := copy.deepcopy(env.action_space)).seed(0)
            if not env.step(actions.sample())[4].keys().isdisjoint(_CLEAR_KEYS):
                return MaskSource("late")
    return None


def source_in_probe(build: Callable[[], Any]) -> MaskSource | None:
    """Reset an env that is built and closed for the purpose, and find a mask that only its info holds."""
    # The env that is built next meets the same fault, where it is reported with its index and its phase.
    with isolated_randomness(0), suppress(Exception), closing(as_gymnasium_env(build())) as env:
        if lacks_mask(env) and not owner_of(every_layer(env), ATTRIBUTES[0]):
            return _source_in_info(env, env.reset(seed=0)[1])
    return None


def gives_mask_in_info(build: Callable[[], Any]) -> bool:
    source = source_in_probe(build)
    return source is not None and source.place == "info"


def mask_reader(env: object, source: MaskSource) -> Callable[[Any, Any], Any]:
    """Return a function from a plain env's observation and info to its mask."""
    if source.place == "attribute":
        return partial(_from_layer, owner_of(every_layer(env), source.name) or every_layer(env)[-1:], source.name)
    return partial(_from_observation, source.name) if source.place == "observation" else _from_info


def _from_layer(owner: list[Any], name: str, obs: object, info: object) -> object:
    return read_attribute(owner[0], name)


def _from_observation(name: str, obs: Mapping[str, object], info: object) -> object:
    return obs[name]


def _from_info(obs: object, info: Mapping[str, object]) -> object:
    for key in KEYS:
        if key in info:
            return info[key]
    raise KeyError(f"the info lacks '{MASK}'. Give it at every reset and step, or set env.use_mask=false to ignore it")


class MaskInObservation(gymnasium.Wrapper):
    """Observes `{"observation": ..., "action_mask": ...}`. By default the mask comes from the info."""

    def __init__(self, env: gymnasium.Env, source: MaskSource | None = None) -> None:
        super().__init__(env)
        self._read = _from_info if source is None else mask_reader(env, source)
        self._flatten = (
            None if isinstance(env.action_space, spaces.Discrete) else partial(flat_mask, actions=env.action_space)
        )
        self._actions = sum(choice_counts(env.action_space))
        self.observation_space = masked_space(env.observation_space, env.action_space)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> ResetResult:
        obs, info = self.env.reset(seed=seed, options=options)
        return self._joined(obs, info, ended=False), info

    def step(self, action: object) -> StepResult:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return self._joined(obs, info, terminated), reward, terminated, truncated, info

    def _joined(self, obs: object, info: dict[str, Any], ended: bool) -> dict[str, Any]:
        if ended:  # Nothing is chosen there, and many envs cannot say.
            return {"observation": obs, MASK: [0] * self._actions}
        mask = self._read(obs, info)
        return {"observation": obs, MASK: mask if self._flatten is None else self._flatten(mask)}

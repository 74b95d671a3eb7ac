"""Saves and restores an env through its own `state_dict`, together with the wrappers around it."""

import copy
import inspect
import random
from collections import deque
from collections.abc import Mapping
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers.utils import RunningMeanStd

from ding_like.envs.adapter import GymAdapter, layers
from ding_like.envs.description import NOTES
from ding_like.envs.ding_env_wrapper import DingEnvWrapper
from ding_like.utils.state import has_state_dict

# What a wrapper holds about its own construction, or about Gymnasium's checks.
_NOT_STATE = {"env", "_saved_kwargs", "_cached_spec", "_metadata", "_max_episode_steps", "_previous_data", *NOTES}
_PLAIN = (type(None), bool, int, float, str, bytes, np.random.Generator, np.random.RandomState, random.Random)


def save_layers(env: gymnasium.Env) -> dict[str, Any]:
    """Return what each layer can save. `whole` tells whether that is all the state there is."""
    saved, whole = [], True
    for layer in _stateful_layers(env):
        state: dict[str, Any] = {}
        if has_state_dict(layer):
            state["own"] = layer.state_dict()
            if type(generator := getattr(layer, "_np_random", None)) is np.random.Generator:
                state["np_random"] = generator.bit_generator.state  # Inherited, and so easy to forget.
        elif isinstance(layer, gymnasium.Wrapper):
            attributes = {name: value for name, value in vars(layer).items() if _is_state(name, value)}
            state["plain"] = {name: value for name, value in attributes.items() if _is_plain(value)}
            state["moments"] = {name: vars(value) for name, value in attributes.items() if _is_moments(value)}
            whole &= len(state["plain"]) + len(state["moments"]) == len(attributes)
        else:
            whole = False
        saved.append(state)
    return {"names": layer_names(env), "layers": copy.deepcopy(saved), "whole": whole}


def load_layers(env: gymnasium.Env, saved: Mapping[str, Any]) -> None:
    """Undo `save_layers`, from the inside out, so that a wrapper has the last word on the env beneath it."""
    for layer, state in reversed(list(zip(_stateful_layers(env), copy.deepcopy(saved["layers"]), strict=True))):
        if "np_random" in state:
            layer.np_random.bit_generator.state = state["np_random"]
        if "own" in state:
            layer.load_state_dict(state["own"])
        if "plain" in state:
            vars(layer).update(state["plain"])
        for name, moments in state.get("moments", {}).items():
            vars(getattr(layer, name)).update(moments)


def layer_names(env: gymnasium.Env) -> list[str]:
    return [type(layer).__name__ for layer in _stateful_layers(env)]


def _stateful_layers(env: gymnasium.Env) -> list[Any]:
    stack = layers(env)
    if isinstance(stack[-1], DingEnvWrapper):  # A subclass's own state does not cover the time limit inside it.
        stack += layers(stack[-1]._env)
    return [layer for layer in stack if not isinstance(layer, GymAdapter)]


def _is_state(name: str, value: Any) -> bool:
    fixed = inspect.isroutine(value) or isinstance(value, type | partial | np.ufunc | np.dtype | gymnasium.Space)
    return name not in _NOT_STATE and not fixed


def _is_moments(value: Any) -> bool:
    return type(value) is RunningMeanStd


def _is_plain(value: Any) -> bool:
    """Whether a snapshot gives `value` back with the same type."""
    if type(value) is dict:
        return all(type(key) in (str, int) and _is_plain(item) for key, item in value.items())
    if type(value) in (list, tuple, set, deque):
        return all(_is_plain(item) for item in value)
    if type(value) is np.ndarray or isinstance(value, np.generic):
        return value.dtype.kind in "biufc"
    return type(value) in _PLAIN

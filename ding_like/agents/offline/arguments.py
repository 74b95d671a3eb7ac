"""Reading what users pass: sections with key or attribute access, counts, sizes and spaces."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple, TypeGuard

import numpy as np
import torch
from easydict import EasyDict
from gymnasium import spaces

from ding_like.agents.arrays import Device
from ding_like.executor import Executor, choose_executor
from ding_like.spaces import as_gymnasium_space
from ding_like.utils.errors import ConfigError
from ding_like.utils.objects import instance_dict


class Spaces(NamedTuple):
    """The two spaces of an env or a dataset. It serves as the `env` of an agent that never steps one."""

    observation_space: spaces.Space
    action_space: spaces.Space

    @classmethod
    def of(cls, env: object) -> "Spaces":
        """Return an env's or a dataset's spaces, unless a batch of vectors could not hold their values."""
        if any(getattr(env, name, None) is None for name in cls._fields):
            raise ConfigError(f"env needs an observation_space and an action_space, but is {env!r:.100}.")
        observations, actions = (as_gymnasium_space(getattr(env, name)) for name in cls._fields)
        vectors = [observations] if isinstance(actions, spaces.Discrete) else [observations, actions]
        if not all(isinstance(space, spaces.Box) and len(space.shape) == 1 for space in vectors):
            raise ConfigError(
                "The offline agents take observations that are one vector, and actions that are one vector or one "
                f"choice, but the spaces are {observations} and {actions}. Flatten them, or use `ding-like train`."
            )
        return cls(observations, actions)

    @property
    def dims(self) -> tuple[int, int]:
        """The columns of a state and of an action. A choice takes one."""
        return math.prod(self.observation_space.shape or ()), math.prod(self.action_space.shape or ())


def section(name: str, value: object) -> dict[str, Any]:
    """Return the entries of a mapping, or the attributes of an object. None has none."""
    if value is None or isinstance(value, Mapping):
        return dict(value or {})
    if isinstance(value, str | list | int | float) or type(value) is tuple:
        raise ConfigError(f"{name} should be a mapping, or an object with attributes, but is {value!r:.100}.")
    entries = instance_dict(value) or {
        key: getattr(value, key) for key in dir(value) if not key.startswith("_") and not callable(getattr(value, key))
    }
    return {key: item for key, item in entries.items() if not key.startswith("_")}


def count(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ConfigError(f"{name} should be a whole number of at least {least}, but is {value!r}.")
    return int(value)


def fraction(name: str, value: object) -> float:
    if not isinstance(value, int | float | np.number) or not 0 <= float(value) <= 1:
        raise ConfigError(f"{name} should be a number from 0 to 1, but is {value!r}.")
    return float(value)


def sizes(name: str, value: object, usual_count: int) -> tuple[list[int], int]:
    """Return the hidden widths and the number of networks of `[widths]` or `[widths, count]`."""
    if not (_is_list(value) and len(value) in (1, 2) and _is_list(value[0])):
        raise ConfigError(f"{name} should be [widths] or [widths, count], such as [[256, 256], 2], but is {value!r}.")
    widths = [count(f"Each width in {name}", width) for width in value[0]]
    return widths, count(f"The count in {name}", value[1]) if len(value) == 2 else usual_count


def _is_list(value: object) -> TypeGuard[Sequence]:
    return isinstance(value, Sequence) and not isinstance(value, str)


def as_device(device: Device) -> torch.device:
    chosen = torch.device("cpu" if device is None else device)
    if chosen.type == "cuda" and not torch.cuda.is_available():
        raise ConfigError(f"device is {device!r}, but torch finds no GPU. Leave it out to use the CPU.")
    return chosen


def executor_for(asked: str, device: torch.device, traceable: bool) -> Executor:
    """Return what a pipeline would choose for an offline run without a budget."""
    if asked not in (choices := ("auto", "eager", "compiled", "cuda_graph")):
        raise ConfigError(f"executor is {asked!r}. Choose from: {', '.join(choices)}.")
    if not traceable and asked not in ("auto", "eager"):
        raise ConfigError(f"executor={asked!r} needs 'adam' as every optimiser. Use that, or leave executor out.")
    if not traceable or device.type not in ("cpu", "cuda"):
        return Executor()
    open_ended = EasyDict(runtime={"executor": asked}, data={}, policy={"learn": {}}, max_train_iter=None)
    return choose_executor(open_ended, device)

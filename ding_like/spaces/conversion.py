"""Spaces to and from plain data, and from the old `gym` package; stored observations in their space's form."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from ding_like.spaces.bounds import UnitBox, literally, real_bounds
from ding_like.utils.errors import ConfigError


def space_to_dict(space: Space) -> dict[str, Any]:
    """Return a space as plain data and arrays, for a checkpoint."""
    space = as_gymnasium_space(space)
    match space:
        case UnitBox():
            return {"type": "UnitBox", "bounds": space_to_dict(space.bounds)}
        case spaces.Box():
            # The flags say which bounds actions are scaled by, which the numbers alone do not.
            bounded = dict(zip(("bounded_below", "bounded_above"), map(np.array, real_bounds(space)), strict=True))
            return {"type": "Box", "low": np.array(space.low), "high": np.array(space.high), **bounded}
        case spaces.Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start), "dtype": str(space.dtype)}
        case spaces.MultiDiscrete():
            return {"type": "MultiDiscrete", "nvec": space.nvec.copy(), "start": space.start.copy()}
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
        case spaces.Dict():
            return {"type": "Dict", "spaces": [[key, space_to_dict(part)] for key, part in space.spaces.items()]}
        case spaces.Tuple():
            return {"type": "Tuple", "spaces": [space_to_dict(part) for part in space.spaces]}
    raise ConfigError(f"A {type(space).__name__} space is not supported, and cannot be saved.")


def space_from_dict(data: Mapping[str, Any]) -> Space:
    """Undo `space_to_dict`."""
    match data["type"]:
        case "UnitBox":
            return UnitBox(space_from_dict(data["bounds"]))
        case "Box":
            box = spaces.Box(data["low"], data["high"], data["low"].shape, data["low"].dtype)
            box.bounded_below, box.bounded_above = data["bounded_below"], data["bounded_above"]
            return literally(box)
        case "Discrete":
            dtype = {} if data["dtype"] == "int64" else {"dtype": data["dtype"]}  # Older releases lack the argument.
            return spaces.Discrete(data["n"], start=data["start"], **dtype)
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["nvec"], data["nvec"].dtype, start=data["start"])
        case "MultiBinary":
            return spaces.MultiBinary(data["n"])
        case "Dict":
            return spaces.Dict(OrderedDict((key, space_from_dict(part)) for key, part in data["spaces"]))
        case "Tuple":
            return spaces.Tuple([space_from_dict(part) for part in data["spaces"]])
    raise ValueError(f"Unknown type of space: {data['type']!r}.")


def as_gymnasium_space(space: Any) -> Space:
    """Return the Gymnasium equal of a space from the old `gym` package. A Gymnasium space is returned as it is."""
    if isinstance(space, Space):
        return space
    # By name, since gym need not be installed, and its forks have the same classes.
    names = {base.__name__ for base in type(space).__mro__}
    if "Box" in names:
        return spaces.Box(np.asarray(space.low), np.asarray(space.high), tuple(space.shape), space.dtype)
    start = getattr(space, "start", None)  # Older releases of gym lack it.
    if "Discrete" in names:
        return spaces.Discrete(int(space.n), start=int(start or 0))
    if "MultiDiscrete" in names:
        return spaces.MultiDiscrete(space.nvec, start=start)
    if "MultiBinary" in names:
        return spaces.MultiBinary(space.n)
    if "Dict" in names:
        return spaces.Dict(OrderedDict((key, as_gymnasium_space(part)) for key, part in space.spaces.items()))
    if "Tuple" in names:
        return spaces.Tuple([as_gymnasium_space(part) for part in space.spaces])
    raise ConfigError(f"A {type(space).__name__} is not a supported space. Use one from gymnasium.spaces.")


def one_observation(space: Space, obs: Any, row: int) -> Any:
    """Return one row in the space's own form: a tree stores a Tuple as a dict."""
    if isinstance(space, spaces.Tuple):
        return tuple(one_observation(part, obs[str(index)], row) for index, part in enumerate(space.spaces))
    if isinstance(space, spaces.Dict):
        return {key: one_observation(part, obs[key], row) for key, part in space.spaces.items()}
    return obs[row]

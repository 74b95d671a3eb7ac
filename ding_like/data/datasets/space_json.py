"""Spaces in the JSON form that Minari's metadata uses."""

import json
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from ding_like.data.datasets.source import quoted
from ding_like.utils.errors import DataError


def space_to_json(space: Space) -> str:
    return json.dumps(_plain(space))


def _plain(space: Space) -> dict[str, Any]:
    match space:
        case spaces.Box():
            bounds = {"low": space.low.tolist(), "high": space.high.tolist()}
            return {"type": "Box", "dtype": str(space.dtype), "shape": list(space.shape), **bounds}
        case spaces.Discrete():
            return {"type": "Discrete", "dtype": "int64", "start": int(space.start), "n": int(space.n)}
        case spaces.MultiDiscrete():
            counts = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
            return {"type": "MultiDiscrete", "dtype": str(space.dtype), **counts}
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
        case spaces.Dict():
            return {"type": "Dict", "subspaces": {key: _plain(part) for key, part in space.spaces.items()}}
        case spaces.Tuple():
            return {"type": "Tuple", "subspaces": [_plain(part) for part in space.spaces]}
    raise DataError(f"A {type(space).__name__} space cannot be saved. Give the data a space of numbers.")


def space_from_json(text: str) -> Space:
    return _space(json.loads(text))


def _space(data: dict[str, Any]) -> Space:
    match data["type"]:
        case "Box":
            low, high = (np.array(data[bound], data["dtype"]) for bound in ("low", "high"))
            return spaces.Box(low, high, tuple(data["shape"]), low.dtype)
        case "Discrete":
            return spaces.Discrete(data["n"], start=data.get("start", 0))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["nvec"], data.get("dtype", "int64"), start=data.get("start"))
        case "MultiBinary":
            return spaces.MultiBinary(data["n"])
        case "Text":
            return spaces.Text(1)  # It is only there to be left out.
        case "Dict":
            return spaces.Dict([(key, _space(part)) for key, part in data["subspaces"].items()])
        case "Tuple":
            return spaces.Tuple([_space(part) for part in data["subspaces"]])
    raise DataError(f"The data has a space of the type {quoted(data['type'])}. Convert its values to numbers.")

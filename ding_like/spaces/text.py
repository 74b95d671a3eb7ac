"""The one rule for text in an observation: such entries of a Dict or a Tuple are left out, as no network reads them.

The other entries of a Tuple move up. A space that holds nothing else stays as it is, and is refused.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

_MASK = "action_mask"


def _parts(space: object) -> dict[Any, Space]:
    if isinstance(space, spaces.Dict):
        return dict(space.spaces)
    return dict(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else {}


def _is_text(space: Space) -> bool:
    """Gymnasium's Text and MiniGrid's MissionSpace both have the dtype of a string."""
    if parts := _parts(space):
        return all(map(_is_text, parts.values()))
    return space.dtype is not None and np.dtype(space.dtype).kind == "U"


def kept_parts(space: spaces.Dict | spaces.Tuple) -> dict[Any, Space]:
    """Return the entries that are not left out, by their keys or places in `space`."""
    kept = {key: part for key, part in _parts(space).items() if not _is_text(part)}
    return kept if kept.keys() - {_MASK} else _parts(space)


def text_entries(space: object, name: str = "obs") -> Iterator[str]:
    """Yield the names of the entries that are left out."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        kept = kept_parts(space)
        for key, part in _parts(space).items():
            yield from text_entries(part, f"{name}.{key}") if key in kept else [f"{name}.{key}"]


def without_text(space: Space) -> Space:
    """Return the space without the text entries of its Dicts and Tuples."""
    if not isinstance(space, spaces.Dict | spaces.Tuple) or not any(text_entries(space)):
        return space
    kept = {key: without_text(part) for key, part in kept_parts(space).items()}
    return spaces.Dict(list(kept.items())) if isinstance(space, spaces.Dict) else spaces.Tuple(kept.values())


def left_out(name: str) -> str:
    return f"The entry '{name.removeprefix('obs.')}' holds text, and is left out."


def holds_text(value: object) -> bool:
    """Whether an entry of one observation, or of a batch, is text and nothing else."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "UST" or (value.dtype.kind == "O" and holds_text(value.tolist()))
    if isinstance(value, Mapping | tuple | list):
        return bool(value) and all(map(holds_text, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, str)


def fitted_entries(entries: Mapping[str, Any], wanted: Collection[str]) -> Mapping[str, Any] | None:
    """Return an observation's entries under the `wanted` keys, if only text is in the way. A tuple's are "0", "1", ...

    This goes by the values, so a policy takes text that its stored space knows nothing of.
    """
    kept = {key: value for key, value in entries.items() if not holds_text(value)}
    if kept.keys() != set(wanted) and list(entries) == [*map(str, range(len(entries)))]:
        kept = {str(place): value for place, value in enumerate(kept.values())}
    return kept if kept.keys() == set(wanted) else None

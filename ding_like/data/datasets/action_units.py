"""From actions on the policy's scale, as a collector stores them, to the env's own units."""

from collections.abc import Iterable, Iterator

import numpy as np
from gymnasium import Space, spaces

from ding_like.config.schema.data import DataConfig
from ding_like.data.datasets.inferred_spaces import given_bounds
from ding_like.data.datasets.source import Chunk, Source
from ding_like.spaces import UnitBox, action_spec, true_bounds


def convert_actions(source: Source, settings: DataConfig) -> None:
    """Make the source give the env's units if its bounds are known. Otherwise it stays marked with `unit_actions`."""
    if settings.action_units != "auto":
        source.unit_actions, source.from_collector = settings.action_units == "unit", False
    if not source.unit_actions:
        return
    space = source.action_space
    has_bounds = settings.action_low is not None and settings.action_high is not None
    if has_bounds and not isinstance(space, spaces.Box | None):
        return
    if not has_bounds and (space is None or _may_hide_bounds(space)):
        return
    source.action_space = space = None if space is None else true_bounds(space)
    source.chunks = _converted(source.chunks, None if has_bounds else space, settings)
    source.unit_actions = source.from_collector = False
    source.action_range = None


def _may_hide_bounds(space: Space) -> bool:
    """An env under `act_scale` shows Box(-1, 1), and a copy of that does not remember the true bounds."""
    is_plain = isinstance(space, spaces.Box) and not isinstance(space, UnitBox)
    return is_plain and bool((space.low == -1).all() and (space.high == 1).all())  # type: ignore[attr-defined]


def _converted(chunks: Iterable[Chunk], space: Space | None, settings: DataConfig) -> Iterator[Chunk]:
    for chunk in chunks:
        action = chunk.get("action")
        # What is not sound passes unchanged, for the checks that name its row.
        if isinstance(action, np.ndarray) and action.ndim and action.size and action.dtype.kind in "iuf":
            rows = action.reshape(len(action), -1)
            if space is None:
                space = spaces.Box(*given_bounds(settings, rows[0], rows[0]), dtype=np.float64)
            layout = action_spec(space)
            if layout.counts and rows.shape[1] == layout.entries:
                chunk = chunk | {"action": rows + layout.low.astype(np.int64)}
            elif rows.shape[1] == layout.entries and np.isfinite(rows).all():
                chunk = chunk | {"action": layout.scale(rows)}
        yield chunk

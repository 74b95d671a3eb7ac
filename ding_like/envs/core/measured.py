"""What a manager measures beside the return."""

from collections.abc import Mapping
from types import MappingProxyType

import numpy as np

from ding_like.config.checks.section import validate_part
from ding_like.config.schema import EnvConfig
from ding_like.config.schema.measures import Reduction
from ding_like.envs.core.measures import column_of, success_in
from ding_like.envs.core.meter import Meter, Shapes
from ding_like.envs.core.step import Episode
from ding_like.envs.single.returns import CONTINUES
from ding_like.utils.state import State


class Measured:
    """The part of `VecEnv` that keeps its meter."""

    info_keys: Mapping[str, Reduction] = MappingProxyType({})
    """The entries of `info` that are measured over episodes. `measure` sets them."""
    extras: Shapes = MappingProxyType({})
    """The columns that each step has in its `extras`, with the shape of one row."""
    _columns: Shapes = MappingProxyType({})
    _meter: Meter | None = None
    """None while nothing is measured, so that a step then reads no `info`."""
    _rows_per_env = 1
    _lengths: np.ndarray

    def measure(self, info_keys: Mapping[str, Reduction] | None) -> None:
        """Measure these entries of `info`, as `env.info_keys` does in a config. This replaces any earlier choice.

        Each entry becomes a column of `EnvStep.extras`. The column is called `info_NAME` if batches already have one
        called NAME. Each entry also appears in `Episode.measures`, as NaN for episodes that have already begun.
        """
        if (info_keys or {}) != self.info_keys:
            others = {key: shape for key, shape in self._columns.items() if key not in self.info_keys}
            self.info_keys = validate_part(EnvConfig, {"info_keys": info_keys}, ("env",)).info_keys
            self._set_meter(others | dict.fromkeys(self.info_keys, ()), self._measures_state())

    def add_extras(self, shapes: Shapes) -> None:
        """Make columns of further entries of `info`, which may be arrays of these shapes, without measuring them."""
        if shapes.keys() - self._columns.keys():
            self._set_meter({**shapes, **self._columns}, self._measures_state())

    def _set_meter(self, columns: Shapes, state: State) -> None:
        self._columns, self._meter = columns, None
        self.extras = {column_of(key): shape for key, shape in columns.items()}
        if columns or self.info_keys:
            is_under_way = (self._lengths > 0).repeat(self._rows_per_env)
            self._meter = Meter(self.info_keys, columns, is_under_way, self._rows_per_env)
            if "measures" in state:
                self._meter.load_state_dict(state["measures"])

    def _measures_state(self) -> State:
        if self._meter is None:
            return {}
        columns = {key: list(shape) for key, shape in self._columns.items()}
        return {"measures": self._meter.state_dict() | {"columns": columns}}

    def _load_measures(self, state: State) -> None:
        """A run keeps the columns that it began with, since its buffer has those. It may take up new measures."""
        columns = state["measures"]["columns"] if "measures" in state else {}
        self._set_meter({key: tuple(shape) for key, shape in columns.items()}, state)

    def _measured(self, episode: Episode) -> Episode:
        """Return an episode that has ended with its measures. Those of a part, such as a life, run on."""
        if episode.info.get(CONTINUES):
            return episode
        measures = success_in(episode.info)
        if self._meter is not None:
            measures |= self._meter.finish(episode.env, episode.info)
        return episode.with_measures(measures) if measures else episode

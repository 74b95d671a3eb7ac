"""The env type `matrix_game`."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from ding_like.utils.errors import ConfigError
from ding_like.utils.extras import import_extra

ParallelEnv: Any = import_extra("pettingzoo", "games", "dizoo.games").ParallelEnv


class MatrixGame(ParallelEnv):
    """One simultaneous move. `row` gets `payoff[its move][the other's]`, and `column` loses as much.

    A player observes only which of the two it is. With the default payoff, both do best to choose 0 with chance 3/8.
    """

    metadata: ClassVar = {"name": "matrix_game"}

    def __init__(self, payoff: Sequence[Sequence[float]] = ((3, -2), (-2, 1))) -> None:
        try:
            table = np.array(payoff, np.float64)
        except (TypeError, ValueError):
            table = np.empty(0)
        if table.ndim != 2 or not table.size or not np.isfinite(table).all():
            raise ConfigError(f"payoff must be a table of numbers, such as [[3, -2], [-2, 1]], not {payoff!r:.80}.")
        self.possible_agents, self.agents = ["row", "column"], list[str]()
        self._payoff, self._views = table.tolist(), dict(zip(self.possible_agents, np.eye(2, dtype="f"), strict=True))
        self._observations = spaces.Box(0, 1, (2,), np.float32)
        self._actions = {"row": spaces.Discrete(len(table)), "column": spaces.Discrete(len(table[0]))}

    def observation_space(self, agent: str) -> spaces.Space:
        return self._observations

    def action_space(self, agent: str) -> spaces.Space:
        return self._actions[agent]

    def reset(self, seed: int | None = None, options: object = None) -> tuple[dict[str, Any], dict[str, Any]]:
        self.agents = list(self.possible_agents)
        return dict(self._views), {"row": {}, "column": {}}

    def step(self, actions: Mapping[str, int]) -> tuple[dict[str, Any], ...]:
        self.agents, paid = [], self._payoff[actions["row"]][actions["column"]]
        terminated, truncated = {"row": True, "column": True}, {"row": False, "column": False}
        return dict(self._views), {"row": paid, "column": -paid}, terminated, truncated, {"row": {}, "column": {}}

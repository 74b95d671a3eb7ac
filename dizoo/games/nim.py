"""The env type `three_player_nim`."""

import random
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from ding_like.utils.extras import import_extra

AECEnv: Any = import_extra("pettingzoo", "games", "dizoo.games").AECEnv
_MOST_TAKEN, _SMALLEST_PILE, _LARGEST_PILE = 3, 8, 15


class ThreePlayerNim(AECEnv):
    """Three players take 1 to 3 stones in turn, and whoever takes a pile's last stone is out.

    The first out gets -1, and the other two go on with a new pile. The second out gets 0, and the last player 1. A pile
    has 8 to 15 stones. A player observes the stones, one-hot, and whether all three are still in.
    """

    metadata: ClassVar = {"name": "three_player_nim", "is_parallelizable": False}

    def __init__(self) -> None:
        super().__init__()
        self.possible_agents, self._rng = [f"player_{index}" for index in range(3)], random.Random()
        view, mask = (spaces.Box(0, 1, (size,), np.int8) for size in (_LARGEST_PILE + 2, _MOST_TAKEN))
        self._observations = spaces.Dict({"observation": view, "action_mask": mask})
        self._actions = spaces.Discrete(_MOST_TAKEN)

    def observation_space(self, agent: str) -> spaces.Space:
        return self._observations

    def action_space(self, agent: str) -> spaces.Space:
        return self._actions

    def reset(self, seed: int | None = None, options: object = None) -> None:
        if seed is not None:
            self._rng.seed(seed)
        self.agents = list(self.possible_agents)
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos: dict[str, dict[str, Any]] = {agent: {} for agent in self.agents}
        self.agent_selection, self._stones = self.agents[0], self._new_pile()

    def _new_pile(self) -> int:
        return self._rng.randint(_SMALLEST_PILE, _LARGEST_PILE)

    def observe(self, agent: str) -> dict[str, np.ndarray]:
        view = np.zeros(_LARGEST_PILE + 2, np.int8)
        view[self._stones], view[-1] = 1, len(self.agents) == 3
        return {"observation": view, "action_mask": (np.arange(_MOST_TAKEN) < self._stones).astype(np.int8)}

    def step(self, action: int | None) -> None:
        mover = self.agent_selection
        if self.terminations[mover]:
            self._was_dead_step(action)
            return
        if action is None or not 0 <= action < min(_MOST_TAKEN, self._stones):
            raise ValueError(f"{mover} cannot play {action} with {self._stones} stones left. Action n takes n + 1.")
        self._cumulative_rewards[mover] = 0
        self._clear_rewards()
        self._stones -= action + 1
        self.agent_selection = following = self.agents[(self.agents.index(mover) + 1) % len(self.agents)]
        if not self._stones:
            self.terminations[mover] = True
            if len(self.agents) == 3:
                self.rewards[mover], self._stones = -1, self._new_pile()
            else:
                self.rewards[following], self.terminations[following] = 1, True
        self._accumulate_rewards()
        self._deads_step_first()

"""MountainCar without its cost per step."""

from typing import Any

import gymnasium


class SparseMountainCar(gymnasium.Wrapper):
    """MountainCar-v0, with its limit of 200 steps, paying 1 at the goal and 0 elsewhere.

    The usual -1 a step makes untried states look better than tried ones, which is exploration of its own.
    """

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(gymnasium.make("MountainCar-v0", render_mode=render_mode))

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        obs, _, terminated, truncated, info = self.env.step(action)
        return obs, float(terminated), terminated, truncated, info

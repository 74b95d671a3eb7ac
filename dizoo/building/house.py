"""Two winter days in a house, hour by hour."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

HOURS, AHEAD = 48, 8
COMFORT = (20.0, 23.0)
BASE_LOAD, CAPACITY, EFFICIENCY, FEED_IN = 0.5, 10.0, 0.95, 0.04
"""In kW; in kWh; of charging, and of discharging; and the price of a kWh that is sold."""
_HEAT_PER_KWH, _LOSS_PER_HOUR = 0.5, 0.06
"""The degrees that a kWh adds, and the share of the difference to outdoors that leaks in an hour."""


class House(gymnasium.Env):
    """Keep the house between 20 and 23 degrees for the least money.

    The observation's `now` is the temperature indoors and the battery's charge in kWh. Its `forecast` has rows for
    the price of a kWh, the temperature outdoors and the solar power, for 8 hours from now. The action is the heat
    pump's power and the battery's, in kW; the battery charges if that is positive. `info` has the hour's `cost`, and as
    `discomfort` the degrees outside the range. The reward is minus their sum.

    Args:
        weather: How much days differ: at 0 they are all alike.
    """

    observation_space = spaces.Dict(now=spaces.Box(-50, 80, (2,)), forecast=spaces.Box(-50, 50, (3, AHEAD)))
    action_space = spaces.Box(np.array([0, -3], np.float32), np.array([4, 3], np.float32))

    def __init__(self, weather: float = 1.0) -> None:
        self.weather = weather

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        cold, cloud, late, dear = self.weather * self.np_random.uniform(-1, 1, 4)
        clock = np.arange(HOURS + AHEAD) % 24

        def around(hour: float, width: float) -> np.ndarray:
            return np.exp(-(((clock - hour) / width) ** 2))

        price = 0.12 + (1 + 0.5 * dear) * (0.2 * around(8 + late, 2) + 0.35 * around(18 + 2 * late, 2.5))
        outdoors = 4 - 6 * cold + 4 * np.cos((clock - 15) * np.pi / 12)
        self._days = np.array([price, outdoors, 2 * (1 - cloud) * around(12, 3)], np.float32)
        self._hour, self._indoors, self._charge = 0, 21.0, 0.0
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        price, outdoors, solar = self._days[:, self._hour].tolist()
        heating, battery = map(float, action)
        battery = min(max(battery, -self._charge * EFFICIENCY), (CAPACITY - self._charge) / EFFICIENCY)
        self._charge += battery * EFFICIENCY if battery > 0 else battery / EFFICIENCY
        self._indoors += _HEAT_PER_KWH * heating - _LOSS_PER_HOUR * (self._indoors - outdoors)
        self._hour += 1
        bought = BASE_LOAD + heating + battery - solar
        cost = bought * (price if bought > 0 else FEED_IN)
        discomfort = max(COMFORT[0] - self._indoors, self._indoors - COMFORT[1], 0.0)
        return self._observe(), -cost - discomfort, False, self._hour == HOURS, {"cost": cost, "discomfort": discomfort}

    def _observe(self) -> dict[str, np.ndarray]:
        forecast = self._days[:, self._hour : self._hour + AHEAD].copy()
        return {"now": np.array([self._indoors, self._charge], np.float32), "forecast": forecast}

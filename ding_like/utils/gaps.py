"""Where one row of a collection is not followed by the next step of its episode."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def mark_gaps(marks: np.ndarray, arrays: Mapping[str, Any]) -> None:
    """`marks` has an entry for each row but the last. A column that is missing shows no gap."""
    for key, step in (("env_data_id", 0), ("episode_step", 1)):
        if key in arrays:
            marks |= np.diff(arrays[key]) != step

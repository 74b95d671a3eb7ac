"""The interquartile mean over runs and its bootstrap interval (Agarwal et al., 2021)."""

import numpy as np

FEW_RUNS = 5
"""Below this, a bootstrap interval is much narrower than the truth."""


def iqm(scores: np.ndarray) -> np.ndarray:
    """Return the mean over the last axis, without its lowest and highest quarter, rounded down."""
    count = scores.shape[-1]
    return np.sort(scores)[..., count // 4 : count - count // 4].mean(-1)


def resampled_iqm(scores: np.ndarray, resamples: int = 10_000, stream: int = 0) -> np.ndarray:
    """Return the IQM of each resample of `scores`, [N]. The draws are fixed by `stream`, so a report repeats."""
    rows = np.random.default_rng(stream).integers(len(scores), size=(resamples, len(scores)))
    return iqm(np.sort(scores)[rows])


def interval(estimates: np.ndarray) -> list[float]:
    """Return the ends of the central 95%."""
    return np.percentile(estimates, [2.5, 97.5]).tolist()

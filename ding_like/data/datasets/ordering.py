"""Putting rows episode after episode, in time order, with memory for one chunk and a count for each episode."""

from collections.abc import Iterator

import numpy as np

from ding_like.data.datasets.source import CHUNK_ROWS, spans
from ding_like.data.datasets.store import Store

_ORDERED_BY_NO_CHANCE = 20  # Rows. Fewer may be nearly in order though they were shuffled.


def time_order(episode: np.ndarray, step: np.ndarray | None, store: Store, minds_clocks: bool) -> np.ndarray | None:
    """Return the rows in that order, or None if they are in it. Episodes are numbered as they first appear."""
    if all(_is_ordered(episode, step, slice(span.start, span.stop + 1)) for span in spans(len(episode))):
        return None
    counts = np.zeros(int(episode.max()) + 1, np.int64)
    for span in spans(len(episode)):
        np.add.at(counts, episode[span], 1)
    stops = counts.cumsum()
    order = store.indices(np.zeros(span.stop - span.start, np.int64) for span in spans(len(episode)))
    free = stops - counts
    for span in spans(len(episode)):  # A counting sort.
        rows = episode[span].argsort(kind="stable")
        ids = episode[span][rows]
        order[free[ids] + np.arange(len(ids)) - ids.searchsorted(ids)] = rows + span.start
        np.add.at(free, ids, 1)
    if step is not None:
        for span in _whole_episodes(stops):
            rows = order[span]
            order[span] = rows[_by_step(episode[rows], step[rows], minds_clocks)]
    return order


def oldest_first(times: np.ndarray, store: Store) -> np.ndarray | None:
    """Return the rows of a log that lists the newest first, as historians export them, or None for any other."""
    count = len(times)
    if not all((np.diff(times[span.start : span.stop + 1]) < 0).all() for span in spans(count)):
        return None
    return store.indices(count - 1 - np.arange(span.start, span.stop) for span in spans(count))


def _is_ordered(episode: np.ndarray, step: np.ndarray | None, span: slice) -> bool:
    change = np.diff(episode[span])
    return bool((change >= 0).all() and (step is None or (np.diff(step[span])[change == 0] > 0).all()))


def _whole_episodes(stops: np.ndarray) -> Iterator[slice]:
    start = 0
    while start < stops[-1]:
        stop = int(stops[min(int(stops.searchsorted(start + CHUNK_ROWS)), len(stops) - 1)])
        yield slice(start, stop)
        start = stop


def _by_step(episode: np.ndarray, step: np.ndarray, minds_clocks: bool) -> np.ndarray:
    order = np.lexsort((step, episode))
    within = np.diff(episode) == 0
    repeats = within & (np.diff(step[order]) == 0)
    unsortable = episode[1:][repeats]
    if minds_clocks:
        unsortable = np.concatenate([unsortable, _overlapping(episode, step, order, within)])
    if not len(unsortable):
        return order
    # An id whose steps repeat stands for several episodes, as in logs that were joined. Only their order parts them.
    return np.lexsort((np.where(np.isin(episode, unsortable), 0, step), episode))


def _overlapping(episode: np.ndarray, step: np.ndarray, order: np.ndarray, within: np.ndarray) -> np.ndarray:
    """Return the ids whose times go back once or twice over rows that are there, so that sorting would mix the two."""
    ids, rises = episode[1:] - episode[0], np.diff(step[order])

    def count(rows: np.ndarray) -> np.ndarray:
        return np.bincount(ids, within & rows)

    backs, mixed = count(np.diff(step) < 0), count(np.diff(order) != 1)
    # A row or a block that is only out of place parts three pairs, and counts that fill each other's gaps are sound.
    overlaps = (backs <= 2) & (mixed > 3 * backs) & (count(rises != 1) > 0)
    return episode[0] + np.flatnonzero(overlaps & (count(within) >= _ORDERED_BY_NO_CHANCE))

"""Where episodes end, and whether each end is the task's own or a time limit."""

from dataclasses import dataclass

import numpy as np

from ding_like.config.schema.data import DataConfig
from ding_like.data.datasets.last_rewards import LastRewards
from ding_like.data.datasets.source import FLAGS, Rows, Source, counted, spans
from ding_like.data.datasets.steps import Steps
from ding_like.utils.errors import DataError
from ding_like.utils.tree import tree_leaves


@dataclass
class Episodes:
    """One entry for each episode. `stops` are the positions after their last rows."""

    stops: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.stops, prepend=0)


def find_episodes(rows: Rows, source: Source, settings: DataConfig) -> Episodes:
    stops, limit, columns = _find_stops(rows, source, settings), settings.max_episode_steps, rows.columns
    marks_limits = sum(flag in columns for flag in FLAGS) >= 2 or "truncated" in columns
    if limit is not None and not marks_limits:
        stops = _cut_at_limit(rows, source, stops, limit)
    if marks_limits:
        episodes = _as_flagged(rows, stops)
    else:
        terminated = (_trust_terminated if "terminated" in columns else _explain_ends)(rows, source, settings, stops)
        episodes = Episodes(stops, terminated, ~terminated)
    flagged = np.any([_flag(rows, name, stops) for name in FLAGS], 0)
    at_gaps = ~(_ends_without_gap(rows, stops) | flagged | (episodes.lengths == limit))
    source.is_one_log |= bool(at_gaps[:-1].all())
    is_guess = not marks_limits and "terminated" not in columns and limit is None
    may_be_paid = "reward" in columns and settings.reader_version > 1
    are_paid = may_be_paid and _keep_paid_ends(rows, source, settings, episodes, at_gaps, is_guess)
    if marks_limits and not are_paid and (limit is not None or settings.episode_end != "auto"):
        source.warnings.append(
            "The data marks its own time limits, so data.episode_end and data.max_episode_steps have no effect."
        )
    return episodes


def _keep_paid_ends(
    rows: Rows, source: Source, settings: DataConfig, episodes: Episodes, at_gaps: np.ndarray, is_guess: bool
) -> bool:
    """Let `episode_end` decide on episodes that are taken as cut short and yet pay at the end. Return if any do."""
    is_left_out = "next_obs" not in rows.columns
    if episodes.terminated.all() or not (is_left_out or (is_guess and settings.episode_end == "auto")):
        return False
    rewards, paid = LastRewards(rows, episodes.stops), np.zeros_like(at_gaps)
    for group in (~episodes.terminated & at_gaps, ~episodes.terminated & ~at_gaps):
        paid |= group & rewards.stand_out(group)
    if not paid.any():
        return False
    first = source.place(int(rows.at(episodes.stops[paid][:1] - 1)[0]))
    fact = f"The last rows of {counted(np.count_nonzero(paid), 'episode')}, from {first} on, have unusual rewards"
    if settings.episode_end == "terminated":
        episodes.terminated, episodes.truncated = episodes.terminated | paid, episodes.truncated & ~paid
        source.warnings.append(f"{fact}, so data.episode_end=terminated applies to them too.")
    elif settings.episode_end == "auto" and is_guess:
        raise DataError(
            f"{fact}, and the data does not say whether the task ends there. If it does, set "
            "data.episode_end=terminated. If those are time limits, set data.episode_end=truncated"
            f"{', which leaves those rows and their rewards out' if is_left_out else ''}."
        )
    else:
        leaves_nothing = not rewards.usual and not episodes.terminated.any()
        source.drops_rewards = settings.episode_end == "auto" or leaves_nothing
        source.warnings.append(
            f"{fact}, but are left out, as they are truncated and have no next observation. To learn from them, set "
            "data.episode_end=terminated."
        )
    return True


def _find_stops(rows: Rows, source: Source, settings: DataConfig) -> np.ndarray:
    columns, stops = rows.columns, []
    steps = Steps(rows, source, settings) if "step" in columns else None
    pairs = []
    if "next_obs" in columns and "episode" not in columns:
        pairs = list(zip(tree_leaves(columns["next_obs"]), tree_leaves(columns["obs"]), strict=True))
    gaps, jumps, overruns = [], [], []
    for span in spans(rows.count - 1, sum(after[0].nbytes for after, _ in pairs)):
        following = slice(span.start + 1, span.stop + 1)
        ends = np.zeros(span.stop - span.start, bool)
        for flag in FLAGS:
            if flag in columns:
                ends |= rows.read(columns[flag], span)
        if "episode" in columns:
            changes = rows.read(columns["episode"], span) != rows.read(columns["episode"], following)
            overruns.append(np.flatnonzero(ends & ~changes) + span.start)
            ends |= changes
        if steps is not None:
            restarts, missing = steps.breaks(span, ends)
            gaps.append(np.flatnonzero(missing) + following.start)
            ends |= restarts | missing
        for after, before in pairs:
            differs = (rows.read(after, span) != rows.read(before, following)).reshape(len(ends), -1).any(1)
            jumps.append(np.flatnonzero(differs & ~ends) + span.start)
            ends |= differs
        stops.append(np.flatnonzero(ends) + following.start)
    if steps is not None and gaps:
        steps.refuse_shredding(np.concatenate(gaps))
    for found, text in (
        (gaps, "Steps are missing before {}, so the episode is split there. A larger data.max_gap would join it."),
        (jumps, "The next observation of {} is not that of the following row, so the episode is cut there."),
        (overruns, "The episode continues after its end at {}, so the rows that follow count as a new one."),
    ):
        if len(places := np.concatenate([np.zeros(0, np.int64), *found])):
            others = f" and {counted(len(places) - 1, 'other row')}" if len(places) > 1 else ""
            source.warnings.append(text.format(source.place(int(rows.at(places[:1])[0])) + others))
    return np.concatenate([*stops, [rows.count]])


def _flag(rows: Rows, name: str, stops: np.ndarray) -> np.ndarray:
    return rows.columns[name][rows.at(stops - 1)] if name in rows.columns else np.zeros(len(stops), bool)


def _as_flagged(rows: Rows, stops: np.ndarray) -> Episodes:
    terminated, truncated, done = (_flag(rows, name, stops) for name in FLAGS)
    if "terminated" not in rows.columns:
        terminated = done & ~truncated
    return Episodes(stops, terminated, truncated | ~terminated)


def _cut_at_limit(rows: Rows, source: Source, stops: np.ndarray, limit: int) -> np.ndarray:
    lengths = np.diff(stops, prepend=0)
    if not len(long := np.flatnonzero(lengths > limit)):
        return stops
    if "episode" in rows.columns:
        first = int(rows.at((stops - lengths)[long[:1]])[0])
        raise DataError(
            f"The episode that begins at {source.place(first)} has {lengths[long[0]]:,} steps, but "
            f"data.max_episode_steps is {limit:,}. Raise that, or leave it out."
        )
    cuts = [np.arange(stops[index] - lengths[index] + limit, stops[index], limit) for index in long]
    return np.sort(np.concatenate([stops, *cuts]))


def _trust_terminated(rows: Rows, source: Source, settings: DataConfig, stops: np.ndarray) -> np.ndarray:
    """There is a flag for the task's own end, and none for time limits."""
    terminated, lengths = _flag(rows, "terminated", stops), np.diff(stops, prepend=0)
    if settings.episode_end == "truncated":
        return np.zeros_like(terminated)
    if settings.max_episode_steps is not None:
        return terminated & (lengths < settings.max_episode_steps)
    at_longest = int(np.count_nonzero(terminated & (lengths == lengths.max())))
    if not rows.columns.keys() & {"episode", "step", "next_obs"}:
        source.warnings.append(
            f"The data does not mark time limits, so an episode is assumed to last until it terminates; the longest "
            f"has {counted(lengths.max(), 'step')}. If there was a limit, set data.max_episode_steps."
        )
    elif at_longest > 1 and lengths.max() > 1 and settings.episode_end == "auto":
        source.warnings.append(
            f"{at_longest:,} episodes are marked as terminated after {lengths.max():,} steps, and none is longer. "
            f"If that is a time limit, set data.max_episode_steps={lengths.max()}."
        )
    return terminated


def _explain_ends(rows: Rows, source: Source, settings: DataConfig, stops: np.ndarray) -> np.ndarray:
    """There is at most `done`. An episode that stops without it, where others have it, is unfinished."""
    lengths, limit, flagged = np.diff(stops, prepend=0), settings.max_episode_steps, "done" in rows.columns
    ended = _flag(rows, "done", stops) if flagged else _ends_without_gap(rows, stops)
    if settings.episode_end == "truncated" or not ended.any():
        return np.zeros_like(ended)
    if limit is not None or settings.episode_end == "terminated":
        return ended & (lengths < (limit or np.inf))
    hint = "Set data.episode_end to terminated or truncated, or data.max_episode_steps to tell them apart."
    if not flagged:
        if len(stops) == 1 and "episode" not in rows.columns:
            source.warnings.append(
                "Nothing marks episodes, so all rows are taken as one. If there are several, set data.columns.episode, "
                "data.columns.done or data.max_episode_steps."
            )
        else:
            source.warnings.append(f"The data does not say why episodes end, so all are read as truncated. {hint}")
        return np.zeros_like(ended)
    longest = ended & (lengths == lengths.max())
    terminated = ended & ~longest if np.count_nonzero(longest) > 1 and lengths.max() > 1 else ended
    taken = [f"{counted(np.count_nonzero(terminated), 'end')} as terminated"] if terminated.any() else []
    if limited := int(np.count_nonzero(ended & ~terminated)):
        taken.insert(0, f"{limited:,} ends after {lengths.max():,} steps as a time limit")
    source.warnings.append(f"The data cannot tell an end from a time limit. Reading {', and '.join(taken)}. {hint}")
    return terminated


def _ends_without_gap(rows: Rows, stops: np.ndarray) -> np.ndarray:
    """Return which episodes really end, rather than go on after rows that are missing."""
    ended = np.ones(len(stops), bool)
    if "step" in rows.columns:
        last, following, columns = rows.at(stops[:-1] - 1), rows.at(stops[:-1]), rows.columns
        ended[:-1] = columns["step"][following] <= columns["step"][last]
        if "episode" in columns:
            ended[:-1] |= columns["episode"][following] != columns["episode"][last]
    return ended

"""From any source to a dataset's columns, a chunk at a time."""

import hashlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import Space
from numpy.typing import DTypeLike

from ding_like.config.schema.data import DataConfig
from ding_like.data.datasets.action_units import convert_actions
from ding_like.data.datasets.episodes import Episodes, find_episodes
from ding_like.data.datasets.inferred_spaces import action_space_of, observation_space_of
from ding_like.data.datasets.local_time import steady_times
from ding_like.data.datasets.ordering import oldest_first, time_order
from ding_like.data.datasets.source import Rows, Source, counted, named_leaves, spans
from ding_like.data.datasets.staging import stage
from ding_like.data.datasets.store import Spool, Store, read_only
from ding_like.spaces import action_spec
from ding_like.utils.errors import DataError
from ding_like.utils.tree import Columns, tree_map


def build(source: Source, settings: DataConfig) -> dict[str, Any]:
    """Return the fields of a `Dataset`."""
    store = Store(settings.memory_map)
    convert_actions(source, settings)
    staged = stage(source, store, settings.round_to_float32 or settings.reader_version == 1)
    action_space = action_space_of(staged["action"].array, source, settings)
    has_rewards, has_next_obs = "reward" in staged, "next_obs" in staged
    if not has_rewards:
        source.warnings.append(
            "The data has no rewards, so it serves only for imitation. If a log has them, set data.columns.reward."
        )
    plan = _Plan(tree_map(lambda spool: spool.array, staged), source, settings, store)
    spools = _final_spools(staged, plan, action_space)
    columns = tree_map(lambda spool: read_only(spool.array), spools)
    observation_space = source.observation_space
    if observation_space is None:
        observation_space = observation_space_of(columns["obs"], columns["next_obs"])
    has_spaces = source.observation_space is not None and source.action_space is not None
    returns = plan.returns if source.returns is None else source.returns
    if returns.shape != plan.starts.shape or not np.isfinite(returns).all():
        raise DataError(f"The stored returns do not fit the {counted(len(plan.starts), 'episode')}. Write it again.")
    return {
        "columns": columns,
        "observation_space": observation_space,
        "action_space": action_space,
        "declares_spaces": source.declares_spaces and has_spaces,
        "format": source.format,
        "env_id": source.env_id,
        "has_rewards": has_rewards,
        "has_terminal_obs": (has_next_obs and source.has_terminal_obs) or not plan.terminated.any(),
        "from_collector": source.from_collector,
        "unit_actions": source.unit_actions,
        "drops_rewards": source.drops_rewards,
        "is_one_log": source.is_one_log,
        "last_rows": None if has_next_obs else tree_map(read_only, plan.last_rows),
        "episode_starts": read_only(plan.starts),
        "returns": read_only(returns),
        "warnings": source.warnings,
        "action_warning": source.action_warning,
        "fingerprint": _fingerprint(spools),
        "memory_mapped": store.mapped,
        "headers": source.headers | {name: list(own) for name, own in source.names.items() if isinstance(own, list)},
    }


class _Plan:
    """Which staged row each transition comes from. It keeps no column, so that each is freed once it is copied."""

    def __init__(self, columns: Columns, source: Source, settings: DataConfig, store: Store) -> None:
        self.store = store
        minds_clocks = settings.reader_version > 1
        if source.clock == "local" and minds_clocks:
            columns["step"] = steady_times(columns["step"], columns.get("episode"), source)
        self.order = None
        if "episode" in columns:
            self.order = time_order(columns["episode"], columns.get("step"), store, minds_clocks)
        elif source.clock and minds_clocks:
            self.order = oldest_first(columns["step"], store)
        rows = Rows(columns, self.order, len(columns["action"]))
        episodes = find_episodes(rows, source, settings)
        # Without a next observation, a row that should bootstrap has nothing to bootstrap from.
        lengths = episodes.lengths - (0 if "next_obs" in columns else ~episodes.terminated)
        kept = lengths > 0
        if not kept.any():
            raise DataError(
                "Every episode is a single row without a next observation, so there is no transition. "
                "Check the columns that mark episodes and steps, or add data.columns.next_obs."
            )
        if lost := int(np.count_nonzero(~kept)):
            source.warnings.append(f"Leaving out {counted(lost, 'episode')} of one row, with no next observation.")
        self.returns = _returns(rows, episodes)[kept]
        self.terminated, self.truncated = episodes.terminated[kept], episodes.truncated[kept]
        self.lengths, self.count = lengths[kept], int(lengths.sum())
        self.starts = self.lengths.cumsum() - self.lengths
        self.firsts, self.lasts = (episodes.stops - episodes.lengths)[kept], episodes.stops[kept] - 1
        self.last_rows = {name: columns[name][rows.at(self.lasts)] for name in ("action", "reward") if name in columns}
        self.moves_nothing = self.order is None and self.count == rows.count

    def _walk(self, row_bytes: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the episode and the step of every transition."""
        for span in spans(self.count, row_bytes):
            rows = np.arange(span.start, span.stop)
            episode = self.starts.searchsorted(rows, "right") - 1
            yield episode, rows - self.starts[episode]

    def computed(self, dtype: DTypeLike, value: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Spool:
        return self.store.collect(np.zeros(0, dtype), (value(episode, step) for episode, step in self._walk(1)))

    def on_last_rows(self, flags: np.ndarray) -> Spool:
        return self.computed(bool, lambda episode, step: flags[episode] & (step == self.lengths[episode] - 1))

    def copied(self, staged: Spool, ahead: int = 0, like: np.ndarray | None = None) -> Spool:
        """Return the rows `ahead` of each transition's own, but never beyond its episode, with the form of `like`."""
        column = staged.array
        like = column if like is None else like
        if self.moves_nothing and not ahead and (like.dtype, like.shape[1:]) == (column.dtype, column.shape[1:]):
            return staged
        spool = self.store.spool(like)
        for episode, step in self._walk(column[0].nbytes):
            positions = np.minimum(self.firsts[episode] + step + ahead, self.lasts[episode])
            spool.append(column.take(positions if self.order is None else self.order[positions], 0))
        return spool


def _returns(rows: Rows, episodes: Episodes) -> np.ndarray:
    returns = np.zeros(len(episodes.stops))
    if "reward" in rows.columns:
        for span in spans(rows.count):
            episode = episodes.stops.searchsorted(np.arange(span.start, span.stop), "right")
            np.add.at(returns, episode, rows.read(rows.columns["reward"], span).astype(np.float64))
    return returns


def _final_spools(staged: Columns, plan: _Plan, action_space: Space) -> Columns:
    """Empties `staged` as it goes."""
    for name in staged.keys() - {"obs", "next_obs", "action", "reward"}:
        del staged[name]
    if "next_obs" in staged:
        next_obs = tree_map(plan.copied, staged.pop("next_obs"))
    else:
        next_obs = tree_map(lambda spool: plan.copied(spool, ahead=1), staged["obs"])
    spools = {"obs": tree_map(plan.copied, staged.pop("obs")), "next_obs": next_obs}
    spools["action"] = plan.copied(staged.pop("action"), like=action_spec(action_space).zeros(0))
    if "reward" in staged:
        spools["reward"] = plan.copied(staged.pop("reward"))
    else:
        spools["reward"] = plan.computed(np.float32, lambda _, step: np.zeros_like(step))
    return spools | {
        "terminated": plan.on_last_rows(plan.terminated),
        "truncated": plan.on_last_rows(plan.truncated),
        "env_data_id": plan.computed(np.int64, lambda episode, _: episode),
        "episode_step": plan.computed(np.int64, lambda _, step: step),
    }


def _fingerprint(spools: Columns) -> str:
    facts = sorted(f"{name} {each.dtype} {each.array.shape} {each.checksum}" for name, each in named_leaves(spools))
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]

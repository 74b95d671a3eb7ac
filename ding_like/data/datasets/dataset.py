"""`Dataset`: logged transitions as read-only columns, episode after episode."""

import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np
import torch
from gymnasium import Space, spaces
from numpy.typing import ArrayLike

from ding_like.config.checks.section import validate_part
from ding_like.config.schema.data import DataConfig
from ding_like.data.buffer import DequeBuffer
from ding_like.data.buffer.columns import take
from ding_like.data.buffer.ring import Ring
from ding_like.data.datasets.builder import build
from ding_like.data.datasets.facts import facts_of, take_facts
from ding_like.data.datasets.in_memory import InMemory, memory_source
from ding_like.data.datasets.inferred_spaces import value_range
from ding_like.data.datasets.source import counted, named_leaves, printable, spans
from ding_like.data.datasets.store import Store, read_only
from ding_like.utils.batch import Batch
from ding_like.utils.errors import ConfigError, DataError
from ding_like.utils.tree import Columns, to_arrays, tree_map

DROPPED_REWARDS = (
    "Rewards come on the last rows of the episodes, but those rows are truncated and have no next observation, so "
    "their rewards would never be learned. If the task ends there, set data.episode_end=terminated. Otherwise add the "
    "final observations. If other rows have rewards too, data.episode_end=truncated drops the last ones."
)
_MOST_RANGES = 1024  # A column with more entries, such as an image, gets one range for all.


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Dataset:
    """Logged transitions as read-only NumPy columns, episode after episode.

    Make one with `load_dataset`, `Dataset.from_columns` or `as_dataset`. It is also a map-style torch dataset:
    `len(dataset)` counts the transitions, and `dataset[i]` is one of them, as a dict of tensors that includes `done`.

    ```python
    import numpy as np

    from ding_like.data import Dataset

    obs = np.arange(101.0)[:, None]
    columns = dict(obs=obs[:-1], next_obs=obs[1:], action=np.sin(obs[:-1]))
    columns |= dict(reward=np.ones(100), truncated=np.arange(100) % 10 == 9)
    dataset = Dataset.from_columns(columns)

    train_rows, held_out_rows = dataset.split(0.2, seed=0)
    batch = dataset.take(train_rows[:32])
    rng = np.random.default_rng(0)
    three_steps = dataset.as_buffer().draw(32, rng, nstep=3, gamma=0.99)
    ```
    """

    columns: Columns
    """`obs`, `next_obs`, `action` (in the env's units), `reward`, `terminated`, `truncated`, `env_data_id` (the
    episode, from 0) and `episode_step`. A flag is set on the last row of every episode, and on no other."""
    observation_space: Space
    """The space that the data declares, or one inferred from its values."""
    action_space: Space
    """The space that the data declares or the settings give, or one inferred from the logged actions."""
    declares_spaces: bool
    """Whether the spaces came with the data, rather than from its values or the settings."""
    format: str
    """The format that was read, such as `csv` or `minari`."""
    env_id: str | None
    """The id of the env that the data came from, if the data names it."""
    has_rewards: bool
    """If false, `reward` is all zeros, and the data can only be imitated."""
    has_terminal_obs: bool
    """If false, the `next_obs` of a terminated row is only a placeholder: the row's own `obs`."""
    from_collector: bool
    """Whether the rows may be a collector's, whose Box actions are on the policy's scale, [-1, 1]."""
    unit_actions: bool
    """Whether the actions are known to be in [-1, 1] still, because the env's bounds were not given."""
    drops_rewards: bool
    """Whether important rewards lie on last rows that were dropped. Such data can only be imitated."""
    is_one_log: bool
    """Whether the data is one continuous log, which only gaps divide into episodes."""
    last_rows: dict[str, np.ndarray] | None
    """For data without next observations, the `action` and `reward` of each episode's last row, even if left out."""
    episode_starts: np.ndarray
    """The first row of each episode."""
    returns: np.ndarray
    """Each episode's sum of rewards, including a last row that was dropped for lack of a next observation."""
    warnings: list[str]
    """What the reader had to assume, each with the setting that changes it."""
    action_warning: str | None
    """The warning that the action space is a guess, if there is one. A run with an env does not show it."""
    fingerprint: str
    """A checksum of every value in the columns. It does not depend on the file's format."""
    memory_mapped: bool
    """Whether the columns are kept in temporary files instead of in memory."""
    headers: dict[str, list[str]]
    """For a CSV or Parquet log, the headers that were read as `obs`, `action` and so on."""

    @classmethod
    def from_columns(
        cls,
        columns: Mapping[str, Any],
        observation_space: Space | None = None,
        action_space: Space | None = None,
        **settings: object,
    ) -> Self:
        """Check and copy columns, of which only `obs` and `action` are required. Unknown ones are left out.

        Rows are grouped by `env_data_id` and ordered by `episode_step`. Without ids, an episode ends at a flag, or
        where `next_obs` is not the following `obs`. One that stops without a flag is marked as truncated.
        `settings` are keys of the config's `data` section.
        """
        return cls(**_fields(columns, observation_space, action_space, settings))

    def __len__(self) -> int:
        return len(self.columns["reward"])

    def __getitem__(self, index: int) -> dict[str, Any]:
        index = operator.index(index)
        row = tree_map(lambda column: torch.from_numpy(np.array(column[index])), self.columns)
        return row | {"done": row["terminated"] | row["truncated"]}

    def __repr__(self) -> str:
        sizes = f"{counted(len(self), 'transition')} in {counted(len(self.episode_starts), 'episode')}"
        return f"Dataset({self.format}: {sizes})"

    @property
    def episode_lengths(self) -> np.ndarray:
        """The number of transitions in each episode."""
        return np.diff(self.episode_starts, append=len(self))

    @property
    def guesses_actions(self) -> bool:
        """Whether `action_space` comes from the values, as neither the data nor the settings gave it."""
        return self.action_warning is not None

    def require_kept_rewards(self) -> None:
        """Raise `DataError` if `drops_rewards` is true. Call this before you learn from the rewards."""
        if self.drops_rewards:
            raise DataError(DROPPED_REWARDS)

    def require_env_units(self) -> None:
        """Raise `DataError` if the actions are still in [-1, 1] and the env's bounds are unknown."""
        if self.unit_actions and self.guesses_actions and isinstance(self.action_space, spaces.Box):
            raise DataError(
                "The actions were collected on the scale [-1, 1], and the env's bounds are unknown. Set "
                "data.action_low and data.action_high, or env.env_id. In Python, as_dataset takes the action_space."
            )

    def take(self, indices: ArrayLike) -> Batch:
        """Return copies of the rows at `indices`: integers, in an array, a tensor, a list or a range."""
        rows = to_arrays(indices)
        if rows.ndim != 1 or (rows.dtype.kind not in "iu" and rows.size):
            raise ValueError(f"take needs a vector of row numbers, not {rows.dtype} of shape {rows.shape}.")
        return Batch.wrap(take(self.columns, rows.astype(np.int64, copy=False)))

    def split(self, share: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows to train on, and those of a random `share` of the episodes; both ascending.

        Any share above 0 holds out at least one episode, and leaves at least one.
        """
        episodes = len(self.episode_starts)
        if not 0 <= share < 1:
            raise ConfigError(f"data.holdout should be at least 0 and below 1, but is {share!r}.")
        if share and episodes < 2:
            raise DataError("The data has one episode, so no whole episode can be held out. Set data.holdout=0.")
        held = np.zeros(episodes, bool)
        if share:
            held[
                np.random.default_rng(seed).permutation(episodes)[: np.clip(round(share * episodes), 1, episodes - 1)]
            ] = 1
        store = Store(self.memory_mapped)
        return store.indices(self._rows_of(~held)), store.indices(self._rows_of(held))

    def _rows_of(self, chosen: np.ndarray) -> Iterator[np.ndarray]:
        for span in spans(len(self)):
            yield np.flatnonzero(chosen[self.columns["env_data_id"][span]]) + span.start

    @cached_property
    def _successor(self) -> np.ndarray:
        terminated, truncated = self.columns["terminated"], self.columns["truncated"]
        links = (np.arange(span.start, span.stop) + ~(terminated[span] | truncated[span]) for span in spans(len(self)))
        like = np.zeros(0, np.int32 if len(self) < 2**31 else np.int64)
        return read_only(Store(self.memory_mapped).collect(like, links).array)

    def as_buffer(self) -> DequeBuffer:
        """Return a read-only replay buffer over the same columns, without a copy. A row's `index` is its number."""
        buffer = _DatasetBuffer(len(self))
        buffer._ring = Ring.view_of(
            {
                "size": len(self),
                "first_id": 0,
                "pushed": len(self),
                "columns": dict(self.columns),
                "successor": self._successor,
                "deleted": np.zeros(len(self), bool),
                "waiting": np.zeros((0, 3), np.int64),
            }
        )
        return buffer

    def info(self) -> dict[str, Any]:
        """Return what `ding-like data info` prints, ready for JSON. The returns are None without rewards."""
        lengths, returns = self.episode_lengths, self.returns
        last_rows = self.episode_starts + lengths - 1
        terminated = int(np.count_nonzero(self.columns["terminated"][last_rows]))
        statistics = {"mean": returns.mean(), "std": returns.std(), "min": returns.min(), "max": returns.max()}
        described = {name: self.columns[name] for name in ("obs", "action", "reward")}
        return {
            "format": self.format,
            "env_id": self.env_id,
            "episodes": len(lengths),
            "transitions": len(self),
            "has_rewards": self.has_rewards,
            **{f"return_{name}": float(value) if self.has_rewards else None for name, value in statistics.items()},
            "length_mean": float(lengths.mean()),
            "length_min": int(lengths.min()),
            "length_max": int(lengths.max()),
            "terminated": terminated,
            "truncated": len(lengths) - terminated,
            "observation_space": printable(" ".join(str(self.observation_space).split())),
            "action_space": " ".join(str(self.action_space).split()),
            "declares_spaces": self.declares_spaces,
            "columns": {printable(name): _described(leaf) for name, leaf in named_leaves(described)},
            "headers": {name: [printable(header) for header in headers] for name, headers in self.headers.items()},
            "fingerprint": self.fingerprint,
            "warnings": list(self.warnings),
        }


class _DatasetBuffer(DequeBuffer):
    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise DataError("A dataset's buffer is read-only. To add to the data, push it into a DequeBuffer of your own.")

    push_arrays = update = load_data = load_state_dict = _refuse


def _described(column: np.ndarray) -> dict[str, Any]:
    low, high = value_range(column)
    if low.size > _MOST_RANGES:
        low, high = low.min(), high.max()
    # Through text, a float32 keeps its short form.
    low, high = (np.ravel(x).astype(str).astype(float) if x.dtype.kind == "f" else np.ravel(x) for x in (low, high))
    return {"shape": list(column.shape[1:]), "dtype": str(column.dtype), "min": low.tolist(), "max": high.tolist()}


def as_dataset(
    data: InMemory, observation_space: Space | None = None, action_space: Space | None = None, **settings: object
) -> Dataset:
    """Check data that is already in memory, and copy it into a `Dataset`.

    Args:
        data: A `Dataset`, a `Batch`, a dict of columns, a `DequeBuffer`, a list of transitions or a map-style torch
            dataset.
        observation_space: The env's space, if you know it.
        action_space: The env's space, if you know it.
        **settings: Keys of the config's `data` section.

    ### The units of actions

    A dataset holds actions in the env's units, but a collector stores Box actions scaled to [-1, 1]. They are converted
    as soon as the env's bounds are known. The bounds can come from a buffer that `data_pusher` filled, from
    `action_space`, from `action_low` and `action_high`, or from the env of the run that learns from the data.
    `offline_data_saver` and `ding-like collect` always know the bounds.

    A DI-engine file, or a `Batch` or list that you built, does not say which scale it uses.

    - With `env.act_scale=true`, such actions are taken to be in [-1, 1], unless the data declares the env's spaces.
    - Otherwise they are taken to be in the env's units. If they all lie in [-1, 1], and the env's bounds are wider or
      do not contain them, training asks you to set `data.action_units` to `env` or `unit`.

    A dict of columns is always in the env's units. Pass one if you convert a collector's actions yourself.
    """
    if not isinstance(data, Dataset):
        return Dataset(**_fields(data, observation_space, action_space, settings))
    if observation_space is None and action_space is None and not settings:
        return data
    source = memory_source(
        {name: column for name, column in data.columns.items() if name != "reward" or data.has_rewards},
        data.observation_space if observation_space is None else observation_space,
        data.action_space if action_space is None and not data.guesses_actions else action_space,
        "auto",
    )
    source.env_id, source.returns = data.env_id, data.returns
    take_facts(source, facts_of(data))
    again = Dataset(**build(source, _checked({"memory_map": data.memory_mapped} | settings)))
    return replace(again, last_rows=data.last_rows) if again.unit_actions == data.unit_actions else again


def _fields(
    data: InMemory, observation_space: Space | None, action_space: Space | None, settings: Mapping[str, Any]
) -> dict[str, Any]:
    checked = _checked(settings)
    return build(memory_source(data, observation_space, action_space, checked.action_units), checked)


def _checked(settings: Mapping[str, Any]) -> DataConfig:
    return validate_part(DataConfig, settings, ("data",))

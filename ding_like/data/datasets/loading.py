"""Finding a dataset, and choosing its reader by its content."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any

from ding_like.config.checks.section import validate_part
from ding_like.config.choices import note_reader
from ding_like.config.schema.data import ColumnsConfig, DataConfig
from ding_like.config.tree import lookup
from ding_like.data.datasets import minari_layout
from ding_like.data.datasets.builder import build
from ding_like.data.datasets.dataset import Dataset
from ding_like.data.datasets.hdf5 import Hdf5File, hdf5_source, open_hdf5
from ding_like.data.datasets.npz import npz_source, pickle_refusal, spreadsheet_refusal
from ding_like.data.datasets.source import Chunk, Source, printable, refusing_damage
from ding_like.data.datasets.tables import UTF16_MARKS, csv_source, parquet_source
from ding_like.data.datasets.writers import demos_path
from ding_like.paths import anchored
from ding_like.utils.errors import ConfigError, DataError

logger = logging.getLogger("ding_like")
_HDF5 = b"\x89HDF\r\n\x1a\n"
_PICKLES = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05", b"(lp0\n", b"(dp0\n")
_ARCHIVES = (b"\x1f\x8b", b"BZh91", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
_FORMATS = "Minari, HDF5 of D4RL, d3rlpy or DI-engine, npz of imitation or Stable Baselines, CSV or Parquet"

_last: dict[Any, Dataset] = {}
_announced: set[Any] = set()


def load_dataset(path: str | PathLike[str], **settings: object) -> Dataset:
    """Read logged transitions from a file, a Minari folder or a Minari id.

    All formats but npz need `pip install "ding_like[offline]"`. Anything that the reader had to assume is listed in
    `dataset.warnings`, with the setting that changes it. These warnings are not logged. The last dataset is cached
    until its files or settings change.

    Args:
        path: The data. Its format is recognised from the content, not from the suffix.
        **settings: Keys of the config's `data` section, such as `columns`, `episode_end` or `action_low`.

    Raises:
        DataError: The data has a NaN, an infinity, an empty or unreadable cell, a missing column, or a ragged row or
            episode, or the file is cut off. The message gives the column, and the line of a CSV or the row (from 0) of
            another format.

    ### Formats

    | `dataset.format` | Layout | Marks time limits | Has final observations |
    |---|---|---|---|
    | `minari` | Stored as HDF5, Arrow or Parquet | Yes | Yes |
    | `d4rl` | HDF5: `observations`, `actions`, `rewards`, `terminals` | With `timeouts` | With `next_observations` |
    | `d3rlpy` | HDF5: flat with `episode_terminals`, or from d3rlpy 2's `dump` | Yes | No |
    | `di_engine` | HDF5: `obs`, `action`, `reward`, `done`, `next_obs` | If ding_like wrote it | Yes |
    | `imitation` | npz: `obs`, `acts`, `rews`, `indices`, `terminal` | No | Yes |
    | `stable_baselines` | npz: `obs`, `actions`, `rewards`, `episode_starts` | No | No |
    | `csv`, `parquet` | One row for each step | With `truncated` | With `next_obs` |

    - For Minari, give the dataset's folder, its `main_data.hdf5`, or an id under `MINARI_DATASETS_PATH` or
      `~/.minari/datasets`. Minari need not be installed, and nothing is downloaded. Dict and Tuple observations become
      dicts, without their text entries. JPEG images need `pillow`.
    - In d3rlpy's flat layout, `terminals` is read only on an episode's last row.
    - As in DI-engine, the path `X.pkl` means the file `X_demos.hdf5`.

    ### Column names

    Each key of `columns` takes a name, a glob pattern or a list of those, in any letter case. `[]` means that there is
    no such column. For a key that you leave out, the reader looks for these headers.

    | Key | Usual headers |
    |---|---|
    | `obs` | `obs`, `observation` or `state`: alone, numbered (`obs_0`, `obs[0]`) or with a word (`obs_speed`) |
    | `action` | `action` or `act`, in the same forms |
    | `next_obs` | The headers of `obs` with the word `next` |
    | `reward` | `reward`, `rew` |
    | `episode` | `episode`, `episode_id`, `trajectory`, `traj_id` |
    | `step` | `step`, `episode_step`, `timestep` |
    | `terminated` | `terminated`, `terminal` |
    | `truncated` | `truncated`, `timeout` |
    | `done` | `done` |

    - Only the first prefix that matches is used. If there is an `obs_noise`, then `state_x` is not read.
    - If there is an `action` or `action_0`, a column such as `action_prob` is not read.
    - `next_obs` can use another prefix than `obs`. Columns are then paired by their endings, so `next_state_1` follows
      `obs_1`. Endings that do not pair are an error.
    - A list keeps your order. Other matches keep the file's order, except that names which differ only in a final
      number are sorted by it. `dataset.headers` shows the result, and a warning lists the unread columns.
    - A cell may hold a whole vector: a Parquet list, or text such as `[0.5, 1.5]` or `[0,5 1,5]`. `[0,5,1,5]` is
      accepted only if the file's decimal mark is a point.

    ### CSV files

    - Cells may be separated by commas, semicolons, tabs or `|`. To name a tab, write `delimiter="tab"`.
    - Numbers may have a decimal comma and thousands separators. If the first numbers with a mark all look like `1,250`,
      you must set `decimal`.
    - The file may have titles above the header (within the first 100 lines), a row of units below it, blank rows, and
      flags such as `TRUE`, `yes` or `WAHR`.
    - Text is read as UTF-8, or as UTF-16 after a byte order mark. In another encoding the numbers are still read, but
      you must match a header's accented letters with `*` or `?`.

    ### Row order and timestamps

    With an `episode` column, which may hold text, episodes can be interleaved. With `step` as well, rows can be in any
    order. A log with timestamps and no `episode` column may list the newest row first.

    `step` may be a count, a number of seconds, or a time such as `2024-03-13T08:00:00+01:00`, `13.03.2024 08:00` or
    `3/13/2024 8:00 AM`.

    - An interval of over 1.5 usual steps, and beyond the usual jitter, is a gap. The episode is split there. A single
      early or late row is not a gap.
    - If ten gaps follow each other, or a third of the intervals are gaps, the log has several sampling rates. You must
      then set `max_gap` to the longest interval that is still one step.
    - When daylight saving ends, an hour of local time comes twice, and the order of the rows tells the two apart. It is
      an error if they were sorted into each other. The hour that is skipped in spring is a gap.
    - A clock that was set back at any other time is an error. If the log has `next_obs`, the episode is split instead.
    - If the dates could have either the day or the month first, you must set `time_format`.

    ### Episode ends

    A terminated episode has no value after its last row. A truncated one bootstraps from its last `next_obs`. With the
    default `episode_end="auto"`, the flags in the data decide.

    | The data has | An episode's end is |
    |---|---|
    | `truncated`, or both `terminated` and `done` | What the flags say. `max_episode_steps` has no effect |
    | Only `terminated` | Terminated where that is set, and otherwise truncated |
    | Only `done`, like both npz layouts | Terminated where that is set, and otherwise truncated |
    | No flag | Truncated |

    - With only `done`, if two or more episodes share the greatest length, that length is taken as a time limit. Ends at
      that length are then truncated.
    - With `max_episode_steps`, an end at that length is truncated. An earlier end is terminated if it has `done`, or if
      the data has no flags. Longer stretches are cut at that length, or are an error if a column names the episodes.
    - No transition joins two episodes. An episode also ends where `step` skips or starts again. If no column names the
      episodes, it also ends where `next_obs` differs from the following `obs`.
    - Without final observations, the last row of a truncated episode cannot bootstrap and is dropped. Its reward is
      still part of `dataset.returns`. The last row of a terminated episode is kept, with its own `obs` as `next_obs`.

    ### Rewards on the last row

    Some tasks pay at the end, such as a game's result. The reader detects a reward that jumps in the last rows at least
    twice as far as elsewhere, and by more than chance or its trend explains. It never guesses that such ends are time
    limits. Set `episode_end` to `"terminated"`, which keeps those rows, or to `"truncated"`.

    If the file itself marks these ends as truncated and has no final observations, it loads and can be imitated. To
    learn from its rewards you must set `episode_end`, and some reward must be left. This is the only effect of
    `episode_end` on data that marks its own time limits.

    ### Spaces

    Actions are in the env's own units. Spaces that Minari or `offline_data_save_type` stored are used as they are,
    except that `action_low` and `action_high` replace the bounds of a Box. An action space that was only a guess when
    ding_like saved it remains a guess. Without stored spaces, they are inferred from the values.

    - Actions are discrete if the file stores integers. In CSV, Parquet and formats that store choices as floats, a
      single column of whole numbers is discrete if it varies and spans at most 32 values, including 0.
    - Discrete actions run from 0, or from the lowest if that is negative, to the highest in the data.
    - Continuous actions get their range, rounded outward to two significant digits, or to more if that would double its
      width. A constant entry `c` gets `c ± max(|c|, 1)`. A policy never acts beyond these bounds.
    - Observations get an unbounded Box. Bytes get 0 to 255, and single integers a Discrete. Observations from CSV and
      Parquet are always float32.

    ### Large values

    The networks compute in float32, which has seven digits. They would not see a Unix time change, or a meter at
    5,000,000 rise by 0.01. It is an error if rounding distorts a third of a column's row-to-row changes by half. This
    applies to observations, actions and rewards. Subtract a fixed base, both in the log and wherever the policy acts,
    or leave the column out. `round_to_float32=True` accepts the rounding.

    ### Data larger than memory

    Files are read in chunks. Once the rows exceed an eighth of the machine's memory, they move to memory-mapped
    temporary files. `memory_map` forces this on or off. The files are under `TMPDIR`, or else `/tmp`. Choose a fast
    disk that is not a `tmpfs`, with room for three times the arrays. The files vanish with the process, so each run
    reads the source again.

    A few numbers for each episode stay in memory. Three things are read whole: an episode in Minari's Arrow or Parquet
    storage, an npz array in Fortran order, and local times that span a possible clock change.

    ### Damaged and unsafe files

    No reader unpickles. Pickles, object arrays, xlsx and compressed files are rejected. Checksums catch changed bytes
    in npz and in files from `offline_data_save_type`. In other formats, changed bytes may be read as other numbers. A
    CSV that is cut between two rows, or inside a row's last number, looks complete.

    | Input | Limit |
    |---|---|
    | HDF5 | No links, external storage or virtual datasets, and no chunks over 1 GiB |
    | HDF5 and npz arrays | 16 MiB plus 1,100 times the file's size, and 256 MiB in one row |
    | HDF5 arrays that were never written | 16 MiB more than the file's size |
    | npz | Only NumPy's own compression, and headers of up to 16 KiB |
    | Parquet | 16.8M values in the columns that are read, plus 1,100 for each byte of the file |
    | CSV | 32,768 columns |
    | Discrete actions without a stored space | 65,536 choices in an entry |

    On Linux a child process reads HDF5, so a crash or an endless loop in libhdf5 becomes a `DataError`. Each step of
    reading may take 2 s of CPU time, plus 10 s for each MB of the file. The child process adds about 30 ms and 30% more
    CPU time to loading.

    These limits guard against damage and false headers. Data that really unpacks to 1,000 times its file's size is
    read, and takes that much memory.

    ### Runs from earlier releases

    `ding-like resume` and `ding-like ope` read a run's data by the rules that the run began with. If its `config.yaml`
    has no `data.reader_version`, and today's rules would reject the data or read it differently, they use version 1. A
    warning describes the difference. In your own script, pass `reader_version=1`.
    """
    config = validate_part(DataConfig, {**settings, "path": path}, ("data",))
    if not config.path:
        raise ConfigError("data.path is missing. Set it to a file, a Minari dataset's folder or its id.")
    try:
        with refusing_damage():
            found = _locate(config.path)
            key = (_stamps(found), config.model_dump_json(exclude={"path", "holdout"}))
        if key not in _last:
            _last.clear()
            _announced.clear()
            _last[key] = _read(found, config)
    except DataError as error:
        raise DataError(printable(f"{config.path}: {error}")) from error.__cause__
    return _last[key]


def create_dataset(cfg: Mapping[str, Any]) -> Dataset:
    """Load the dataset that a config's `data` section describes, and log its warnings.

    If a script has set `policy.collect.data_path`, that replaces `data.path`.
    """
    settings, env = dict(cfg.get("data") or {}), cfg.get("env") or {}
    collect, path = lookup(dict(cfg), ("policy", "collect"), {}), settings.pop("path", None)
    path = collect.get("data_path") or path  # Compiling removes that key, so there a script has set it since.
    dataset = load_dataset(path, **settings)
    if dataset.fingerprint not in _announced:
        _announced.add(dataset.fingerprint)
        for warning in dataset.warnings:
            if not (warning == dataset.action_warning and (env.get("env_id") or env.get("type"))):
                logger.warning(warning)
    if "runtime" in cfg:
        note_reader(dataset, cfg)
    return dataset


def _locate(name: str) -> Path:
    """Return a file, or the folder that holds a Minari dataset's files."""
    path, root = anchored(name), minari_layout.minari_root()
    if path.suffix == ".pkl" and demos_path(path).is_file():
        return demos_path(path)
    for each in (path, root / name):
        if folder := minari_layout.data_folder(each):
            return folder
        if path.is_file():
            return path
    if path.is_dir():
        raise DataError("The folder holds no Minari dataset, which has data/metadata.json. Give one of its files.")
    if path.exists():
        raise DataError("This is not a plain file. Save the data to one first.")
    if path.name and demos_path(path).is_file():
        return demos_path(path)
    is_path = path.suffix or name.startswith("~") or Path(name).is_absolute()
    hint = "Check the path" if is_path else f"To fetch one, run: minari download {name}"
    raise DataError(f"There is no such file, and no Minari dataset of that id under {root}. {hint}")


def _stamps(path: Path) -> tuple[Any, ...]:
    files = [path] if path.is_file() else sorted([*path.glob("*.*"), *path.glob("*/part-*")])
    stats = [(file.resolve(), file.stat()) for file in files]
    return tuple((file, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file, stat in stats)


def _read(path: Path, settings: DataConfig) -> Dataset:
    with ExitStack() as files:
        with refusing_damage():
            source = _open(path, settings, files)
        if source.format not in ("csv", "parquet") and settings.columns != ColumnsConfig():
            source.warnings.append(f"data.columns is for CSV and Parquet logs, and has no effect on {source.format}.")
        source.chunks = _guarded(source.chunks)
        return Dataset(**build(source, settings))


def _open(path: Path, settings: DataConfig, files: ExitStack) -> Source:
    if path.is_dir():
        return minari_layout.folder_source(path, files)
    with path.open("rb") as file:
        head = file.read(4096)
    if any(head.startswith(_HDF5, offset) for offset in (0, 512, 1024, 2048)):  # A user's block may come first.
        return open_hdf5(path, files, _any_layout)
    if head.startswith(b"PK\x03\x04"):
        return npz_source(path, files)
    if head.startswith(b"PAR1\x15"):
        return parquet_source(path, settings, files)
    if head.startswith(_PICKLES):
        raise pickle_refusal()
    if head.startswith(b"\xd0\xcf\x11\xe0"):
        raise spreadsheet_refusal()
    if head.startswith(_ARCHIVES):
        raise DataError("The file is compressed. Unpack it first.")
    if not head.startswith(UTF16_MARKS) and (b"\0" in head or head.lstrip().startswith((b"{", b"[{", b"[\n", b"<"))):
        raise DataError(f"The file's format is unknown. Convert it to one of these: {_FORMATS}. Save text as UTF-8.")
    return csv_source(path, settings, files)


def _any_layout(file: Hdf5File) -> Source:
    return minari_layout.file_source(file) if minari_layout.is_minari(file) else hdf5_source(file)


def _guarded(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    with refusing_damage():
        yield from chunks

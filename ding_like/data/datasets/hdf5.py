"""The HDF5 layouts of D4RL, d3rlpy and DI-engine."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import count, takewhile
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from ding_like.data.datasets.arrays import Allowance, EpisodeReader, StoredArray, flat_chunks, length_of, plain_env_id
from ding_like.data.datasets.facts import check_version, take_facts
from ding_like.data.datasets.isolation import isolated
from ding_like.data.datasets.source import Chunk, Source, listed, quoted
from ding_like.data.datasets.space_json import space_from_json
from ding_like.utils.errors import DataError
from ding_like.utils.extras import import_extra
from ding_like.utils.tree import Columns

if TYPE_CHECKING:
    import h5py

OWN_ATTRIBUTE = "ding_like"
_MOST_ENTRIES = 1024  # In one observation. Hard links can make a group contain itself.
_MOST_DEPTH = 16
_MOST_CHUNK_BYTES = 1 << 30
_SMALL_BYTES = 1 << 16  # Such arrays come by the thousand, and asking how much of each was written takes time.


def _import_h5py() -> ModuleType:
    return import_extra("h5py", "offline", "Reading HDF5")


def open_hdf5(path: Path, files: ExitStack, layout: Callable[[Hdf5File], Source]) -> Source:
    """Return the source that `layout` finds in the file. Only a child process lets the library see it."""
    _import_h5py()  # Here, or else each child would import it anew.
    return isolated(lambda own: layout(Hdf5File(path, own)), path.stat().st_size, files)


class Hdf5File:
    """Gives only arrays whose values lie in the file itself."""

    def __init__(self, path: Path, files: ExitStack) -> None:
        self._h5py = _import_h5py()
        self.root = files.enter_context(self._h5py.File(path, "r", locking="best-effort"))
        self._allowance = Allowance(path.stat().st_size)

    def node(self, group: h5py.Group, name: str) -> h5py.Group | h5py.Dataset:
        where = quoted(f"{group.name}/{name}".lstrip("/"))
        if not isinstance(group, self._h5py.Group) or "/" in name or (link := group.get(name, getlink=True)) is None:
            others = f", only {listed(group)}" if isinstance(group, self._h5py.Group) else ""
            raise DataError(f"There is no column {where}{others}. Add it.")
        node = group[name] if isinstance(link, self._h5py.HardLink) else None
        if node is None or (isinstance(node, self._h5py.Dataset) and (node.external or node.is_virtual)):
            raise DataError(f"Column {where} is a link, or is stored in another file. Copy its values into this one.")
        return node

    def array(self, group: h5py.Group, name: str) -> h5py.Dataset:
        node = self.node(group, name)
        if not isinstance(node, self._h5py.Dataset) or node.shape is None:
            raise DataError(f"Column {quoted(node.name[1:])} should be one array.")
        self._allowance.claim(node.name[1:], node.shape, node.dtype.itemsize)
        if math.prod(node.chunks or ()) * node.dtype.itemsize > _MOST_CHUNK_BYTES:
            raise DataError(f"Column {quoted(node.name[1:])} has chunks of over 1 GiB. Store it in smaller ones.")
        if (claimed := math.prod(node.shape) * node.dtype.itemsize) > _SMALL_BYTES:
            chunk_bytes = math.prod(node.chunks or ()) * node.dtype.itemsize
            written = node.id.get_num_chunks() * chunk_bytes if node.chunks else node.id.get_storage_size()
            self._allowance.claim_unwritten(node.name[1:], node.shape, max(claimed - written, 0))
        return node

    def attributes(self) -> dict[str, Any]:
        """Return the root's text and numbers. The library may crash on reading a damaged type."""
        attrs = self.root.attrs
        types = {name: attrs.get_id(name).dtype for name in attrs}
        return {name: attrs[name] for name, t in types.items() if t.kind in "biuf" or self._h5py.check_string_dtype(t)}

    def tree(self, group: h5py.Group, name: str) -> StoredArray | Columns:
        seen = count()

        def branch(group: h5py.Group, name: str, depth: int) -> StoredArray | Columns:
            if next(seen) > _MOST_ENTRIES or depth > _MOST_DEPTH:
                raise DataError(f"The observations have over {_MOST_ENTRIES} entries or {_MOST_DEPTH} levels.")
            if isinstance(node := self.node(group, name), self._h5py.Group):
                return {key: branch(node, key, depth + 1) for key in node}
            return self.array(group, name)

        return branch(group, name, 0)

    def arrays(self, names: dict[str, str], optional: tuple[str, ...]) -> Columns:
        """Return the root's arrays by their roles."""
        present = set(self.root)
        return {
            role: (self.tree if role in ("obs", "next_obs") else self.array)(self.root, name)
            for role, name in names.items()
            if role not in optional or name in present
        }


def hdf5_source(file: Hdf5File) -> Source:
    names = set(file.root)
    if names >= {"num_episodes", "columns"}:
        return _d3rlpy_episodes(file, names)
    if "episode_terminals" in names:
        return _d3rlpy_flat(file)
    if names & {"observations", "actions"}:
        return _d4rl(file)
    if names & {"obs", "action"}:
        return _di_engine(file)
    raise DataError(
        f"The HDF5 file holds {listed(sorted(names))}, which is no layout of Minari, D4RL, d3rlpy or DI-engine. "
        "Name the arrays observations, actions, rewards, terminals and timeouts, as D4RL does."
    )


def _d4rl(file: Hdf5File) -> Source:
    names = {"obs": "observations", "action": "actions", "reward": "rewards", "next_obs": "next_observations"}
    names |= {"terminated": "terminals", "truncated": "timeouts"}
    return Source("d4rl", flat_chunks(file.arrays(names, ("reward", "next_obs", "truncated"))), names=names)


def _d3rlpy_flat(file: Hdf5File) -> Source:
    names = {"obs": "observations", "action": "actions", "reward": "rewards"}
    names |= {"terminated": "terminals", "done": "episode_terminals"}

    def only_at_ends(chunk: Chunk) -> Chunk:
        """Some files also set `terminals` on the row before the last."""
        terminals, ends = chunk["terminated"], chunk["done"]
        if terminals.size == ends.size:
            chunk["terminated"] = np.where(ends.reshape(terminals.shape) != 0, terminals, 0)
        return chunk

    source = Source("d3rlpy", map(only_at_ends, flat_chunks(file.arrays(names, ()))), names=names)
    if "discrete_action" in set(file.root):
        source.action_type = "discrete" if file.array(file.root, "discrete_action")[()] else "continuous"
    return source


def _d3rlpy_episodes(file: Hdf5File, present: set[str]) -> Source:
    names, reader, root = {"obs": "observations", "action": "actions", "reward": "rewards"}, EpisodeReader(), file.root

    def chunks() -> Iterator[Chunk]:
        for index in range(int(file.array(root, "num_episodes")[()])):
            parts = takewhile(present.__contains__, (f"observations_{index}_{part}" for part in count()))
            obs = {str(position): file.array(root, name) for position, name in enumerate(parts)}
            arrays: Columns = {"obs": obs or file.array(root, f"observations_{index}")}
            arrays |= {role: file.array(root, f"{names[role]}_{index}") for role in ("action", "reward")}
            left, terminated = length_of("actions", arrays["action"]), file.array(root, f"terminated_{index}")[()]
            for chunk in reader.chunks(f"episode {index}", arrays, names, final_obs=False):
                flags = np.zeros((2, len(chunk["action"])), bool)
                left -= flags.shape[1]
                flags[0 if terminated else 1, -1] = not left
                yield chunk | {"terminated": flags[0], "truncated": flags[1]}

    return Source("d3rlpy", chunks(), reader.place, names)


def _di_engine(file: Hdf5File) -> Source:
    names = {name: name for name in ("obs", "action", "reward", "next_obs", "done")}
    if OWN_ATTRIBUTE not in file.root.attrs:
        names["truncated"] = "truncated"
        arrays = file.arrays(names, ("reward", "next_obs", "truncated"))
        if "reward" in arrays and (steps := math.prod(arrays["reward"].shape[1:])) > 1:
            raise DataError(
                f"Column 'reward' has {steps} values a row, as DI-engine collects with nstep={steps}, and then "
                "next_obs lies as many steps ahead. Collect again with nstep=1."
            )
        return Source("di_engine", flat_chunks(arrays), names=names, action_type="as_stored", from_collector=True)
    facts = json.loads(file.attributes()[OWN_ATTRIBUTE])
    check_version(facts["version"])
    names |= {"terminated": "terminated", "truncated": "truncated", "episode": "env_data_id"}
    if not facts["has_rewards"]:
        del names["reward"]
    arrays = file.arrays(names | {"return": "episode_return"}, ())

    def chunks() -> Iterator[Chunk]:
        returns = [np.zeros(0)]
        for chunk in flat_chunks(arrays):
            yield {role: rows for role, rows in chunk.items() if role != "return"}
            returns.append(chunk["return"][chunk["done"] != 0])
        source.returns = np.concatenate(returns)

    source = Source("di_engine", chunks(), names=names, action_type="as_stored", env_id=plain_env_id(facts["env_id"]))
    take_facts(source, facts)
    if facts["observation_space"] is not None:
        source.observation_space = space_from_json(facts["observation_space"])
    if facts["action_space"] is not None:
        source.action_space = space_from_json(facts["action_space"])
    else:
        low, high = np.array(facts["action_range"], np.float32)
        source.action_range = low, high
    return source

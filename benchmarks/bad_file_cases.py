"""Files made to cost a reader time or memory. Each case writes one into the working directory, and returns its path."""

import json
import struct
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import torch
from gymnasium import spaces
from pyarrow import parquet

from ding_like.policy import DQNPolicy
from ding_like.policy.checkpoint import acting_state, save_checkpoint

HUGE, LIST_ENTRIES = 10**12, 10**7
D4RL = {"observations": np.ones((4, 2)), "actions": np.ones((4, 1)), "terminals": np.arange(4) == 3}


def text(name: str, content: str) -> str:
    Path(name).write_text(content)
    return name


def yaml_bomb(line: str) -> str:
    levels = (f"a{n + 1}: &a{n + 1} " + line.replace("*", f"*a{n}, " * 9) for n in range(15))
    return text("bomb.yaml", "\n".join(["a0: &a0 {x: 1}", *levels]))


def npz(shape: tuple[int, ...], by_column: bool = False) -> str:
    with zipfile.ZipFile("data.npz", "w") as archive:
        for name in ("obs", "actions", "episode_starts"):
            with archive.open(f"{name}.npy", "w") as file:
                np.lib.format.write_array_header_1_0(file, {"shape": shape, "fortran_order": by_column, "descr": "<f4"})
    return "data.npz"


def npz_with_a_long_header(megabytes: int = 600) -> str:
    with zipfile.ZipFile("data.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open("obs.npy", "w") as file:
            file.write(b"\x93NUMPY\x02\x00" + struct.pack("<I", megabytes << 20))
            for _ in range(megabytes):
                file.write(b" " * (1 << 20))
        for name in ("actions", "episode_starts"):
            archive.writestr(f"{name}.npy", b"")
    return "data.npz"


def unfilled_hdf5(rows: int, ballast: int = 0, chunked: bool = True) -> str:
    """`ballast` is the bytes of other content, which make the claim look less out of proportion."""
    with h5py.File("data.hdf5", "w") as file:
        file["notes"] = np.zeros(ballast, np.uint8)
        for name, shape in (("observations", (16,)), ("actions", (1,)), ("terminals", ())):
            file.create_dataset(name, (rows, *shape), "f4", chunks=(1024, *shape) if chunked else None)
    return "data.hdf5"


def deep_hdf5() -> str:
    with h5py.File("data.hdf5", "w") as file:
        file.update({name: array for name, array in D4RL.items() if name != "observations"})
        file["observations/" + "a/" * 2000 + "b"] = D4RL["observations"]
    return "data.hdf5"


def hdf5_with_a_damaged_heap() -> str:
    """Text lies in a heap, whose free space libhdf5 steps over by the size that it states: here 0."""
    with h5py.File("data.hdf5", "w") as file:
        file.create_group("episode_0")
        file.attrs["env_id"] = "12345678"
    data = bytearray(Path("data.hdf5").read_bytes())
    free = data.index(b"12345678") + 8
    data[free + 8 : free + 16] = bytes(8)
    Path("data.hdf5").write_bytes(data)
    return "data.hdf5"


def _varint(number: int) -> bytes:
    """As Thrift writes a count."""
    groups = [(2 * number >> shift) & 0x7F for shift in range(0, (2 * number).bit_length(), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def parquet_claiming_rows() -> str:
    parquet.write_table(pa.table({"obs": np.zeros(12345), "action": np.zeros(12345)}), "data.parquet")
    data = Path("data.parquet").read_bytes()
    start = len(data) - 8 - struct.unpack("<I", data[-8:-4])[0]
    footer = data[start:-8].replace(_varint(12345), _varint(HUGE))
    Path("data.parquet").write_bytes(data[:start] + footer + struct.pack("<I", len(footer)) + b"PAR1")
    return "data.parquet"


def _long_lists(path: str | Path, name: str, others: dict[str, Any]) -> None:
    """Run-length coding stores these 100 million values in a few kilobytes."""
    table = pa.table({name: pa.FixedSizeListArray.from_arrays(np.zeros(LIST_ENTRIES, np.int8), LIST_ENTRIES), **others})
    with parquet.ParquetWriter(path, table.schema, compression="zstd") as writer:
        for _ in range(10):
            writer.write_table(table)


def parquet_of_long_lists() -> str:
    _long_lists("data.parquet", "obs", {"action": [0.5]})
    return "data.parquet"


def minari(metadata: str) -> str:
    Path("set/data/0").mkdir(parents=True)
    text("set/data/metadata.json", metadata)
    return "set"


def minari_of_long_lists() -> str:
    minari(json.dumps({"data_format": "parquet", "total_episodes": 1}))
    others = {"actions": [0.5], "rewards": [0.0], "terminations": [False], "truncations": [False]}
    _long_lists("set/data/0/part-0.parquet", "observations", others)
    return "set"


def minari_with_a_space(space: dict[str, Any]) -> str:
    return minari(json.dumps({"data_format": "arrow", "total_episodes": 1, "observation_space": json.dumps(space)}))


def wide_csv(columns: int) -> str:
    header = ",".join([*(f"obs_{index}" for index in range(columns)), "action"])
    return text("log.csv", f"{header}\n" + "1," * columns + "oops\n")


def checkpoint(change: Callable[[dict[str, Any]], object] = len) -> str:
    spaces_ = spaces.Box(-1, 1, (3,)), spaces.Discrete(2)
    policy = DQNPolicy({"model": DQNPolicy.complete_model_config({"encoder_hidden_size_list": [4, 4]}, *spaces_)})
    policy.bind(*spaces_)
    save_checkpoint(Path("model.pth.tar"), policy, acting_state(policy))
    change(content := torch.load("model.pth.tar", weights_only=True))
    torch.save(content, "model.pth.tar")
    return "model.pth.tar"


def checkpoint_with_a_pickle(rewrite: Callable[[bytes], bytes]) -> str:
    """The checksums are made anew, so that they do not give the change away."""
    with zipfile.ZipFile(checkpoint(lambda content: content.update(extra=torch.zeros(12345)))) as archive:
        records = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile("model.pth.tar", "w") as archive:
        for name, data in records.items():
            archive.writestr(name, rewrite(data) if name.endswith("data.pkl") else data)
    return "model.pth.tar"


def _claim_huge_storage(pickled: bytes) -> bytes:
    return pickled.replace(b"M" + struct.pack("<H", 12345), b"\x8a\x08" + struct.pack("<Q", HUGE))


def _nest(pickled: bytes) -> bytes:
    return pickled[:-1] + b"X\x01\x00\x00\x00a" + b"]" * 100_000 + b"a" * 99_999 + b"s."


def _add_shared_lists(content: dict[str, Any]) -> None:
    content["extra"] = []
    for _ in range(15):
        content["extra"] = [content["extra"]] * 9


def _add_expanded_bytes(content: dict[str, Any]) -> None:
    data = {"__packed__": "array", "data": torch.zeros(1, dtype=torch.uint8).expand(2 * 10**9)}
    content["extra"] = {"__packed__": "bytes", "data": data}


def _claim_a_huge_network(content: dict[str, Any]) -> None:
    content["policy"]["model"]["encoder_hidden_size_list"] = [20_000, 20_000]


_BOX = {"type": "Box", "dtype": "float32", "low": 0, "high": 1}
CASES: dict[str, Callable[[], str]] = {
    "YAML alias bomb": partial(yaml_bomb, "[*]"),
    "YAML merge bomb": partial(yaml_bomb, "{<<: [*]}"),
    "YAML deep lists": partial(text, "deep.yaml", "a: " + "[" * 100_000),
    "YAML deep blocks": partial(text, "deep.yaml", "- " * 60_000),
    "YAML long number": partial(text, "long.yaml", "seed: " + "9" * 100_000),
    "JSON deep lists": partial(text, "deep.json", "[" * 100_000),
    "TOML deep lists": partial(text, "deep.toml", "a = " + "[" * 100_000),
    "TOML deep key": partial(text, "deep.toml", "a." * 60_000 + "a = 1"),
    "npz huge array": partial(npz, (HUGE,)),
    "npz huge array by column": partial(npz, (10**6, 10**6), True),
    "npz empty rows": partial(npz, (HUGE, 0)),
    "npz long header": npz_with_a_long_header,
    "HDF5 huge array": partial(unfilled_hdf5, HUGE),
    "HDF5 unfilled chunks": partial(unfilled_hdf5, 2 * 10**7, 2 << 20),
    "HDF5 unfilled array": partial(unfilled_hdf5, 2 * 10**7, 2 << 20, False),
    "HDF5 deep groups": deep_hdf5,
    "HDF5 damaged heap": hdf5_with_a_damaged_heap,
    "Parquet huge row count": parquet_claiming_rows,
    "Parquet long lists": parquet_of_long_lists,
    "Minari long lists": minari_of_long_lists,
    "Minari deep metadata": partial(minari, "[" * 100_000),
    "Minari huge Box": partial(minari_with_a_space, _BOX | {"shape": [30_000, 30_000]}),
    "Minari huge MultiBinary": partial(minari_with_a_space, {"type": "MultiBinary", "n": [30_000, 30_000]}),
    "CSV wide header": partial(wide_csv, 30_000),
    "CSV wider header": partial(wide_csv, 300_000),
    "CSV wide without a header": partial(text, "log.csv", ("1," * 20_000 + "1\n") * 100),
    "CSV deep cell": partial(text, "log.csv", "obs,action\n" + "[" * 100_000 + ",1\n"),
    "Checkpoint huge storage": partial(checkpoint_with_a_pickle, _claim_huge_storage),
    "Checkpoint deep lists": partial(checkpoint_with_a_pickle, _nest),
    "Checkpoint shared lists": partial(checkpoint, _add_shared_lists),
    "Checkpoint expanded tensor": partial(checkpoint, _add_expanded_bytes),
    "Checkpoint huge network": partial(checkpoint, _claim_a_huge_network),
}

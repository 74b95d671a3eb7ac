"""Versioned files that are written whole or not at all, and opened without running code."""

import os
import pickle
import random
import zipfile
from collections import Counter, deque
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np
import torch

from ding_like.paths import utf8_name
from ding_like.utils.batch import Batch
from ding_like.utils.errors import CheckpointError
from ding_like.utils.files import atomic_write, refuse_existing

_TAG = "__packed__"
_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
_FOLDER_BIT = 0x10  # Of a zip entry's attributes.
_SPARE_BYTES = 16 << 20  # Older files may hold an expanded tensor, which is larger than what is stored of it.


class NewerFormatError(CheckpointError):
    """The file is sound, but comes from a later release."""


def pack(value: object, where: str = "value") -> Any:
    """Return `value` in the types that torch's weights-only loader accepts. Contiguous arrays are not copied."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, torch.Tensor):
        tensor = value.detach().cpu()
        is_expanded = _is_dense(tensor) and tensor.nbytes > tensor.untyped_storage().nbytes()
        return tensor.contiguous() if is_expanded else tensor
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
        kind = "array" if isinstance(value, np.ndarray) else "scalar"
        array = np.require(value, requirements=["C", "W", "E"])
        # NumPy calls a reversed axis of length 1 contiguous, but torch refuses its stride.
        return {_TAG: kind, "data": torch.from_numpy(array.copy() if min(array.strides, default=0) < 0 else array)}
    if isinstance(value, Mapping):
        items = {_pack_key(key, where): pack(item, f"{where}.{key}") for key, item in value.items()}
        return {_TAG: "counter", "data": items} if isinstance(value, Counter) else items
    if type(value) is list or type(value) is tuple:
        return type(value)(pack(item, where) for item in value)
    if type(value) is bytes:
        return {_TAG: "bytes", "data": pack(np.frombuffer(value, np.uint8))}
    if isinstance(value, deque):
        return {_TAG: "deque", "data": pack(list(value), where), "maxlen": value.maxlen}
    if isinstance(value, set):
        return {_TAG: "set", "data": pack(list(value), where)}
    if isinstance(value, Batch):
        return {_TAG: "batch", "data": pack(value.arrays, where)}
    if isinstance(value, np.random.Generator) and type(value.bit_generator).__name__ in _BIT_GENERATORS:
        return {_TAG: "numpy_generator", "data": pack(value.bit_generator.state)}
    if isinstance(value, np.random.RandomState):
        return {_TAG: "numpy_random_state", "data": pack(value.get_state())}
    if isinstance(value, random.Random):
        return {_TAG: "python_generator", "data": value.getstate()}
    if isinstance(value, torch.Generator):
        return {_TAG: "torch_generator", "data": value.get_state()}
    raise CheckpointError(
        f"Cannot save {where}, a {type(value).__name__}. Use numbers, text, arrays, tensors, random generators and "
        "containers of those, or give the object state_dict() and load_state_dict()."
    )


def is_plain_key(key: object) -> bool:
    """Whether a dict with this key comes back from a file unchanged."""
    if type(key) is tuple:
        return all(map(is_plain_key, key))
    return key is None or (type(key) in (bool, int, float, str, bytes) and not (type(key) is str and key == _TAG))


def _pack_key(key: object, where: str) -> Any:
    if isinstance(key, tuple):
        return tuple(_pack_key(part, where) for part in key)
    plain = key.item() if isinstance(key, np.generic) else key
    if plain is None or type(plain) in (bool, int, float, str, bytes):
        return plain
    raise CheckpointError(f"Cannot save {where}: it has a {type(key).__name__} as a key. Use text, numbers or tuples.")


def unpack(value: object) -> Any:
    """Undo `pack`."""
    if type(value) is list or type(value) is tuple:
        return type(value)(unpack(item) for item in value)
    if not isinstance(value, dict):
        return value
    if _TAG not in value:
        return {key: unpack(item) for key, item in value.items()}
    data = unpack(value["data"])
    match value[_TAG]:
        case "array":
            return data.numpy()
        case "scalar":
            return data.numpy()[()]
        case "bytes":
            return data.tobytes()
        case "counter":
            return Counter(data)
        case "deque":
            return deque(data, value["maxlen"])
        case "set":
            return set(data)
        case "batch":
            return Batch.wrap(data)
        case "numpy_generator" if data["bit_generator"] in _BIT_GENERATORS:
            bits = getattr(np.random, data["bit_generator"])()
            bits.state = data
            return np.random.Generator(bits)
        case "numpy_random_state":
            legacy = np.random.RandomState()
            legacy.set_state(data)
            return legacy
        case "python_generator":
            generator = random.Random()
            generator.setstate(data)
            return generator
        case "torch_generator":
            return torch.Generator().set_state(data.clone())
    raise CheckpointError(f"The file holds a value of the unknown kind {value[_TAG]!r}.")


def save_file(path: str | Path, kind: str, version: int, content: Mapping[str, Any]) -> None:
    """Save `content` with the entries `format` and `version` beside its own."""
    packed = {"format": f"ding_like.{kind}", "version": version, **pack(content, kind)}
    with atomic_write(path) as file:
        torch.save(packed, file)


def load_file(path: str | Path, kind: str, version: int, mmap: bool = False) -> dict[str, Any]:
    """Open a file of `save_file` after verifying its checksums. `version` is the newest that the caller reads."""
    if not Path(path).is_file():
        raise CheckpointError(f"There is no {kind} file at {path}.")
    try:
        _verify_checksums(path)
        # Pickle writes the key b"" as a call of `bytes`.
        with torch.serialization.safe_globals([bytes]), utf8_name(path) as name:
            content = torch.load(name, map_location="cpu", weights_only=True, mmap=mmap)
        if not isinstance(content, dict) or content.get("format") != f"ding_like.{kind}":
            raise CheckpointError(f"{path} is not a ding_like {kind}.")
        if content["version"] > version:
            raise NewerFormatError(
                f"{path} has {kind} format {content['version']}; this release reads up to {version}. Upgrade ding_like."
            )
        _verify_sizes(content, Path(path).stat().st_size)
        return unpack(content)
    except CheckpointError:
        raise
    except pickle.UnpicklingError as error:
        raise CheckpointError(
            f"{path} was not opened: it holds Python objects, and opening those could run code."
        ) from error
    except Exception as error:
        raise CheckpointError(f"{path} is damaged, or is not a ding_like {kind} ({str(error)[:300]}).") from error


def refuse_other_file(path: Path, kind: str, version: int, force: bool, **entries: str) -> None:
    """Refuse to replace the file at `path`, unless it is of that `kind` and has these `entries`."""
    if not force and os.path.lexists(path):
        with suppress(CheckpointError):
            content = load_file(path, kind, version)
            force = all(content.get(key) == value for key, value in entries.items())
    refuse_existing(path, force)


def _verify_checksums(path: str | Path) -> None:
    """torch writes a CRC-32 for each record of its zip files, but never checks it."""
    with zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
        if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries):
            raise ValueError("it is compressed")
        # No checksum covers the index, and torch leaves a record that is marked as a folder unread.
        if any(entry.external_attr & _FOLDER_BIT or entry.file_size != entry.compress_size for entry in entries):
            raise ValueError("its index contradicts its records")
        if sum(entry.file_size for entry in entries) > Path(path).stat().st_size:
            raise ValueError("its index claims more than the file holds")
        if damaged := archive.testzip():
            raise ValueError(f"wrong checksum in {damaged}")


def _verify_sizes(content: object, file_bytes: int) -> None:
    """A few bytes can describe a huge tensor, or a list that holds another many times over."""
    waiting, room = [content], file_bytes
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict | list | tuple):
            if (room := room - len(value)) < 0:
                raise ValueError("it claims more values than the file holds")
            waiting.extend(value.values() if isinstance(value, dict) else value)
        elif _is_dense(value) and value.nbytes > file_bytes + _SPARE_BYTES:
            raise ValueError(f"a tensor claims the shape {tuple(value.shape)}, which the file cannot hold")


def _is_dense(value: object) -> TypeGuard[torch.Tensor]:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided

"""Arrays, tensors and long lists among a config's arguments, which are stored in files beside it.

The config holds a reference such as `<array float64[24] in config_data/0123456789abcdef.npy>`. A file is named by the
digest of its content, so equal data have equal references, and a file that is there need not be written again.
"""

import copy
import hashlib
import json
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from ding_like.config.tree import Key
from ding_like.utils.errors import ConfigError
from ding_like.utils.files import atomic_write

if TYPE_CHECKING:
    import torch

FOLDER = "config_data"
FORMAT_VERSION = 1
"""Of the JSON files. NumPy's have their own."""
Files = dict[str, np.ndarray | bytes]
"""What to store, by its path from the config's folder."""

_REFERENCE = re.compile(rf"<(?P<kind>array|tensor|values) [^<>]*?in (?P<file>{FOLDER}/[0-9a-f]{{16}}\.(?:npy|json))>")
_ARGUMENTS = ("kwargs", "evaluator_kwargs", "args")
_LONG = 500  # Characters.


def file_of(value: object) -> str | None:
    """Return the file that `value` refers to, if it is a reference."""
    found = _REFERENCE.fullmatch(value) if isinstance(value, str) else None
    return found["file"] if found else None


def _is_tensor(value: object) -> "TypeGuard[torch.Tensor]":
    return "torch" in sys.modules and type(value) is sys.modules["torch"].Tensor  # Reading a config imports no torch.


def array_reference(value: object, files: Files) -> str | None:
    """Add an array or a tensor to `files`, and return its reference. None for what would not come back the same."""
    kind = "array"
    if _is_tensor(value):
        try:
            kind, value = "tensor", value.numpy()
        except (TypeError, RuntimeError):  # It is on a GPU, has a gradient, or has a type that NumPy lacks.
            return None
    if not isinstance(value, np.ndarray) or type(value) not in (np.ndarray, np.memmap) or value.dtype.hasobject:
        return None
    if value.dtype.names:  # A copy does not keep the bytes between fields, which would change the digest.
        from numpy.lib.recfunctions import repack_fields

        value = repack_fields(value, recurse=True)
    files[name := _name_of(value)] = value
    return f"<{kind} {value.dtype.name}{list(value.shape)} in {name}>"


def _name_of(content: np.ndarray | bytes) -> str:
    if isinstance(content, bytes):
        return f"{FOLDER}/{hashlib.sha256(content).hexdigest()[:16]}.json"
    digest = hashlib.sha256(f"{content.dtype.descr}{content.shape}".encode())
    digest.update(content.ravel().view(np.uint8).data)
    return f"{FOLDER}/{digest.hexdigest()[:16]}.npy"


def without_long_arguments(plain: Any, files: Files, where: Key = ()) -> Any:
    """Move each long argument of an env, a wrapper or a middleware to `files`."""
    is_envs_own = len(where) == 2 and where[0] == "env" and where[1] not in (*_ARGUMENTS, "env_wrapper")
    if is_envs_own or (len(where) > 2 and where[-2] in _ARGUMENTS):
        content = json.dumps({"version": FORMAT_VERSION, "value": _to_json(plain)}).encode()
        if len(content) <= _LONG:
            return plain
        files[name := _name_of(content)] = content
        return f"<values in {name}>"
    if isinstance(plain, dict):
        return {name: without_long_arguments(item, files, (*where, name)) for name, item in plain.items()}
    if isinstance(plain, list | tuple):
        return type(plain)(without_long_arguments(item, files, (*where, index)) for index, item in enumerate(plain))
    return plain


def _to_json(value: object) -> object:
    """JSON has no tuples, and only text for keys."""
    if isinstance(value, dict):
        return {"dict": [[name, _to_json(item)] for name, item in value.items()]}
    if isinstance(value, list | tuple):
        items = list(map(_to_json, value))
        return {"tuple": items} if isinstance(value, tuple) else items
    return value


def _from_json(tagged: dict[str, Any]) -> object:
    return dict(tagged["dict"]) if "dict" in tagged else tuple(tagged["tuple"]) if "tuple" in tagged else tagged


def write_files(files: Files, folder: Path) -> None:
    for name, content in files.items():
        if not (folder / name).exists():
            with atomic_write(folder / name) as file:
                if isinstance(content, bytes):
                    file.write(content)
                else:
                    np.save(file, content, allow_pickle=False)


def with_long_arguments(tree: Any, folder: Path) -> Any:
    """Undo `without_long_arguments`, for a config in `folder`. A reference stays if its file is not there."""
    return _mapped(tree, partial(_resolved, ("values",), folder))


def with_arrays(tree: Any, folder: Path) -> Any:
    """Return a copy with the arrays and tensors that it refers to. A reference stays if its file is not there."""
    return _mapped(tree, partial(_resolved, ("array", "tensor"), folder))


def with_own_arrays(tree: Any) -> Any:
    """Return a copy whose arrays and tensors may be changed in place. Other objects are shared."""
    return _mapped(tree, lambda leaf: copy.deepcopy(leaf) if type(leaf) is np.ndarray or _is_tensor(leaf) else leaf)


def _mapped(tree: Any, change: Callable[[Any], object]) -> Any:
    if type(tree) is dict:
        return {name: _mapped(item, change) for name, item in tree.items()}
    return type(tree)(_mapped(item, change) for item in tree) if type(tree) in (list, tuple) else change(tree)


def _resolved(kinds: tuple[str, ...], folder: Path, value: object) -> object:
    found = _REFERENCE.fullmatch(value) if isinstance(value, str) else None
    if found and found["kind"] in kinds and (folder / found["file"]).is_file():
        return _read(found["kind"], found["file"], folder)
    return value


def _read(kind: str, name: str, folder: Path) -> object:
    path = folder / name
    try:
        # Mapped first, so that a false header cannot ask for more memory than the file has bytes.
        content = path.read_bytes() if kind == "values" else np.array(np.lib.format.open_memmap(path, "r"))
        if _name_of(content) != name:
            raise ValueError("its content has changed")
        if isinstance(content, bytes):
            stored = json.loads(content, object_hook=_from_json)
            if stored["version"] > FORMAT_VERSION:
                raise ConfigError(f"{path} comes from a later release. Upgrade ding_like.")
            return stored["value"]
    except ConfigError:
        raise
    except (OSError, ValueError, TypeError, KeyError, EOFError, RecursionError) as error:
        raise ConfigError(
            f"Cannot read {path}: {error}. Restore the file, or delete it and override the key that refers to it."
        ) from error
    if kind == "tensor":
        from torch import from_numpy

        return from_numpy(content)
    return content

"""Writing a config as plain data, and as YAML that reads back the same."""

import enum
import io
import json
import logging
import re
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

from ding_like.config.files.activations import activation_text
from ding_like.config.files.data import Files, array_reference, file_of, without_long_arguments, write_files
from ding_like.config.files.yaml_text import TUPLE_TAG, WORDS
from ding_like.config.limits import MAX_BYTES, MAX_VALUES, TOO_LARGE, TOO_MANY
from ding_like.config.problems import Problems
from ding_like.config.tree import Key, are_scalars, copy_tree, dotted, leaves, lookup
from ding_like.utils.encoder_name import ENCODER_KEY, EncoderName, stands_for_an_object
from ding_like.utils.errors import ConfigError
from ding_like.utils.files import atomic_write

_LIVE = "<live object: "
LAST_SAVED: deque[bytes] = deque(maxlen=4)
"""What this process has written of late. Such a file need not be parsed to see that nobody has edited it."""
_SCALARS = (type(None), bool, int, float, str)
_HEADING_BYTES = 256


def to_plain(cfg: object) -> Any:
    """Return dicts, lists, tuples and scalars. A stock activation becomes text, and any other live object a marker.

    In the sections `env` and `middleware`, an array becomes a reference to the file in which `save_config` puts it.
    """
    return _plain_config(cfg, {})


def plain_env(section: object) -> Any:
    """`to_plain` of an `env` section by itself."""
    return to_plain({"env": section})["env"]


def _plain_config(cfg: object, files: Files) -> Any:
    if isinstance(tree := copy_tree(cfg), dict):
        tree |= {name: _plain(tree[name], files) for name in ("env", "middleware") if name in tree}
    return _plain(tree, None)


def _plain(value: object, files: Files | None) -> Any:
    if type(value) in _SCALARS:
        return value
    if isinstance(value, dict) and all(type(name) in _SCALARS for name in value):
        return {name: _plain(item, files) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return value if are_scalars(value) else type(value)(_plain(item, files) for item in value)
    if isinstance(value, EncoderName):
        return str(value)
    if isinstance(value, enum.Enum) and isinstance(value, int | str):
        return value.value
    if files is not None and (reference := array_reference(value, files)):
        return reference
    named = value if isinstance(value, type | FunctionType | BuiltinFunctionType | MethodType) else type(value)
    return activation_text(value) or f"{_LIVE}{named.__qualname__}>"


def markers(tree: dict[str, Any]) -> dict[str, str]:
    """Return by key the names of the live objects that `to_plain` could not write."""
    texts = ((key, value) for key, value in leaves(tree) if isinstance(value, str))
    return {dotted(key): text[len(_LIVE) : -1] for key, text in texts if text.startswith(_LIVE)}


def was_live(key: Key, saved: object) -> bool:
    """Whether a saved setting stands for a script's object. There is no telling what equals that."""
    return bool(markers({"saved": saved})) or (key == ENCODER_KEY and stands_for_an_object(saved))


def refuse_markers(tree: dict[str, Any]) -> None:
    """Refuse a tree that still holds what `to_plain` wrote in place of a live object or an array."""
    problems = Problems()
    for place, value in leaves(tree):
        if file := file_of(value):
            problems.add(
                f"{dotted(place)} is stored in {file}, which is not there. Keep that folder beside the config, or "
                "override the key."
            )
    for key, name in markers(tree).items():
        problems.add(
            f"This run had a live object at {key} ({name}), which could not be saved. Override that key. Or, to "
            "continue the run, start its script or .py config again with runtime.resume=true."
        )
    problems.raise_any()


class _Representer(SafeRepresenter):
    def represent_text(self, text: str) -> Any:
        # ruamel would leave `no` and `None` bare, and our reader takes those for values.
        is_word = re.fullmatch(r"[A-Za-z_][\w./-]*", text, re.ASCII) and text not in WORDS
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if is_word else '"')

    def represent_items(self, items: list[Any] | tuple[Any, ...]) -> Any:
        tag = TUPLE_TAG if isinstance(items, tuple) else "tag:yaml.org,2002:seq"
        return self.represent_sequence(tag, items, flow_style=are_scalars(items))


_Representer.add_representer(str, _Representer.represent_text)
_Representer.add_representer(list, _Representer.represent_items)
_Representer.add_representer(tuple, _Representer.represent_items)


def _dump(plain: object, on_one_line: bool) -> bytes:
    yaml, text = YAML(typ="safe", pure=True), io.BytesIO()
    yaml.Representer, yaml.default_flow_style, yaml.width = _Representer, on_one_line, 2**30
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(plain, text)
    return text.getvalue()


def inline(value: object) -> str:
    """Return a value as YAML on one line, spelt as `save_config` spells it."""
    return _dump({"_": to_plain(value)}, on_one_line=True).decode().strip().removeprefix("{_: ").removesuffix("}")


def override_text(value: object, allow_nan: bool = True) -> str:
    """Return plain data as an override's value: JSON, unless that would turn a tuple into a list."""
    as_json, as_yaml = json.dumps(value, ensure_ascii=False, allow_nan=allow_nan), inline(value)
    return as_yaml if TUPLE_TAG in as_yaml else as_json


def config_text(cfg: Mapping[str, Any]) -> bytes:
    return _text_of(cfg, {})[0]


def _text_of(cfg: Mapping[str, Any], files: Files) -> tuple[bytes, str | None]:
    """Also return why the text cannot be loaded, if so. What goes beside it is added to `files`."""
    plain = _plain_config(cfg, files)
    if _count(plain) <= MAX_VALUES and len(text := _dump(plain, on_one_line=False)) <= MAX_BYTES - _HEADING_BYTES:
        return text, None
    text = _dump(plain := without_long_arguments(plain, files), on_one_line=False)
    return text, TOO_LARGE if len(text) > MAX_BYTES else TOO_MANY if _count(plain) > MAX_VALUES else None


def save_config(cfg: Mapping[str, Any], path: str | Path, heading: str = "") -> None:
    """Write a config as YAML that loads back equal. The file is replaced atomically.

    - **Arrays and tensors** in the arguments of an env, a wrapper or a middleware go into the folder `config_data`
      beside the file, as `.npy` files. Long lists go there as JSON if the file would be too large with them. A run
      saves its config in the same way, so `eval` and `resume` need only the run's folder.
    - **torch's activations** under `policy.model` are saved as text: `nn.Tanh()` as `tanh`, and `nn.LeakyReLU(0.2)` as
      `nn.LeakyReLU(negative_slope=0.2)`. Files and overrides may use that form too. It is parsed, never executed.
    - **Other objects**, such as a DataFrame, are saved as a marker that `resume` and `eval` cannot rebuild. `train`
      warns about them at the start. Pass arrays or a file's path instead, or continue such a run with
      `ding-like train FILE.py runtime.resume=true`.

    Args:
        heading: Comment lines for the top of the file.
    """
    if Path(path).suffix.lower() not in (".yaml", ".yml"):
        raise ConfigError(f"Configs are saved as YAML, so end the name {path} with .yaml.")
    files: Files = {}
    body, reason = _text_of(cfg, files)
    LAST_SAVED.append(body)
    write_files(files, Path(path).parent)
    if reason:
        logging.getLogger("ding_like").warning("%s is saved, but cannot be loaded: it %s.", path, reason)
    if isinstance(encoder := lookup(cfg, ENCODER_KEY), EncoderName):
        encoder.save_in(Path(path).parent)
    with atomic_write(path) as file:
        file.write(heading.encode() + body)


def _count(value: object) -> int:
    if isinstance(value, dict):
        return 1 + len(value) + sum(map(_count, value.values()))
    return 1 + sum(map(_count, value)) if isinstance(value, list | tuple) else 1

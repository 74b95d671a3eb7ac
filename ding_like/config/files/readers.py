"""Reading config files: YAML, JSON, TOML, and DI-engine's Python form."""

import copy
import datetime
import functools
import json
import re
import sys
import tomllib
import traceback
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from ding_like.config.di_engine.create_config import import_hint
from ding_like.config.files.data import with_long_arguments
from ding_like.config.files.neighbours import importing_from
from ding_like.config.files.yaml_text import parse_yaml
from ding_like.config.keys import SchemaKeys
from ding_like.config.limits import MAX_BYTES, MAX_DEPTH, MAX_VALUES, TOO_DEEP, TOO_LARGE, TOO_MANY
from ding_like.config.problems import show
from ding_like.config.tree import ConfigTree, Key, dotted, lookup, put
from ding_like.utils.encoder_name import ENCODER_KEY, EncoderName, is_encoder_file
from ding_like.utils.errors import ConfigError, did_you_mean
from ding_like.utils.registry import CONFIG_MODULE

SUFFIXES = (".yaml", ".yml", ".json", ".toml", ".py")
# tomllib takes time and memory in the square of a dotted key's length, so such a key must not reach it.
_DEEP_TOML_KEY = re.compile(
    rf"""(?:^|[{{,])[ \t]*+\[{{0,2}}(?:[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.){{{MAX_DEPTH}}}""",
    re.MULTILINE,
)
# What copying from a web page or a chat leaves behind. The parsers' own messages would not name it.
_PASTED = {
    re.compile(r"^```", re.MULTILINE): "remove the ``` lines around the config",
    re.compile(r"""^[ \t-]*+(?:(?:"\w++"|[\w.]++) *+[:=]? *+)?[\xa0\u202f\u3000]""", re.MULTILINE): (
        "this holds a no-break or wide space, which does not count as a space. Type the line's spaces again"
    ),
}


class NoKeysError(ConfigError):
    """A file is empty, or holds something other than a mapping."""


def read_file(path: Path) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
    """Return a file's main config and its create config, which only the Python form has."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise ConfigError(f"Cannot tell the format of {path}. End its name with one of {', '.join(SUFFIXES)}.")
    if suffix == ".py":
        return read_config(path)
    text = _read_text(path)
    for pattern, problem in _PASTED.items():
        if found := pattern.search(text):
            line = text.count("\n", 0, found.start()) + 1
            raise ConfigError(f"{path}, line {line}: {problem}.")
    if not text.strip():
        data = None
    elif suffix in (".json", ".toml"):
        data = _parse_json_or_toml(text, path)
    else:
        data = copy.deepcopy(_parse_yaml_file(text, str(path)))
    if data is None or data == {}:
        raise NoKeysError(f"{path} is empty. A config needs at least policy.type and env.env_id.")
    if not isinstance(data, dict):
        raise NoKeysError(f"{path} should hold keys and their values, such as env and policy, but holds {show(data)}.")
    data = with_long_arguments(data, path.parent)
    if is_encoder_file(encoder := lookup(data, ENCODER_KEY)):
        put(data, ENCODER_KEY, EncoderName(Path(encoder).name, stored=path.absolute().parent / encoder))
    return data, {}


@functools.lru_cache(maxsize=16)
def _parse_yaml_file(text: str, origin: str) -> object:
    """One command reads the same file several times, and ruamel takes tens of milliseconds for each."""
    return parse_yaml(text, origin, SchemaKeys().text)


def read_config(path: str | Path) -> tuple[ConfigTree, ConfigTree]:
    """Run a Python config file, and return its `(main_config, create_config)`.

    The file must define `main_config`, and may define `create_config`. Code under `if __name__ == "__main__":` is
    skipped. The file may import the modules beside it. Within one process, configs in two folders cannot each import
    their own module of the same name, such as `common.py`.
    """
    path = Path(path)
    if path.suffix.lower() != ".py":
        raise ConfigError(f"read_config reads .py files. For {path}, call load_config.")
    names = _run(_read_text(path), path)
    if "main_config" not in names:
        found = [name for name, value in names.items() if isinstance(value, Mapping) and not name.startswith("_")]
        example = found[0] if found else "dict(env=..., policy=...)"
        raise ConfigError(f"{path} defines no main_config. Add the line: main_config = {example}")
    main, create = names["main_config"], names.get("create_config", {})
    for name, value in (("main_config", main), ("create_config", create)):
        if not isinstance(value, Mapping):
            raise ConfigError(f"{path}: {name} should be a dict, but is {show(value)}.")
    return ConfigTree(main), ConfigTree(create)


def _run(source: str, path: Path) -> dict[str, Any]:
    module = ModuleType(CONFIG_MODULE)
    module.__file__ = filename = str(path.absolute())
    # As when the file is run as a script: it may import its neighbours, and dataclasses look up their module.
    with importing_from(path.absolute().parent) as taken:
        sys.modules[module.__name__] = module
        try:
            exec(compile(source, filename, "exec", dont_inherit=True), vars(module))
        except (Exception, SystemExit) as error:
            raise ConfigError(_describe(error, path, taken)) from error
        finally:
            sys.modules.pop(module.__name__, None)
    return vars(module)


def _describe(error: BaseException, path: Path, taken: Mapping[str, Path]) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    lines, problem = [frame.lineno for frame in frames if frame.filename == str(path.absolute())], str(error)
    if isinstance(error, SyntaxError) and not lines:
        lines, problem = [error.lineno or 1], error.msg
    place = f"{path}, line {lines[-1]}" if lines else str(path)
    if isinstance(error, ModuleNotFoundError) and (name := (error.name or "").partition(".")[0]) in taken:
        return (
            f"{place}: this imports its neighbour '{name}', but an earlier config has imported {taken[name]} under "
            "that name. Rename one of the two, or load each config in a process of its own."
        )
    return f"{place}: {type(error).__name__}: {problem}{import_hint(error)}"


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        neighbours = (str(file) for file in path.parent.glob("*") if file.suffix in SUFFIXES)
        raise ConfigError(f"There is no config file {path}.{did_you_mean(path, neighbours)}") from None
    except (OSError, ValueError) as error:
        raise ConfigError(f"Cannot read the config file {path}: {error}.") from None
    if len(raw) > MAX_BYTES:
        raise ConfigError(f"{path} {TOO_LARGE}.")
    try:
        # Despite its home, this tells UTF-8, 16 and 32 apart for any text that starts with a mark or with ASCII.
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


class _Pairs(list[tuple[str, Any]]):
    """A JSON object as it was written, with any repeated keys."""


def _parse_json_or_toml(text: str, path: Path) -> Any:
    try:
        if path.suffix.lower() == ".json":
            data = json.loads(text, object_pairs_hook=_Pairs)
        elif _DEEP_TOML_KEY.search(text):
            raise RecursionError
        else:
            data = tomllib.loads(text)
    except RecursionError:
        raise ConfigError(f"{path} {TOO_DEEP}.") from None
    except json.JSONDecodeError as error:
        rules = "JSON needs double quotes, and allows no comments and no comma before a closing bracket"
        raise ConfigError(f"{path}, line {error.lineno}: {error.msg}. {rules}.") from None
    except ValueError as error:
        raise ConfigError(f"{path} is not valid {path.suffix[1:].upper()}: {error}.") from None
    return _within_limits(data, path)


def _within_limits(data: object, path: Path) -> Any:
    count = 0

    def visit(value: object, where: Key) -> Any:
        nonlocal count
        count += 2 if where and isinstance(where[-1], str) else 1
        if count > MAX_VALUES or len(where) > MAX_DEPTH:
            raise ConfigError(f"{path} {TOO_MANY if count > MAX_VALUES else TOO_DEEP}.")
        if isinstance(value, dict | _Pairs):
            mapping = {}
            for name, item in value.items() if isinstance(value, dict) else value:
                if name in mapping:
                    raise ConfigError(f"{path}: '{dotted((*where, name))}' is given twice. Keep one.")
                mapping[name] = visit(item, (*where, name))
            return mapping
        if isinstance(value, list):
            return [visit(item, (*where, index)) for index, item in enumerate(value)]
        return value.isoformat() if isinstance(value, datetime.date | datetime.time) else value

    return visit(data, ())

"""What a config may be given as: a file, a name, a mapping, or DI-engine's pair."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ding_like.config.choices import Choices, inherited_choices
from ding_like.config.files.data import with_arrays
from ding_like.config.files.readers import SUFFIXES, read_file
from ding_like.config.files.shipped import default_configs, shipped_configs
from ding_like.config.problems import show
from ding_like.config.schema import FORMAT_VERSION
from ding_like.config.tree import copy_tree
from ding_like.utils.errors import ConfigError, did_you_mean
from ding_like.utils.registry import LANGUAGE_ALGORITHMS, POLICY_REGISTRY

Source = str | os.PathLike[str] | Mapping[str, Any] | Sequence[Mapping[str, Any] | None]


class Given(NamedTuple):
    """A source's settings, as copies that may be changed."""

    main: dict[str, Any]
    create: dict[str, Any]
    name: str | None
    """What a run is called if the settings do not say."""
    choices: Choices | None = None
    """The user's part in them, unless they are all the user's."""


def open_source(source: Source, create_config: Mapping[str, Any] | None = None) -> Given:
    """Read `source`. A `create_config` replaces the one that comes with it."""
    name, choices = None, inherited_choices(source)
    main: Any
    create: Any
    if isinstance(source, str | os.PathLike):
        main, create, name = _open_named(os.fspath(source))
        if name == os.fspath(source):  # Not a file, but a built-in config or an algorithm.
            choices = Choices({})
    elif isinstance(source, list | tuple) and len(source) == 2:
        main, create = source
    else:
        main, create = source, None
    create = create if create_config is None else create_config
    if not isinstance(main, Mapping) or not isinstance(create, Mapping | None):
        raise ConfigError(
            "A config is a path, a built-in config's name, an algorithm's name, a dict, or the pair of dicts "
            f"(main_config, create_config), not {show(create if isinstance(main, Mapping) else main)}."
        )
    return Given(copy_tree(main, copy_objects=True), copy_tree(create or {}), name, choices)


def _open_named(name: str) -> tuple[Mapping[str, Any], Mapping[str, Any], str]:
    path, shipped = Path(name), shipped_configs()
    if name in shipped:
        return *read_file(shipped[name]), name
    if name in POLICY_REGISTRY or name in LANGUAGE_ALGORITHMS:
        return {"version": FORMAT_VERSION, "policy": {"type": name}}, {}, name
    # os.path answers false for a name that is too long, where pathlib raises.
    if os.path.isdir(name):  # noqa: PTH112
        example = f", such as {path / 'config.yaml'}" if (path / "config.yaml").exists() else ""
        raise ConfigError(f"'{name}' is a folder. Give a config file{example}.")
    if os.path.exists(name):  # noqa: PTH110
        main, create = read_file(path)
        return with_arrays(main, path.parent), create, path.stem
    if path.stem in shipped or path.stem in default_configs():
        raise ConfigError(f"There is no config file {name}. For the built-in config, give just '{path.stem}'.")
    if path.suffix.lower() in SUFFIXES:
        return *read_file(path), path.stem
    nearby = [str(file) for suffix in SUFFIXES if os.path.exists(file := f"{name}{suffix}")]  # noqa: PTH110
    hint = (
        f" Did you mean '{nearby[0]}'?"
        if nearby
        else did_you_mean(name, {*shipped, *POLICY_REGISTRY, *LANGUAGE_ALGORITHMS})
    )
    raise ConfigError(f"{show(name)} is not a config file, a built-in config or an algorithm.{hint}")

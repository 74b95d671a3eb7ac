"""A config's `version`, which decides whose defaults it gets."""

import os
from collections.abc import Mapping

from ding_like.config.choices import choices_of, is_chosen, keys_in
from ding_like.config.classes import find_policy
from ding_like.config.defaults import algorithm_defaults
from ding_like.config.files.saving import inline
from ding_like.config.files.sources import Given
from ding_like.config.run_folder.finding import run_config
from ding_like.config.run_folder.folder import default_folder, holds_run
from ding_like.config.schema import FORMAT_VERSION, BaseRunConfig
from ding_like.config.tree import ConfigTree, copy_tree, dotted, lookup
from ding_like.paths import anchored
from ding_like.utils.errors import CheckpointError, ConfigError


def check_version(version: object) -> None:
    if isinstance(version, int | float) and version > FORMAT_VERSION:
        raise ConfigError(
            f"The config has format version {version}; this release reads up to {FORMAT_VERSION}. Upgrade ding_like."
        )


def version_of(given: Given, preview: Mapping[str, object], is_di_engines: bool) -> object:
    """Return the version that a config states, or else the one that it means. The schema has yet to check it."""
    if "version" in preview:
        return preview["version"]
    if is_di_engines:
        return 1
    if lookup(preview, ("runtime", "resume"), False):
        return _version_of_run(given, preview)
    return FORMAT_VERSION


def _version_of_run(given: Given, preview: Mapping[str, object]) -> object:
    """The config that began a run continues it with the defaults that it had then."""
    unnamed = BaseRunConfig.model_fields["exp_name"].default
    folder = preview.get("exp_name", default_folder(given.name, preview.get("seed", 0)) if given.name else unnamed)
    if not isinstance(folder, str) or not holds_run(folder := os.path.expanduser(folder)):  # noqa: PTH111
        return FORMAT_VERSION
    try:
        return run_config(anchored(folder)).get("version", FORMAT_VERSION)
    except ConfigError:  # A script resumes also if its saved config is too large to load.
        return FORMAT_VERSION


def refuse_other_defaults(cfg: ConfigTree, ran: Mapping[str, object], saved: Mapping[str, object]) -> None:
    """Refuse to resume a run of version 1 with later defaults, as a script would that sets `resume` after loading.

    Args:
        ran: The config as it runs.
    """
    if saved.get("version") != 1 or cfg.version == 1 or not choices_of(cfg).written:
        return
    policy_class = find_policy(cfg)
    first = {"policy": copy_tree(policy_class.Config.model_construct())}
    for key in keys_in(algorithm_defaults(policy_class, for_stock_model=False)):
        if not is_chosen(cfg, key) and lookup(first, key, ()) == lookup(saved, key) != lookup(ran, key):
            raise CheckpointError(
                f"The run began with the defaults of version 1, such as {dotted(key)}={inline(lookup(saved, key))}. "
                "To continue it, add `version: 1` to the config."
            )

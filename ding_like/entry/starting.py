"""Loading a command's config, so that a mistake in it is refused before the seconds that importing torch takes."""

import importlib
from collections.abc import Sequence

from ding_like.config.assemble import refuse_settings
from ding_like.config.compile import complete_config
from ding_like.config.files.sources import Source, open_source
from ding_like.config.run_folder.folder import keeping_paths
from ding_like.config.tree import CompleteConfig
from ding_like.entry.options import importing


@keeping_paths
def load_checked(source: Source, overrides: Sequence[str]) -> CompleteConfig:
    """Return what `load_config` does. A .py config still runs only once."""
    with importing():
        refuse_settings(given := open_source(source), overrides)
        importlib.import_module("ding_like.recipes.training")
    return complete_config(given, overrides)


def check_early(source: Source, overrides: Sequence[str]) -> None:
    """For the commands that load their config later, or in other processes."""
    refuse_settings(open_source(source), overrides)

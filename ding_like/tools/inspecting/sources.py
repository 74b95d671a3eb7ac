"""A run as the source of a config."""

import os
from pathlib import Path

from ding_like.config.files.shipped import default_configs, shipped_configs
from ding_like.tools.experiments.folders import require_one_run


def config_source(name: str) -> str:
    """Return the saved config of the run `name`, or else `name`. A shipped name wins, as it does for `train`."""
    if name in default_configs() | shipped_configs():
        return name
    require_one_run(Path(name))
    saved = Path(name, "config.yaml")
    is_run = os.path.isfile(saved)  # noqa: PTH113 (pathlib raises for a name that is too long)
    return str(saved) if is_run else name

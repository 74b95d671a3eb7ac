"""One config tree: reading it, validating it and saving it."""

from ding_like.config.compile import compile_config, load_config
from ding_like.config.readers import read_config
from ding_like.config.saving import save_config

__all__ = ["compile_config", "load_config", "read_config", "save_config"]

"""One config tree: reading it, validating it and saving it."""

from typing import TYPE_CHECKING

from ding_like.lazy import lazy_exports

if TYPE_CHECKING:
    from ding_like.config.compile import compile_config, load_config
    from ding_like.config.files.readers import read_config
    from ding_like.config.files.saving import save_config
    from ding_like.config.tree import CompleteConfig, ConfigTree
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = ["CompleteConfig", "ConfigTree", "compile_config", "load_config", "read_config", "save_config"]

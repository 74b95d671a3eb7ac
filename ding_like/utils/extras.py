"""Optional dependencies, which load at first use and name themselves when missing."""

import importlib
from types import ModuleType

from ding_like.utils.errors import ConfigError


def missing_extra(extra: str, user: str) -> ConfigError:
    return ConfigError(f'{user} needs an extra. Run: pip install "ding_like[{extra}]"')


def import_extra(module: str, extra: str, user: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(extra, user) from error

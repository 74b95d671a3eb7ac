"""Packages that import each of their names at its first use, so that a run loads only what it needs."""

import ast
import functools
import gc
import importlib
import sys
from collections.abc import Callable
from typing import Any


def lazy_exports(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return `__getattr__` and `__dir__` for a package whose imports stand under `if TYPE_CHECKING:`.

    Those lines are the only list of where each name lives, so type checkers and programs cannot disagree. No name may
    also be that of a submodule, since importing the submodule would replace it.
    """
    module: Any = sys.modules[package]

    @functools.cache
    def homes() -> dict[str, str]:
        blocks = [node for node in ast.parse(module.__loader__.get_source(package)).body if isinstance(node, ast.If)]
        imports = [node for block in blocks for node in block.body if isinstance(node, ast.ImportFrom)]
        return {alias.name: str(node.module) for node in imports for alias in node.names}

    def find(name: str) -> Any:
        if name not in module.__all__:
            raise AttributeError(f"module '{package}' has no attribute '{name}'")
        collects = gc.isenabled()
        gc.disable()  # Importing torch makes many lasting objects, and the collector would pass over them repeatedly.
        try:
            value = getattr(importlib.import_module(homes()[name]), name)
        finally:
            if collects:
                gc.enable()
        setattr(module, name, value)
        return value

    return find, lambda: sorted({*vars(module), *module.__all__})


def if_imported(module: str, name: str) -> type:
    """Return a class for `isinstance`, without importing it: until something else has, it can have no instances."""
    kind: type = getattr(sys.modules.get(module), name, None) or type(name, (), {})
    return kind

"""The modules that a Python config imports from its own folder."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

_imported: dict[str, tuple[ModuleType, Path, Path]] = {}
"""By name, each neighbour of an earlier config, with that config's folder and its own file in there."""


@contextmanager
def importing_from(folder: Path) -> Iterator[dict[str, Path]]:
    """Put `folder` on the path. Yield the names that it shares with earlier configs' neighbours, and their files.

    Importing one of those fails. The earlier module would be the wrong one here, and a new one would be the wrong one
    for the earlier config, which may name it in `import_names` or as `module:name`.
    """
    taken = {
        name.partition(".")[0]: home / file
        for name, (module, home, file) in _imported.items()
        if sys.modules.get(name) is module and (folder / file).is_file()
        if (folder / file).resolve() != (home / file).resolve()
    }
    before = dict(sys.modules)
    hidden = {name: module for name, module in before.items() if name.partition(".")[0] in taken}
    blocked: dict[str, Any] = dict.fromkeys(hidden)
    sys.modules.update(blocked)
    sys.path.insert(0, str(folder))
    try:
        yield taken
    finally:
        sys.modules.update(hidden)
        if str(folder) in sys.path:
            sys.path.remove(str(folder))
        for name in sys.modules.keys() - before.keys():
            _note(name, sys.modules[name], folder)


def _note(name: str, module: ModuleType, folder: Path) -> None:
    # Not `module.__file__`, which a lazy module would answer by importing.
    file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
    if isinstance(file, str) and Path(file).is_relative_to(folder):
        inside = Path(file).relative_to(folder)
        if inside.parts[0].partition(".")[0] == name.partition(".")[0]:  # A virtual env may lie in the folder too.
            _imported[name] = module, folder, inside

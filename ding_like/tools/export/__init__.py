"""Writing a trained policy as a file that acts without this package, for `ding-like export`."""

import contextlib
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from ding_like.config.run_folder.finding import run_config
from ding_like.paths import anchored
from ding_like.policy import Policy
from ding_like.recipes.base import recipe_for
from ding_like.recipes.trained.saved import SavedPolicy, read_overrides
from ding_like.recipes.trained.wrappers import wrappers_to_apply
from ding_like.tools.export.check import check
from ding_like.tools.export.formats import format_of
from ding_like.tools.export.graph import Interface
from ding_like.utils.errors import ConfigError
from ding_like.utils.files import atomic_write, refuse_existing

FORMAT_VERSION = 1


def export(
    path: Path, out: Path, overrides: Sequence[str] = (), faces: str | None = None, force: bool = False
) -> dict[str, Any]:
    """Write the policy of a run or a checkpoint."""
    format_of(out)
    given = read_overrides(overrides, "export")
    if "env" in given:
        raise ConfigError("export builds no env: the checkpoint fixes the spaces. Leave out the settings under env.")
    if "export" not in (recipe := recipe_for(run_config(path))).supports:
        raise ConfigError(f"{recipe.title} is not exported. {recipe.deploying}")
    saved = SavedPolicy.open(path)
    torch.set_num_threads(1)
    return write_export(saved, lambda: saved.rebuild_with(given), out, faces, force, "--faces {}")


def write_export(
    saved: SavedPolicy,
    rebuild: Callable[[], Policy],
    out: Path,
    faces: str | None,
    force: bool,
    option: str = 'faces="{}"',
) -> dict[str, Any]:
    """`out` is touched only once the new file has acted as the policy does. `option` spells `faces` in errors."""
    kind = format_of(out)
    targets = [anchored(each) for each in kind.paths]
    for named, target in zip(kind.paths, targets, strict=True):
        if target.is_dir() or (target.exists() and target.samefile(saved.checkpoint)):
            what = "a folder" if target.is_dir() else "the checkpoint itself"
            raise ConfigError(f"{named} is {what}. Choose another name for the export.")
        refuse_existing(target, force)
    policy = rebuild()
    interface = Interface(policy, wrappers_to_apply(policy, saved, faces, option))
    facts = {"format": "ding_like.policy", "version": str(FORMAT_VERSION), "algorithm": str(policy.settings.type)}
    facts |= {"faces": faces} if faces else {}
    facts |= {"columns": json.dumps(interface.columns)} if interface.columns else {}
    files = kind.serialise(interface, facts)
    agreement = check(kind.load(files), interface)
    with contextlib.ExitStack() as writing:  # None takes its place until all are written.
        for target, data in zip(targets, files, strict=True):
            file = writing.enter_context(atomic_write(target))
            file.write(data)
            file.flush()
    written = {"file": str(out), "bytes": len(files[0]), "checkpoint": str(saved.checkpoint)}
    return written | kind.describe(interface) | agreement


def describe(result: Mapping[str, Any]) -> str:
    header = f" and {result['header']}" if "header" in result else ""
    lines = [f"Wrote {result['file']} ({result['bytes'] / 1000:,.0f} kB){header} from {result['checkpoint']}"]
    for side in ("input", "output"):
        for name, port in result[f"{side}s"].items():
            lines.append(f"  {side:<6}  {name}: {port['dtype']} [{', '.join(map(str, port['shape']))}]")
    lines += [f"The columns of obs, in order: {', '.join(result['columns'])}"] if "columns" in result else []
    if header:
        sizes = f"{result['constant_bytes']:,} bytes of constants and needs {result['scratch_bytes']:,}"
        lines.append(f"{result['function']} has {sizes} bytes of scratch memory.")
    agreed = result["checked_rows"] - result["differing_rows"]
    lines.append(f"It acts as the policy does on {agreed} of {result['checked_rows']} random observations.")
    return "\n".join(lines)

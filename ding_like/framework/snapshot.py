"""Snapshots: everything that the rest of a run depends on, taken between two iterations."""

import copy
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ding_like.framework.context import Context
from ding_like.framework.declarations import declared, name_of
from ding_like.utils.errors import CheckpointError
from ding_like.utils.state import load_module
from ding_like.utils.storage import load_file, pack, save_file
from ding_like.utils.streams import global_random_state, set_global_random_state

FORMAT_VERSION = 1


def snapshot_files(run: Path) -> list[Path]:
    """Return a run's snapshots, oldest first."""
    files = (path for path in (run / "snapshot").glob("*.pt") if re.fullmatch("[0-9]+", path.stem))
    return sorted(files, key=lambda path: int(path.stem))


def write_snapshot(run: Path, content: dict[str, Any], whole: Path | None) -> Path:
    """Add a snapshot, and keep beside it only `whole`, the newest one that is known to be sound."""
    earlier = snapshot_files(run)
    path = run / "snapshot" / f"{int(earlier[-1].stem) + 1 if earlier else 0:08d}.pt"
    save_file(path, "snapshot", FORMAT_VERSION, content)
    for old in earlier:
        if old != whole:
            old.unlink()
    return path


def read_snapshot(run: Path) -> tuple[Path, dict[str, Any]]:
    """Return the newest snapshot that is whole. Its arrays are mapped, not loaded."""
    faults: list[str] = []
    for path in reversed(snapshot_files(run)):
        try:
            content = load_file(path, "snapshot", FORMAT_VERSION, mmap=True)
        except CheckpointError as error:
            faults.append(str(error))
            continue
        if faults:
            logging.getLogger("ding_like").warning(
                "%s Resuming from the snapshot before it, at iteration %d.", " ".join(faults), content["total_step"]
            )
        return path, content
    reason = " ".join(faults) or "It holds no snapshot."
    raise CheckpointError(f"Cannot resume {run}. {reason} To start afresh, train into another folder.")


def capture(ctx: Context, members: Sequence[Any], strict: bool) -> dict[str, Any]:
    """Return the state of a run. What cannot be saved is an error if `strict`, and is listed under `lost` if not."""
    lost: list[str] = []

    def savable(values: dict[str, Any]) -> dict[str, Any]:
        kept = {}
        for where, value in values.items():
            try:
                pack(value, where)
                kept[where] = value
            except CheckpointError as error:
                if strict:
                    raise
                lost.append(str(error))
        return kept

    return {
        "total_step": ctx.total_step,
        "kept_keys": sorted(ctx.kept_keys),
        "context": savable({f"ctx.{key}": _state_of(value) for key, value in sorted(ctx.kept_values().items())}),
        "state": savable({where: _state_of(value) for where, _, _, value in _slots(members)}),
        "slots": [where for where, *_ in _slots(members)],
        "random": global_random_state(),
        "versions": _versions(),
        "lost": lost,
    }


def restore(content: dict[str, Any], ctx: Context, members: Sequence[Any]) -> list[str]:
    """Put a snapshot back. Returns the reasons, if any, why the run may differ from an unbroken one."""
    slots = list(_slots(members))
    if differing := sorted({where for where, *_ in slots} ^ set(content["slots"])):
        raise CheckpointError(
            f"The snapshot comes from another pipeline: only one of the two has {', '.join(differing)}. "
            "Resume with the script or the middleware that began the run."
        )
    inexact = list(content["lost"])
    for where, member, attribute, value in slots:
        if where in content["state"]:
            restored = _put_back(value, content["state"][where], where)
            if attribute and restored is not value:
                setattr(member, attribute, restored)
            inexact += getattr(value, "inexact", ())
    ctx.total_step = content["total_step"]
    ctx.keep(*content["kept_keys"])
    for where, saved in content["context"].items():
        key = where.removeprefix("ctx.")
        setattr(ctx, key, _put_back(getattr(ctx, key, None), saved, where))
    # Last, as restoring envs may draw from the global generators.
    set_global_random_state(content["random"])
    versions = _versions()
    return inexact + [
        f"It began with {name} {version}, and this is {versions[name]}."
        for name, version in content["versions"].items()
        if versions[name] != version
    ]


def _slots(members: Sequence[Any]) -> Iterator[tuple[str, Any, str | None, Any]]:
    """Yield a name, the owner, the attribute and the value of each piece of state. A shared object comes once."""
    seen: set[int] = set()
    counts: Counter[str] = Counter()
    for member in members:
        attributes: Sequence[str | None] = declared(member, "state")
        if not attributes and _has_state_dict(member):
            attributes = [None]
        if not attributes:
            continue
        name = name_of(member)
        counts[name] += 1
        name += f"#{counts[name]}" if counts[name] > 1 else ""
        for attribute in attributes:
            if attribute and not hasattr(member, attribute):
                raise CheckpointError(
                    f"{name} lists '{attribute}' in `state`, but has no such attribute. Set it in __init__."
                )
            value = getattr(member, attribute) if attribute else member
            if _has_state_dict(value):
                if id(value) in seen:
                    continue
                seen.add(id(value))
            yield f"{name}.{attribute or 'state_dict'}", member, attribute, value


def _has_state_dict(value: Any) -> bool:
    return hasattr(type(value), "state_dict") and hasattr(type(value), "load_state_dict")


def _state_of(value: Any) -> dict[str, Any]:
    if _has_state_dict(value):
        return {"object": value.state_dict()}
    if isinstance(value, list | tuple) and value and all(map(_has_state_dict, value)):
        return {"objects": [item.state_dict() for item in value]}
    return {"data": value}


def _put_back(current: Any, saved: dict[str, Any], where: str) -> Any:
    """Return the restored value: `current` itself, changed in place, wherever others may hold it too."""
    if "objects" in saved:
        if not isinstance(current, list | tuple) or len(current) != len(saved["objects"]):
            raise CheckpointError(
                f"{where} was saved as {len(saved['objects'])} objects. Create them before task.run()."
            )
        for item, state in zip(current, saved["objects"], strict=True):
            _put_back(item, {"object": state}, where)
    elif "object" in saved:
        if not _has_state_dict(current):
            raise CheckpointError(f"{where} was saved with state_dict(). Create that object before task.run().")
        if isinstance(current, torch.nn.Module):
            load_module(current, saved["object"], where)
        else:
            current.load_state_dict(saved["object"])
    elif (
        isinstance(current, torch.Tensor)
        and current.shape == getattr(saved["data"], "shape", None)
        and current.requires_grad
    ):
        current.detach().copy_(saved["data"])
    elif isinstance(current, np.random.Generator) and isinstance(saved["data"], np.random.Generator):
        current.bit_generator.state = saved["data"].bit_generator.state
    elif isinstance(current, dict) and isinstance(saved["data"], dict) and type(current) is not dict:
        for key in list(current):
            current.pop(key)
        for key, item in copy.deepcopy(saved["data"]).items():
            current[key] = item
    else:
        data = copy.deepcopy(saved["data"])  # Out of the mapped file.
        return data.to(current.device) if isinstance(data, torch.Tensor) and isinstance(current, torch.Tensor) else data
    return current


def _versions() -> dict[str, str]:
    return {"torch": str(torch.__version__), "numpy": np.__version__, "gymnasium": metadata.version("gymnasium")}

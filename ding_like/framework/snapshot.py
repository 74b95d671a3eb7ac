"""Snapshots: everything that the rest of a run depends on, taken between two iterations."""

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
from ding_like.framework.declarations import declared, state_key_of
from ding_like.framework.members import with_inner_middleware
from ding_like.framework.state import Decoder, Encoder, InitialObjects
from ding_like.framework.state.matching import Traits, pair_up, traits_of
from ding_like.framework.user_code import is_stock
from ding_like.utils.errors import CheckpointError, DingError
from ding_like.utils.state import has_state_dict
from ding_like.utils.storage import NewerFormatError, load_file, save_file
from ding_like.utils.streams import global_random_state, set_global_random_state

FORMAT_VERSION = 3  # Version 2 lacks `twins` and `ending`.
_OPTIONAL = ".carryover"
"""State by this name may come and go between a snapshot and its resume, as an evaluator may."""


def snapshot_files(run: Path) -> list[Path]:
    """Return a run's snapshots, oldest first. The leading zero tells them from a user's copy, named after a date."""
    files = (path for path in (run / "snapshot").glob("*.pt") if re.fullmatch("0[0-9]{7,}", path.stem))
    return sorted(files, key=lambda path: int(path.stem))


def write_snapshot(run: Path, content: dict[str, Any], whole: Path | None) -> Path:
    """Add a snapshot, and keep beside it only `whole`, the newest one that is known to be sound."""
    earlier = snapshot_files(run)
    path = run / "snapshot" / f"0{int(earlier[-1].stem) + 1 if earlier else 0:07d}.pt"
    save_file(path, "snapshot", FORMAT_VERSION, content)
    for old in earlier:
        if old != whole:
            old.unlink(missing_ok=True)
    return path


def read_snapshot(run: Path) -> tuple[Path, dict[str, Any]]:
    """Return the newest snapshot that is whole. Its arrays are mapped, not loaded."""
    faults: list[str] = []
    for path in reversed(snapshot_files(run)):
        try:
            content = load_file(path, "snapshot", FORMAT_VERSION, mmap=True)
        except NewerFormatError:
            raise  # Going on from an older one would delete it.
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


def live_state(ctx: Context, members: Sequence[Any]) -> dict[str, Any]:
    """Return by name the values that the middleware declare, and those that the context keeps."""
    slots = {where: getattr(member, name) if name else member for where, member, name in _slots(members)}
    return slots | {f"ctx.{key}": value for key, value in sorted(ctx.kept_values().items())}


def capture(ctx: Context, members: Sequence[Any], initial: InitialObjects, strict: bool) -> dict[str, Any]:
    """Return the state of a run. What cannot be saved is an error if `strict`, and is listed under `lost` if not."""
    encoder, lost, members = Encoder(initial), [], _in_saved_order(members, initial)
    parts: dict[str, dict[str, Any]] = {"state": {}, "context": {}}
    for where, value in live_state(ctx, members).items():
        try:
            node = (Encoder(initial) if where.endswith(_OPTIONAL) else encoder).encode_whole(value, where)
            parts["context" if where.startswith("ctx.") else "state"][where] = node
        except CheckpointError as error:
            if strict:
                raise
            lost.append(str(error))
    return {
        "total_step": ctx.total_step,
        "kept_keys": sorted(ctx.kept_keys),
        **parts,
        "slots": [where for where, *_ in _slots(members)],
        "twins": {name: _traits(twins, members, initial) for name, twins in _twins(members).items()},
        "random": global_random_state(),
        "versions": _versions(),
        "lost": lost,
    }


def restore(content: dict[str, Any], ctx: Context, members: Sequence[Any], initial: InitialObjects) -> list[str]:
    """Put a snapshot back. Returns the reasons, if any, why the run may differ from an unbroken one."""
    doubts = _match_twins(content.get("twins", {}), ctx, members, initial)
    members = _in_saved_order(members, initial)
    owners = {where: (member, name) for where, member, name in _slots(members)}
    if differing := sorted(where for where in owners.keys() ^ set(content["slots"]) if not where.endswith(_OPTIONAL)):
        raise CheckpointError(
            f"The snapshot comes from another pipeline: only one of the two has {', '.join(differing)}. "
            "Resume with the script or the middleware that began the run."
        )
    owners |= {where: (ctx, where.removeprefix("ctx.")) for where in content["context"]}
    decoder = Decoder(initial)
    for where, saved in (content["state"] | content["context"]).items():
        if where not in owners:
            continue
        owner, name = owners[where]
        try:
            value = (decoder.apart() if where.endswith(_OPTIONAL) else decoder).decode(saved)
            if name and not (hasattr(owner, name) and getattr(owner, name) is value):
                setattr(owner, name, value)
        except DingError:
            raise
        except Exception as error:
            raise CheckpointError(
                f"Cannot restore {where}: {type(error).__name__}: {error}. Resume with the code that began the run."
            ) from error
    ctx.total_step = content["total_step"]
    ctx.keep(*content["kept_keys"])
    # Last, as restoring envs may draw from the global generators.
    set_global_random_state(content["random"])
    versions = _versions()
    upgrades = [
        f"It began with {name} {version}, and this is {versions[name]}."
        for name, version in content["versions"].items()
        if versions[name] != version
    ]
    return [*content["lost"], *doubts, *decoder.inexact, *upgrades]


def _twins(members: Sequence[Any]) -> dict[str, list[Any]]:
    """Return the middleware with state that share their name with another."""
    groups: dict[str, list[Any]] = {}
    for member in members:
        if declared(member, "state") or has_state_dict(member):
            groups.setdefault(state_key_of(member), []).append(member)
    return {name: group for name, group in groups.items() if len(group) > 1}


def _traits(twins: Sequence[Any], members: Sequence[Any], initial: InitialObjects) -> list[Traits]:
    """Return how each was built. That of its holder counts too, as two holders may have parts that are alike."""
    for twin in twins:
        if id(twin) not in initial.traits:
            initial.traits[id(twin)] = traits = traits_of(twin)
            holders = (each for each in members if each is not twin and not is_stock(each))
            for holder in holders:
                if any(inner is twin for inner in with_inner_middleware([holder])):
                    traits |= {f"holder.{key}": value for key, value in traits_of(holder).items()}
                    break
    return [initial.traits[id(twin)] for twin in twins]


def _match_twins(saved: dict[str, Any], ctx: Context, members: Sequence[Any], initial: InitialObjects) -> list[str]:
    """Note which twin each saved one is. Returns a sentence for each class whose twins cannot be told apart."""
    doubts = []
    for name, twins in _twins(members).items():
        if len(saved.get(name, ())) == len(twins):
            chosen, is_certain = pair_up(saved[name], _traits(twins, members, initial))
            initial.order |= {id(twin): id(twins[place]) for twin, place in zip(twins, chosen, strict=True)}
            if not is_certain:
                doubts.append(
                    f"What told the {name} middleware apart has changed, so they get their states in the order in "
                    "which they stand. Give each a `name`."
                )
    if any(place != twin for place, twin in initial.order.items()):
        initial.forget()
        initial.survey(live_state(ctx, _in_saved_order(members, initial)))
    return doubts


def _in_saved_order(members: Sequence[Any], initial: InitialObjects) -> list[Any]:
    by_id = {id(member): member for member in members}
    return [by_id[initial.order.get(id(member), id(member))] for member in members]


def _slots(members: Sequence[Any]) -> Iterator[tuple[str, Any, str | None]]:
    """Yield a name, the owner and the attribute of each piece of state. No attribute stands for the owner itself."""
    counts: Counter[str] = Counter()
    for member in members:
        attributes: list[str | None] = [*declared(member, "state")]
        if has_state_dict(member):
            attributes.append(None)
        if not attributes:
            continue
        name = state_key_of(member)
        counts[name] += 1
        name += f"#{counts[name]}" if counts[name] > 1 else ""
        for attribute in attributes:
            if attribute and not hasattr(member, attribute):
                raise CheckpointError(
                    f"{name} lists '{attribute}' in `state`, but has no such attribute. Set it in __init__."
                )
            yield f"{name}.{attribute or 'state_dict'}", member, attribute


def _versions() -> dict[str, str]:
    return {"torch": str(torch.__version__), "numpy": np.__version__, "gymnasium": metadata.version("gymnasium")}

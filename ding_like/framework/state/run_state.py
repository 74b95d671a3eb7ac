"""The state of a pipeline and its context, as the content of a snapshot."""

from collections import Counter
from collections.abc import Iterator, Sequence
from importlib import metadata
from typing import NamedTuple

import numpy as np
import torch

from ding_like.framework.context import Context
from ding_like.framework.declarations import declared, name_of, state_key_of
from ding_like.framework.members import with_inner_middleware
from ding_like.framework.state.decoder import Decoder
from ding_like.framework.state.encoder import Encoder
from ding_like.framework.state.in_memory import InMemory
from ding_like.framework.state.initial import InitialObjects
from ding_like.framework.state.matching import Fingerprint, fingerprint_of, pair_up
from ding_like.framework.state.undeclared import Undeclared
from ding_like.framework.user_code import is_stock
from ding_like.utils.errors import CheckpointError, DingError
from ding_like.utils.state import State, has_state_dict
from ding_like.utils.streams import global_random_state, set_global_random_state

_OPTIONAL = (".carryover", "_logger.recent_measures")
"""State that only one of a snapshot and its resume may have: an evaluator's, and what older snapshots lack."""
_MISSING = object()


class _Slot(NamedTuple):
    owner: object
    attribute: str | None
    """None stands for the owner itself, which has a `state_dict`."""


class RunState:
    """Captures and restores the members' declared state, the kept context keys and the global generators.

    Call `survey` first, when the pipeline is built, and `watch` after the `on_start` hooks.
    """

    def __init__(self) -> None:
        self.initial = InitialObjects()
        self._undeclared = Undeclared(self.initial)
        self._fingerprints: dict[int, Fingerprint] = {}
        """How each middleware that shares its state key with another was built, by its id."""
        self._moved: dict[int, object] = {}
        """Where those have changed places since the snapshot: by the id of each, the one that stood there then."""

    def survey(self, ctx: Context, members: Sequence[object]) -> None:
        self.initial.survey(_values(ctx, _slots(members)))

    def watch(self, members: Sequence[object]) -> None:
        """From now on, a capture reports what these members change and do not save."""
        self._undeclared.watch(members)

    def capture(self, ctx: Context, members: Sequence[object], strict: bool) -> State:
        """What cannot be saved is an error if `strict`, and is listed under `lost` if not."""
        encoder, lost, members = Encoder(self.initial), [], self._in_saved_order(members)
        slots, parts = _slots(members), {"state": State(), "context": State()}
        for where, value in _values(ctx, slots).items():
            try:
                node = (Encoder(self.initial) if where.endswith(_OPTIONAL) else encoder).encode_whole(value, where)
                parts["context" if where.startswith("ctx.") else "state"][where] = node
            except CheckpointError as error:
                if strict:
                    raise
                lost.append(str(error))
        return {
            "total_step": ctx.total_step,
            "kept_keys": sorted(ctx.kept_keys),
            **parts,
            "slots": list(slots),
            "twins": {key: self._fingerprints_of(group, members) for key, group in _sharing_a_key(members).items()},
            "random": global_random_state(),
            "versions": _versions(),
            "lost": lost + self._undeclared.changes(),
        }

    def restore(
        self, content: State, ctx: Context, members: Sequence[object], in_memory: InMemory | None = None
    ) -> list[str]:
        """Put a capture back. Returns the reasons, if any, why the run may differ from an unbroken one."""
        doubts = self._match(content.get("twins", {}), ctx, members)
        slots = _slots(self._in_saved_order(members))
        differing = sorted(where for where in slots.keys() ^ set(content["slots"]) if not where.endswith(_OPTIONAL))
        if in_memory is not None and in_memory.middleware is not None:
            theirs = set(map(id, with_inner_middleware(in_memory.middleware)))
            slots = {where: slot for where, slot in slots.items() if id(slot.owner) not in theirs}
            rebuilt = tuple(f"{name_of(each)}." for each in members if id(each) not in theirs)  # From the config.
            doubts = [reason for reason in content["lost"] if reason.startswith(rebuilt)]
        elif in_memory is not None:
            gone = [where for where in differing if where not in slots]
            fix = "After load(), add it with agent.use() before you call learn()."
            doubts += [*content["lost"], *(f"The middleware that saved {where} is missing. {fix}" for where in gone)]
        elif differing:
            raise CheckpointError(
                f"The snapshot comes from another pipeline: only one of the two has {', '.join(differing)}. "
                "Middleware with saved state cannot be added or removed. Resume with the script or the middleware "
                "that began the run."
            )
        else:
            doubts = [*content["lost"], *doubts]
        slots |= {where: _Slot(ctx, where.removeprefix("ctx.")) for where in content["context"]}
        decoder = Decoder(self.initial)
        for where, saved in (content["state"] | content["context"]).items():
            reader = decoder.apart() if where.endswith(_OPTIONAL) else decoder
            if where in slots:
                reader.inherit(saved, where)
                _fill(slots[where], where, reader, saved)
            else:
                reader.skip(saved)
        ctx.total_step = content["total_step"]
        ctx.keep(*content["kept_keys"])
        # Last, as restoring envs may draw from the global generators, or call a policy that explores.
        set_global_random_state(content["random"])
        for stream, state in decoder.streams:
            stream.state = state
        versions = _versions()
        upgrades = [
            f"The run began with {name} {version}, and now has {versions[name]}."
            for name, version in content["versions"].items()
            if versions[name] != version
        ]
        return [*doubts, *decoder.inexact, *upgrades]

    def _fingerprints_of(self, group: Sequence[object], members: Sequence[object]) -> list[Fingerprint]:
        """That of its holder counts too, as two holders may have parts that are alike."""
        for member in group:
            if id(member) not in self._fingerprints:
                self._fingerprints[id(member)] = fingerprint = fingerprint_of(member)
                for holder in (each for each in members if each is not member and not is_stock(each)):
                    if any(inner is member for inner in with_inner_middleware([holder])):
                        fingerprint |= {f"holder.{key}": value for key, value in fingerprint_of(holder).items()}
                        break
        return [self._fingerprints[id(member)] for member in group]

    def _match(self, saved: dict[str, list[Fingerprint]], ctx: Context, members: Sequence[object]) -> list[str]:
        """Find which middleware each saved one is. Returns a sentence for each class where that is a guess."""
        doubts = []
        for key, group in _sharing_a_key(members).items():
            if len(saved.get(key, ())) == len(group):
                chosen, is_certain = pair_up(saved[key], self._fingerprints_of(group, members))
                self._moved |= {id(group[old]): group[new] for old, new in enumerate(chosen) if old != new}
                if not is_certain:
                    doubts.append(
                        f"The {key} middleware can no longer be told apart, so their states are restored in pipeline "
                        "order. Give each a `name`."
                    )
        if self._moved:
            self.initial.forget()
            self.survey(ctx, self._in_saved_order(members))
        return doubts

    def _in_saved_order(self, members: Sequence[object]) -> list[object]:
        return [self._moved.get(id(member), member) for member in members]


def _with_state(members: Sequence[object]) -> Iterator[tuple[str, object]]:
    return ((state_key_of(each), each) for each in members if declared(each, "state") or has_state_dict(each))


def _sharing_a_key(members: Sequence[object]) -> dict[str, list[object]]:
    groups: dict[str, list[object]] = {}
    for key, member in _with_state(members):
        groups.setdefault(key, []).append(member)
    return {key: group for key, group in groups.items() if len(group) > 1}


def _slots(members: Sequence[object]) -> dict[str, _Slot]:
    """Return each piece of state under its name in a snapshot, such as `Tally.count` or `Tally#2.count`."""
    slots, counts = {}, Counter[str]()
    for key, member in _with_state(members):
        counts[key] += 1
        name = f"{key}#{counts[key]}" if counts[key] > 1 else key
        for attribute in declared(member, "state"):
            if not hasattr(member, attribute):
                raise CheckpointError(
                    f"{name} lists '{attribute}' in `state`, but has no such attribute. Set it in __init__."
                )
            slots[f"{name}.{attribute}"] = _Slot(member, attribute)
        if has_state_dict(member):
            slots[f"{name}.state_dict"] = _Slot(member, None)
    return slots


def _values(ctx: Context, slots: dict[str, _Slot]) -> dict[str, object]:
    values = {where: getattr(owner, name) if name else owner for where, (owner, name) in slots.items()}
    return values | {f"ctx.{key}": value for key, value in sorted(ctx.kept_values().items())}


def _fill(slot: _Slot, where: str, decoder: Decoder, saved: object) -> None:
    try:
        value = decoder.decode(saved)
        # What was refilled in place is not set again, as it may be behind a property without a setter.
        if slot.attribute and getattr(slot.owner, slot.attribute, _MISSING) is not value:
            setattr(slot.owner, slot.attribute, value)
    except DingError:
        raise
    except Exception as error:
        raise CheckpointError(
            f"Cannot restore {where}: {type(error).__name__}: {error}. Resume with the code that began the run."
        ) from error


def _versions() -> dict[str, str]:
    return {"torch": str(torch.__version__), "numpy": np.__version__, "gymnasium": metadata.version("gymnasium")}

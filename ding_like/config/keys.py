"""Which keys a config has, and the nearest one to a key that it has not."""

import difflib
import functools
from collections.abc import Iterable, Iterator
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel

from ding_like.config.schema import PolicyConfig, RunConfig, Schedule, WrapperConfig
from ding_like.config.schema.offline import OFFLINE_SECTIONS, OfflineRunConfig
from ding_like.config.tree import Key, dotted


class SchemaKeys:
    """The keys of a whole config whose policy section follows `policy_schema`. List positions are left out of keys."""

    def __init__(
        self,
        policy_schema: type[BaseModel] = PolicyConfig,
        model_keywords: Iterable[str] = (),
        run_schema: type[BaseModel] = RunConfig,
    ) -> None:
        found = _fields(run_schema, ())
        if issubclass(run_schema, RunConfig):  # A hint may point to an offline section, whatever the algorithm.
            found = [*_fields(OfflineRunConfig, ()), *found, *_fields(WrapperConfig, ("env",))]
        fields = {key: kinds for key, kinds in found if key[0] != "policy" or len(key) == 1}
        fields |= _fields(policy_schema, ("policy",))
        self.all = [*fields, *(("policy", "model", name) for name in model_keywords)]
        self.text = {key for key, kinds in fields.items() if kinds - {NoneType} == {str}}
        self.text.add(("policy", "model", "type"))
        self.schedules = [key for key, kinds in fields.items() if Schedule in kinds and float in kinds]

    def __contains__(self, key: object) -> bool:
        return key in self.all

    def beside(self, key: Key) -> list[str]:
        """Return the names in the section that holds `key`."""
        section = tuple(part for part in key[:-1] if not isinstance(part, int))
        return [known[-1] for known in self.all if known[:-1] == section]

    def hint(self, key: Key, our_names: Iterable[str] = ()) -> str:
        """Return a sentence, with a leading space, about what the unknown `key` should be.

        `our_names` are those that its name may stand for. The first that the algorithm has is offered.
        """
        name, siblings = str(key[-1])[:100], self.beside(key)
        if "." in name:
            return " In a file, write each part of a dotted key as a section of its own."
        if key == ("env", "max_episode_steps"):
            return " Did you mean 'env.kwargs.max_episode_steps'?"
        if "middleware" not in key[:1]:
            for ours in (name, *our_names):
                if homes := [f"'{dotted(known)}'" for known in self._offered_for(key) if known[-1] == ours]:
                    here = f"'{dotted((*key[:-1], ours))}'"
                    return f" Did you mean {here if here in homes else ' or '.join(homes[:3])}?"
        # A near name in the same section is likelier than an equally near one elsewhere.
        scores = {(*key[:-1], sibling): _likeness(name, sibling) + 0.15 for sibling in siblings}
        scores = {known: _likeness(name, known[-1]) for known in self._offered_for(key)} | scores
        nearest = max(scores, key=scores.__getitem__)
        if scores[nearest] >= 0.78:
            return f" Did you mean '{dotted(nearest)}'?"
        return f" Choose from: {', '.join(siblings)}." if siblings else ""

    def _offered_for(self, key: Key) -> list[Key]:
        """Leave out the keys inside lists, and those of the sections that repeat others', unless `key` is there."""
        optional = {"reward_model", "league", *OFFLINE_SECTIONS}
        hidden = {"middleware", *(optional - {key[0]})}
        known = (
            each for each in self.all if each[:2] != ("runtime", "resources") or key[0] == "runtime" or len(each) == 2
        )
        return [each for each in known if each[0] not in hidden or len(each) == 1]


def _likeness(typed: str, known: str) -> float:
    return difflib.SequenceMatcher(None, typed.lower(), known.lower()).ratio()


@functools.cache
def _fields(schema: type[BaseModel], where: Key, within: tuple[type, ...] = ()) -> list[tuple[Key, set[Any]]]:
    found = []
    for name, field in schema.model_fields.items():
        kinds = set(_kinds(field.annotation))
        found.append(((*where, name), kinds))
        for kind in kinds:
            if isinstance(kind, type) and issubclass(kind, BaseModel) and kind not in within:
                found += _fields(kind, (*where, name), (*within, kind))
    return found


def _kinds(annotation: object) -> Iterator[Any]:
    """Yield the types that an annotation allows; for a list, `list` and those of its entries."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        yield from _kinds(parts[0])
    elif origin is Literal:
        yield from map(type, parts)
    elif origin in (Union, UnionType, list):
        if origin is list:
            yield list
        for part in parts:
            yield from _kinds(part)
    else:
        yield origin or annotation

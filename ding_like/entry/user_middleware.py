"""A config's `middleware:` list: building each entry and finding its place."""

import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ding_like.config.keywords import check_keywords
from ding_like.utils.errors import ConfigError, DingError, did_you_mean
from ding_like.utils.registry import import_object


class Stage(NamedTuple):
    name: str
    middleware: Any
    follows: str | None = None
    """The stage that this one was put after."""


def add_user_middleware(stock: Sequence[Stage], entries: Sequence[Any], offered: Mapping[str, Any]) -> list[Stage]:
    """Return the stages with the entries placed among them. Entries that name one place keep their order."""
    stages = list(stock)
    for number, entry in enumerate(entries):
        where, names = f"middleware[{number}]", [stage.name for stage in stages]
        anchor = entry["before"] or entry["after"] or "learner"
        if anchor not in names:
            raise ConfigError(
                f"{where}: there is no '{anchor}' to put {entry['use']} next to. The pipeline is "
                f"{', '.join(names)}.{did_you_mean(anchor, names)}"
            )
        place, followed = names.index(anchor), {anchor}
        if not entry["before"]:
            place += 1
            while place < len(stages) and stages[place].follows in followed:
                followed.add(stages[place].name)
                place += 1
        name = entry["name"] or entry["use"].rpartition(":")[2]
        follows = stages[place].follows if entry["before"] else anchor
        stages.insert(place, Stage(name, _build(entry, where, offered), follows))
    return stages


def _build(entry: Mapping[str, Any], where: str, offered: Mapping[str, Any]) -> Any:
    """Call a class or a factory with `args`; give a function of the context its `args` at every call."""
    try:
        target = import_object(entry["use"])
    except ConfigError as error:
        raise ConfigError(f"{where}.use: {error}") from error
    if not callable(target):
        raise ConfigError(f"{where}.use: {entry['use']} is a {type(target).__name__}, not a class or a function.")
    args, parameters = dict(entry["args"]), inspect.signature(target).parameters
    supplied = {name: offered[name] for name in parameters if name in offered and name not in args}
    context = None if inspect.isclass(target) else _context_parameter(parameters, args | supplied)
    keywords = check_keywords(target, args, f"{where}.args", supplied=[*supplied, *filter(None, [context])]) | supplied
    if context is not None:
        return functools.partial(target, **keywords) if keywords else target
    try:
        made = target(**keywords)
    except DingError:
        raise
    except Exception as error:
        raise ConfigError(f"{where}: building {entry['use']} raised {type(error).__name__}: {error}") from error
    if not callable(made):
        raise ConfigError(
            f"{where}: {entry['use']} gave a {type(made).__name__}, which cannot be called with the context."
        )
    return made


def _context_parameter(parameters: Mapping[str, inspect.Parameter], given: Mapping[str, Any]) -> str | None:
    """A function whose first parameter nothing else fills is a middleware; any other function is a factory."""
    for name, parameter in parameters.items():
        is_plain = parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        return (
            name if is_plain and name not in given and (parameter.default is parameter.empty or name == "ctx") else None
        )
    return None

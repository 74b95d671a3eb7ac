"""A config's `middleware:` list: building each entry, and adding it to the pipeline."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ding_like.config.checks.keywords import check_keywords, keyword_parameters
from ding_like.config.files.data import with_own_arrays
from ding_like.config.tree import ConfigTree, copy_tree
from ding_like.framework.declarations import AnyMiddleware
from ding_like.framework.state.matching import ENTRY_NAME
from ding_like.recipes.pipeline import Entry, Pipeline
from ding_like.utils.errors import ConfigError, DingError
from ding_like.utils.registry import import_object

_LACKING = {"envs": "a run that collects nothing", "eval_envs": "a run that plays no evaluation episodes"}
_NOT_A_CONTEXT = [each for kind in (int, float, bool, str) for each in (kind, kind.__name__)]


def add_entries(pipeline: Pipeline, cfg: ConfigTree, given: Sequence[Entry] = (), build: bool = True) -> None:
    """Add the config's middleware, and then those `given`. Without `build`, no class or factory is called."""
    for number, entry in enumerate(cfg.middleware):
        where = f"middleware[{number}]"
        middleware = _build(entry, where, {"cfg": cfg, **pipeline.parts}) if build else _target(entry, where)
        name = entry["name"] or entry["use"].rpartition(":")[2]
        try:
            pipeline.add(Entry(middleware, entry["after"], entry["before"], name))
        except ConfigError as error:
            raise ConfigError(f"{where}: {error}") from None
        _mark(middleware, entry["name"])
    for each in given:
        pipeline.add(each)
        _mark(each.middleware, each.name)


def _mark(middleware: AnyMiddleware, name: str | None) -> None:
    """By its entry's name, a resume tells two middleware of one class apart."""
    attributes = getattr(middleware, "__dict__", None)
    if name and isinstance(attributes, dict) and not inspect.isroutine(middleware):
        attributes[ENTRY_NAME] = name


def _target(entry: ConfigTree, where: str) -> Callable[..., Any]:
    try:
        target = import_object(entry["use"])
    except ConfigError as error:
        raise ConfigError(f"{where}.use: {error}") from error
    if not callable(target):
        raise ConfigError(f"{where}.use: {entry['use']} is a {type(target).__name__}, not a class or a function.")
    return target


def _build(entry: ConfigTree, where: str, offered: Mapping[str, object]) -> AnyMiddleware:
    """Call a class or a factory with `args`; give a function of the context its `args` at every call."""
    target = _target(entry, where)
    # A copy, as the run's config is saved later and must not show what a middleware did to its arguments.
    args, parameters = with_own_arrays(copy_tree(entry["args"])), keyword_parameters(target)[0]
    supplied = {name: offered[name] for name in parameters if name in offered and name not in args}
    for name, value in supplied.items():
        if value is None and parameters[name].default is inspect.Parameter.empty:
            lacking = _LACKING.get(name, "an on-policy or offline algorithm")
            raise ConfigError(
                f"{where}: {entry['use']} needs `{name}`, which {lacking} does not have. "
                "Remove the entry, or give the parameter a default."
            )
    context = _context_parameter(target, args | supplied)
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
            f"{where}: {entry['use']} gave a {type(made).__name__}, which cannot be called with the context. A "
            "function takes `ctx` first, a class has __call__(self, ctx), and a factory returns one of those."
        )
    return made


def _context_parameter(target: Callable[..., object], given: Mapping[str, object]) -> str | None:
    """A function whose first parameter nothing else fills is a middleware; any other function is a factory."""
    try:
        first = None if inspect.isclass(target) else next(iter(inspect.signature(target).parameters.values()), None)
    except ValueError:  # Some built-in functions have no signature.
        return None
    if first is None or first.kind not in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD) or first.name in given:
        return None
    is_open = first.default is first.empty and first.annotation not in _NOT_A_CONTEXT
    return first.name if is_open or first.name == "ctx" else None

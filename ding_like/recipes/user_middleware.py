"""A config's `middleware:` list: building each entry and finding its place."""

import dis
import functools
import inspect
import itertools
import logging
import traceback
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from torch import nn

from ding_like.config.keywords import check_keywords, keyword_parameters
from ding_like.config.tree import copy_tree
from ding_like.framework.declarations import declared, name_of
from ding_like.framework.middleware import OffPolicyLearner
from ding_like.framework.state.matching import ENTRY_NAME
from ding_like.recipes.spent_batch import SpentBatch
from ding_like.utils.errors import ConfigError, DingError, PipelineError, did_you_mean
from ding_like.utils.registry import import_object

_NOT_A_CONTEXT = [each for kind in (int, float, bool, str) for each in (kind, kind.__name__)]
_COLLECTED = frozenset({"trajectories", "episodes"})


class Stage(NamedTuple):
    name: str
    middleware: Any
    follows: str | None = None
    """The stage that this one was put after."""


class _Unplaced(Stage):
    """An entry that names no place, and so stands after the learner."""


def add_user_middleware(stock: Sequence[Stage], entries: Sequence[Any], offered: Mapping[str, Any]) -> list[Stage]:
    """Return the stages with the entries placed among them. Entries that name one place keep their order."""
    stages = list(stock)
    for number, entry in enumerate(entries):
        where = f"middleware[{number}]"
        place = _find(stages, entry["before"] or entry["after"] or "learner", f"{where} ({entry['use']})")
        if entry["before"] and place == (rounds := _learners_rounds(stages)).stop:
            place = rounds.start  # Before the learner is before all its rounds.
        follows = stages[place].follows if entry["before"] else stages[place].name
        if not entry["before"]:
            followed, place = {follows}, place + 1
            while place < len(stages) and stages[place].follows in followed:
                followed.add(stages[place].name)
                place += 1
        name = entry["name"] or entry["use"].rpartition(":")[2]
        built = _build(entry, where, offered)
        stages.insert(place, (Stage if entry["before"] or entry["after"] else _Unplaced)(name, built, follows))
        if entry["name"] and isinstance(getattr(built, "__dict__", None), dict) and not inspect.isroutine(built):
            vars(built)[ENTRY_NAME] = name  # By this a resume tells two entries of one class apart.
    return stages


def _learners_rounds(stages: Sequence[Stage]) -> range:
    """Return the places from a learner's own fetcher up to that learner. There are none for an on-policy one."""
    for start, stop in itertools.combinations(range(len(stages)), 2):
        learner = stages[stop].middleware
        if isinstance(learner, OffPolicyLearner) and learner.fetcher is stages[start].middleware:
            return range(start, stop)
    return range(0)


def nest_in_learner(stages: Sequence[Stage]) -> list[Stage]:
    """Hand the stages after `fetcher` to the learner, which runs them for each batch. Returns those for the task."""
    rounds = _learners_rounds(stages)
    for place in rounds[1:]:
        stages[rounds.stop].middleware.use(stages[place].middleware)
    outer = (stage for place, stage in enumerate(stages) if place not in rounds)
    return [each for stage in outer for each in _with_checks(stage, _source_of_batches(stages))]


def _with_checks(stage: Stage, source: str) -> list[Stage]:
    if not isinstance(stage, _Unplaced) or "train_data" not in context_keys(stage.middleware, "LOAD_ATTR"):
        return [stage]
    spent = SpentBatch(stage.name, source)
    return [Stage("", spent), stage, Stage("", spent.check)]


def _source_of_batches(stages: Sequence[Stage]) -> str:
    names = [stage.name for stage in stages]
    return next(name for name in ("gae", "fetcher", "collector") if name in names)


def _find(stages: Sequence[Stage], anchor: str, who: str) -> int:
    names = [stage.name for stage in stages]
    places = [place for place, name in enumerate(names) if name == anchor]
    # The task's own messages say "Put it before data_pusher", and that advice has to work here too.
    places = places or [place for place, stage in enumerate(stages) if name_of(stage.middleware) == anchor]
    if not places:
        hint = did_you_mean(anchor, names)
        raise ConfigError(
            f"{who} cannot stand next to '{anchor}'. The pipeline so far is {', '.join(names)}."
            f"{hint if hint.endswith('?') else ' Choose one of those.'}"
        )
    if len(places) > 1:
        raise ConfigError(f"{who} stands next to '{anchor}', but {len(places)} have that name. Give each a `name`.")
    return places[0]


def _build(entry: Mapping[str, Any], where: str, offered: Mapping[str, Any]) -> Any:
    """Call a class or a factory with `args`; give a function of the context its `args` at every call."""
    try:
        target = import_object(entry["use"])
    except ConfigError as error:
        raise ConfigError(f"{where}.use: {error}") from error
    if not callable(target):
        raise ConfigError(f"{where}.use: {entry['use']} is a {type(target).__name__}, not a class or a function.")
    # A copy, as the run's config is saved later and must not show what a middleware did to its arguments.
    args, parameters = copy_tree(entry["args"]), keyword_parameters(target)[0]
    supplied = {name: offered[name] for name in parameters if name in offered and name not in args}
    for name, value in supplied.items():
        if value is None and parameters[name].default is inspect.Parameter.empty:
            raise ConfigError(
                f"{where}: {entry['use']} needs `{name}`, which an on-policy or offline algorithm does not have. "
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


def _context_parameter(target: Any, given: Mapping[str, Any]) -> str | None:
    """A function whose first parameter nothing else fills is a middleware; any other function is a factory."""
    try:
        first = None if inspect.isclass(target) else next(iter(inspect.signature(target).parameters.values()), None)
    except ValueError:  # Some built-in functions have no signature.
        return None
    if first is None or first.kind not in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD) or first.name in given:
        return None
    is_open = first.default is first.empty and first.annotation not in _NOT_A_CONTEXT
    return first.name if is_open or first.name == "ctx" else None


def warn_of_misplacement(stages: Sequence[Stage]) -> None:
    """Refuse code that reads data which is always None at the default place. At a chosen one, that may be meant."""
    for stage, keys, cure in _misplaced(stages):
        message = f"{stage.name} uses ctx.{max(keys)}, which is always None where it stands. {cure}"
        is_declared = declared(stage.middleware, "reads")  # Then the task refuses it, in its own words.
        if isinstance(stage, _Unplaced) and not is_declared and keys - _only_asked_about(stage.middleware):
            raise PipelineError(f"{message} To keep it where it is, write `after: learner`.")
        logging.getLogger("ding_like").warning(message)


def explain_misplacement(error: Exception, stages: Sequence[Stage]) -> None:
    """Raise a clear error if a middleware failed on data that is None where it stands.

    The task cannot refuse this beforehand for one that declares no `reads`.
    """
    if not isinstance(error, AttributeError | TypeError) or "NoneType" not in str(error):
        return
    frames = {frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)}
    for stage, keys, cure in _misplaced(stages):
        if _function_of(stage.middleware).__code__ in frames:
            raise PipelineError(
                f"{stage.name} uses ctx.{max(keys)}, which is None where it stands ({type(error).__name__}: {error}). "
                + cure
            ) from error


def _misplaced(stages: Sequence[Stage]) -> Iterator[tuple[Stage, set[str], str]]:
    """Yield each stage whose code reads data that nothing provides there, with those keys and the cure."""
    present: list[set[str]] = [set()]
    for stage in stages:
        written = context_keys(stage.middleware, "STORE_ATTR").union(declared(stage.middleware, "writes"))
        present.append((present[-1] | written).difference(declared(stage.middleware, "clears")))
    source = _source_of_batches(stages)
    for place, stage in enumerate(stages):
        function = _function_of(stage.middleware)
        if function is None or str(function.__module__).startswith("ding_like."):
            continue
        there = present[place] | present[place + 1]
        if inspect.isgeneratorfunction(function):
            there |= present[-1]  # Its second half sees what the later stages leave.
        for group, writer in ((_COLLECTED, "collector"), ({"train_data"}, source)):
            used = context_keys(stage.middleware, "LOAD_ATTR") & group
            if not used or used & there:
                continue
            if any(used & keys for keys in present):
                yield stage, used, f"Give its entry `after: {writer}`."
            else:
                yield stage, used, "The collector gives ctx.episodes with policy.collect.n_episode, else trajectories."


def _function_of(middleware: Any) -> Any:
    """Return the Python function or bound method that gets the context, or None."""
    function: Any = middleware.func if isinstance(middleware, functools.partial) else middleware
    if isinstance(function, nn.Module) and type(function).__call__ is nn.Module.__call__:
        function = function.forward
    if not inspect.isroutine(function):
        function = type(function).__call__
    function = inspect.unwrap(function)
    return function if hasattr(function, "__code__") else None


def context_keys(middleware: Any, operation: str) -> set[str]:
    """Return the attributes of the context that a middleware's own code loads or stores."""
    if (function := _function_of(middleware)) is None:
        return set()
    code = function.__code__
    context = [name for name in code.co_varnames[: code.co_argcount] if name != "self"][:1]
    steps = (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    return {
        step.argval
        for load, step in itertools.pairwise(steps)
        if step.opname == operation and _variable(load) in context
    }


def _only_asked_about(middleware: Any) -> set[str]:
    """Return the attributes of which the code takes nothing but the value of `is None` or `is not None`."""
    steps = list(dis.get_instructions(_function_of(middleware)))
    loads = [(step.argval, place) for place, step in enumerate(steps[:-2]) if step.opname == "LOAD_ATTR"]
    return {name for name, _ in loads} - {name for name, place in loads if steps[place + 2].opname != "IS_OP"}


def _variable(step: dis.Instruction) -> str | None:
    """Return the variable that an instruction leaves on the stack. Python may fuse two instructions into one."""
    if "LOAD_FAST" not in step.opname and step.opname != "LOAD_DEREF":
        return None
    return step.argval[-1] if isinstance(step.argval, tuple) else step.argval

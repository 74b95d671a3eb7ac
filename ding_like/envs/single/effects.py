"""Tells which of observations, actions and rewards a wrapper may change. No wrapper is run for that."""

import ast
import functools
import inspect
import textwrap
from collections.abc import Callable

from ding_like.envs.single.adapter import spaces_of, wrapped_by

OBSERVATIONS, ACTIONS, REWARDS = EVERYTHING = ("observations", "actions", "rewards")
# The base classes that call one of these hooks, in Gymnasium's plain and vector forms, in Gym and in PettingZoo.
_HOOKS = {
    OBSERVATIONS: ("observation", "observations", "observe"),
    ACTIONS: ("action", "actions"),
    REWARDS: ("reward", "rewards"),
}
_GYMNASIUMS = {
    "FrameStackObservation": {OBSERVATIONS},
    "TimeAwareObservation": {OBSERVATIONS},
    "NormalizeReward": {REWARDS},
    "AtariPreprocessing": set(EVERYTHING),
    "MaxAndSkipObservation": set(EVERYTHING),
    "RepeatAction": {ACTIONS, REWARDS},
}


def changed_by(wrapper: object) -> list[str]:
    """Return those of `EVERYTHING` that the wrapper is not known to pass on as they are."""
    changed = {part for kind in type(wrapper).__mro__ for part in changed_by_class(kind)}
    for part, space, inner in zip(
        (OBSERVATIONS, ACTIONS), spaces_of(wrapper), spaces_of(wrapped_by(wrapper)), strict=True
    ):
        if not callable(space) and space != inner:
            changed.add(part)
    return [part for part in EVERYTHING if part in changed]


@functools.cache
def changed_by_class(kind: type) -> frozenset[str]:
    own = vars(kind)
    if kind.__module__.startswith(("gymnasium.", "gym.", "pettingzoo.")):
        if kind.__name__.startswith("Base"):  # PettingZoo's, which only delegate.
            return frozenset()
        hooked = {part for part, hooks in _HOOKS.items() if any(hook in own for hook in hooks)}
        return frozenset(hooked | _GYMNASIUMS.get(kind.__name__, set()))
    changed = {OBSERVATIONS} if "observe" in own else set()
    for name, at_stake in (("reset", {OBSERVATIONS}), ("step", set(EVERYTHING))):
        if name in own:
            changed |= at_stake - _passed_on(own[name], name)
    return frozenset(changed)


def _passed_on(method: Callable[..., object], name: str) -> set[str]:
    """Return what the source of a `step` or `reset` plainly hands through, around one call of the inner env's."""
    try:
        function = ast.parse(textwrap.dedent(inspect.getsource(method))).body[0]
    except (OSError, TypeError, SyntaxError):
        return set()
    if not isinstance(function, ast.FunctionDef) or function.decorator_list:
        return set()
    nodes = list(ast.walk(function))
    calls = [node for node in nodes if isinstance(node, ast.Call) and _method_of(node) == name]
    loops = [node for node in nodes if isinstance(node, ast.For | ast.While | ast.ListComp | ast.GeneratorExp)]
    if len(calls) != 1 or any(calls[0] in ast.walk(loop) for loop in loops):
        return set()
    call, written = calls[0], [name for node in nodes for name in _names_written(node) if node is not calls[0]]
    given = [ast.unparse(each) for each in (*call.args, *(keyword.value for keyword in call.keywords))]
    action = [parameter.arg for parameter in function.args.args[1:2]]
    passed = {ACTIONS} if action and given == action and action[0] not in written else set()
    target = next((node.targets[0] for node in nodes if isinstance(node, ast.Assign) and node.value is call), None)
    results = [node.value for node in nodes if isinstance(node, ast.Return) and node.value is not call]
    for part, place in ((OBSERVATIONS, 0), (REWARDS, 1)):
        source = _name_at(target, place)
        is_kept = source is not None and written.count(source) == 1
        if all(is_kept and type(result) is type(target) and _name_at(result, place) == source for result in results):
            passed.add(part)
    return passed


def _method_of(call: ast.Call) -> str | None:
    return call.func.attr if isinstance(call.func, ast.Attribute) else None


def _name_at(node: ast.AST | None, place: int) -> str | None:
    """The name that holds an entry of a tuple, or else the whole."""
    if isinstance(node, ast.Tuple):
        node = node.elts[place] if place < len(node.elts) else None
    return node.id if isinstance(node, ast.Name) else None


def _names_written(node: ast.AST) -> list[str]:
    """The names that a node binds, or whose values it may change in place."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):  # A call that is made for its effect.
        if _method_of(node.value) in ("append", "step", "reset"):
            return []
        parts = [node.value.func, *node.value.args]
    elif isinstance(node, ast.keyword) and node.arg == "out":
        parts = [node.value]
    elif isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
        parts = [node]
    else:
        return []
    return [name for name in map(_root_name, parts) if name]


def _root_name(node: ast.expr) -> str | None:
    if isinstance(node, ast.Subscript | ast.Attribute):
        return _root_name(node.value)
    return node.id if isinstance(node, ast.Name) else None

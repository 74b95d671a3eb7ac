"""Checking keyword arguments from a config against the signature that will receive them.

pydantic checks only the bounds. Its strict mode refuses a list for a tuple and takes `true` for `Literal[1]`, and a
value that mixes plain data with a script's live objects fits neither its Python mode nor its JSON mode.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import TypeAdapter, ValidationError

from ding_like.config.problems import Problems, show
from ding_like.config.tree import entries
from ding_like.utils.errors import did_you_mean
from ding_like.utils.objects import own_name

_SIMPLE = {int: "a whole number", float: "a number", bool: "true or false", str: "text", NoneType: "null"}


class _Mismatch(Exception):
    """Says what the value should be."""


class _OutOfRange(_Mismatch):
    """The value has the right type, so the other members of a union are beside the point."""


def keyword_parameters(fn: Callable[..., Any]) -> tuple[dict[str, inspect.Parameter], bool]:
    """Return the parameters of `fn` that can be given by name, and whether it takes any other name too."""
    try:
        parameters = inspect.signature(fn).parameters.values()
    except (TypeError, ValueError):  # Some built-in and compiled callables have no signature.
        return {}, True
    named = {each.name: each for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)}
    return named, any(each.kind is each.VAR_KEYWORD for each in parameters)


def keyword_defaults(fn: Callable[..., Any]) -> dict[str, Any]:
    """A parameter that has no default gets `inspect.Parameter.empty`."""
    return {name: each.default for name, each in keyword_parameters(fn)[0].items()}


def check_keywords(
    fn: Callable[..., Any], keywords: Mapping[str, Any], where: str, supplied: Iterable[str] = ()
) -> dict[str, Any]:
    """Return `keywords` for `fn`, with whole floats as ints where it wants ints, or raise a `ConfigError`.

    Args:
        where: The config key that holds the keywords, for messages.
        supplied: Parameters that the caller will fill, and which may therefore be missing.
    """
    parameters, takes_any = keyword_parameters(fn)
    owner = own_name(fn) or type(fn).__name__
    problems = Problems()
    checked = dict(entries(keywords))
    for name, value in checked.items():
        if name in parameters:
            # `size: int = None` is common, and says that None is allowed.
            if value is parameters[name].default:
                continue
            try:
                checked[name] = _fit(value, _annotation(fn, parameters[name]))
            except _Mismatch as mismatch:
                problems.add(f"{where}.{name} should be {mismatch}, but is {show(value)}.")
        elif not takes_any or not isinstance(name, str):
            problems.add(f"Unknown key '{where}.{name}': {owner} does not take it.{did_you_mean(name, parameters)}")
    present = {*checked, *supplied}
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in present:
            problems.add(f"{where}.{name} is missing: {owner} needs it.")
    problems.raise_any()
    return checked


def _annotation(fn: Callable[..., Any], parameter: inspect.Parameter) -> object:
    """Resolve one annotation by itself, so that another's name under TYPE_CHECKING does not hide it."""
    function = inspect.unwrap(inspect.getattr_static(fn, "__init__") if isinstance(fn, type) else fn)
    module = inspect.getmodule(fn)
    names = function.__globals__ if inspect.isfunction(function) else vars(module) if module else {}
    holder: Any = SimpleNamespace(__annotations__={"value": parameter.annotation})
    try:
        return get_type_hints(holder, names, include_extras=True)["value"]
    except Exception:  # An annotation may be any expression.
        return Any


def _fit(value: object, annotation: object) -> object:
    """Return `value` as `annotation` wants it. Live objects and annotations that are not simple always pass."""
    origin, parts = get_origin(annotation) or annotation, get_args(annotation)
    if not isinstance(value, int | float | str | list | tuple | dict | NoneType):
        return value
    if origin is Annotated:
        return _within_bounds(_fit(value, parts[0]), annotation)
    if origin is Union or origin is UnionType:
        return _fit_any(value, parts)
    if origin is Literal:
        for option in parts:
            if option == value and isinstance(option, bool) == isinstance(value, bool):
                return option
        raise _Mismatch(" or ".join(map(repr, parts)))
    if not isinstance(origin, type):
        return value
    if origin in (list, tuple, Sequence):
        return _fit_sequence(value, origin, parts)
    if origin in (dict, Mapping) and not isinstance(value, dict):
        raise _Mismatch("a mapping")
    if origin is int and isinstance(value, float) and value.is_integer():
        return int(value)
    if origin in _SIMPLE:
        fits = isinstance(value, (int | float) if origin is float else origin)
        if not fits or (isinstance(value, bool) and origin is not bool):
            raise _Mismatch(_SIMPLE[origin])
    return value


def _fit_any(value: object, options: tuple[object, ...]) -> object:
    mismatches: list[_Mismatch] = []
    for option in sorted(options, key=lambda option: option is not type(value)):
        try:
            return _fit(value, option)
        except _Mismatch as mismatch:
            mismatches.append(mismatch)
    mismatches = [mismatch for mismatch in mismatches if isinstance(mismatch, _OutOfRange)] or mismatches
    raise _Mismatch(" or ".join(dict.fromkeys(map(str, mismatches))))


def _fit_sequence(value: object, origin: type, parts: tuple[object, ...]) -> object:
    if isinstance(value, str) and origin is Sequence and parts in ((), (Any,)):
        return value
    if not isinstance(value, list | tuple):
        raise _Mismatch("a list")
    if origin is not tuple or not parts or parts[-1] is Ellipsis:
        parts = (parts[0] if parts else Any,) * len(value)
    if len(parts) != len(value):
        raise _Mismatch(f"a list of {len(parts)} entries")
    try:
        items = [_fit(item, part) for item, part in zip(value, parts, strict=True)]
    except _Mismatch as mismatch:
        raise _OutOfRange(f"a list in which each entry is {mismatch}") from None
    if all(new is old for new, old in zip(items, value, strict=True)):
        return value
    return tuple(items) if isinstance(value, tuple) else items


def _within_bounds(value: object, annotation: Any) -> object:
    try:
        TypeAdapter(annotation).validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        # The type has been judged already, and more leniently: a config has no way to spell most classes.
        if first["type"] != "is_instance_of":
            raise _OutOfRange(first["msg"].removeprefix("Value error, ").removeprefix("Input should be ")) from None
    except Exception:  # pydantic does not know the type, or cannot apply the bounds to it.
        return value
    return value

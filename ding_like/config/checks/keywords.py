"""Checking keyword arguments from a config against the signature that will receive them."""

import inspect
import json
import warnings
from collections.abc import Callable, Iterable, Mapping
from types import FunctionType, MethodType, NoneType, SimpleNamespace
from typing import Any, get_args, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from ding_like.config.checks.section import EXPECTED
from ding_like.config.problems import Problems, show
from ding_like.config.tree import entries
from ding_like.utils.errors import did_you_mean

_WRONG_TYPE = EXPECTED | {"dict_type": "a mapping", "tuple_type": "a list", "none_required": "null"}
_WRONG_VALUE = ("literal_error", "value_error", "greater_than", "less_than", "too_", "multiple_of", "finite", "string_")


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
    owner = fn.__name__ if isinstance(fn, type | FunctionType | MethodType) else type(fn).__name__
    problems = Problems()
    checked = dict(entries(keywords))
    for name, value in checked.items():
        if name in parameters:
            # `size: int = None` is common, and says that None is allowed.
            if value is parameters[name].default:
                continue
            annotation = _annotation(fn, parameters[name])
            if errors := _errors(value, annotation):
                checked[name] = _with_ints(value)  # YAML reads 1e3 as a float.
                errors = _errors(checked[name], annotation)
            if errors:
                problems.add(f"{where}.{name} should be {_expected(errors, annotation)}, but is {show(value)}.")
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


def _errors(value: object, annotation: Any) -> list[ErrorDetails]:
    """Return how `value` contradicts the annotation. Live objects pass, as do types that a file cannot spell."""
    try:
        with warnings.catch_warnings(action="ignore"):  # pydantic warns of an annotation that is no type.
            adapter: TypeAdapter[object] = TypeAdapter(annotation, config=ConfigDict(arbitrary_types_allowed=True))
        # As JSON, a list passes for a tuple even in strict mode, which keeps text and flags from passing for numbers.
        adapter.validate_json(json.dumps(value), strict=True)
    except ValidationError as error:
        errors = error.errors()
        # What a mapping holds is its reader's business: it may be the keywords of a class.
        is_inside = isinstance(value, dict) and any(each["input"] != value for each in errors)
        return errors if all(map(_is_plain, errors)) and not is_inside else []
    except Exception:  # The value is no plain data, or pydantic does not know the type.
        return []
    return []


def _is_plain(error: ErrorDetails) -> bool:
    """Whether it is about a number, a text or a container, and not about a class that the callee may build itself."""
    return error["type"] in _WRONG_TYPE or error["type"].startswith(_WRONG_VALUE) or _tuple_length(error) > 0


def _tuple_length(error: ErrorDetails) -> int:
    """Return the length of a tuple that was given too few entries, or 0 for any other error."""
    return place + 1 if error["type"] == "missing" and isinstance(place := error["loc"][-1], int) else 0


def _with_ints(value: object) -> object:
    if type(value) is list or type(value) is tuple:
        return type(value)(map(_with_ints, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _expected(errors: list[ErrorDetails], annotation: object) -> str:
    if length := max(map(_tuple_length, errors)):
        return f"a list of {length} entries"
    in_entries = [error for error in errors if any(isinstance(part, int) for part in error["loc"])]
    # Each member of a union reports an error. If the value has the type of one, the others are beside the point.
    errors = in_entries or errors
    errors = [error for error in errors if error["type"] not in _WRONG_TYPE] or errors
    texts = (_WRONG_TYPE.get(error["type"]) or _own_words(error) for error in errors)
    expected = " or ".join(dict.fromkeys(texts))
    if in_entries:
        return f"a list in which each entry is {expected}"
    is_of_type = errors[0]["type"] in _WRONG_TYPE or errors[0]["type"] == "literal_error"
    return f"{expected} or null" if is_of_type and NoneType in get_args(annotation) else expected


def _own_words(error: ErrorDetails) -> str:
    if error["type"] in ("too_short", "too_long"):
        limits = error["ctx"]
        bound = f"at least {limits['min_length']}" if "min_length" in limits else f"at most {limits['max_length']}"
        return f"a list of {bound} entries"
    return error["msg"].removeprefix("Value error, ").removeprefix("Input should be ")

"""Validating one section with pydantic, and wording its errors in the user's own keys."""

from typing import TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from ding_like.config.keys import SchemaKeys
from ding_like.config.problems import MAX_SHOWN, Problems, show
from ding_like.config.schema import OffPolicyConfig
from ding_like.config.spellings.table import our_names
from ding_like.config.tree import ConfigTree, Key, copy_tree, dotted
from ding_like.utils.errors import ConfigError

S = TypeVar("S", bound=BaseModel)

_EXPECTED = {
    "model_type": "a section of keys and values",
    "dict_type": "a section of keys and values",
    "list_type": "a list",
    "string_type": "text",
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "a whole number"),
    "int_parsing_size": "a whole number below 9e18",
    **dict.fromkeys(("float_type", "float_parsing"), "a number"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "true or false"),
}


def validate_section(schema: type[S], data: object, where: Key, keys: SchemaKeys, problems: Problems) -> S | None:
    """Return `data` as `schema`, or None after noting one problem for each key at fault."""
    try:
        return schema.model_validate(data)
    except ValidationError as error:
        by_key: dict[Key, ErrorDetails] = {}
        # Each member of a union reports an error. The member of the wrong kind has the least to say.
        for detail in sorted(error.errors(), key=lambda detail: detail["type"].endswith("_type")):
            by_key.setdefault((*where, *_real_key(detail, data)), detail)
        parents = {key[:depth] for key in by_key for depth in range(len(key))}
        for number, (key, detail) in enumerate(item for item in by_key.items() if item[0] not in parents):
            problems.add(_describe(key, detail, keys) if number < MAX_SHOWN else f"{dotted(key)} is invalid.")
        return None


def unknown_key(key: Key, keys: SchemaKeys, hint: str = "") -> str:
    if key[:-1] == ("env",):
        hint = " The env's own arguments go under env.kwargs."
    return f"Unknown key '{dotted(key)}'.{keys.hint(key, our_names(key))}{hint}"


def _real_key(detail: ErrorDetails, data: object) -> Key:
    """pydantic's location also names the members of unions; keep the parts that are in the data."""
    key = []
    for position, part in enumerate(detail["loc"], 1):
        if isinstance(data, list | tuple):
            data = dict(enumerate(data))
        if isinstance(data, dict) and part in data:
            key.append(part)
            data = data[part]
        elif position == len(detail["loc"]) and detail["type"] in ("missing", "invalid_key"):
            key.append(part)
    return tuple(key)


def _describe(key: Key, detail: ErrorDetails, keys: SchemaKeys) -> str:
    kind, text = detail["type"], detail["msg"].removeprefix("Value error, ")
    if kind == "invalid_key" or detail["loc"][-1:] == ("[key]",):
        return f"The key {show(detail['input'])} in '{dotted(key[:-1]) or 'the config'}' should be a name."
    if kind == "extra_forbidden":
        return unknown_key(key, keys)
    if kind == "missing":
        return f"{dotted(key)} is missing. Add it."
    if kind not in _EXPECTED and not text.startswith("Input should be "):
        return f"{dotted(key)}: {text.rstrip('.')}."
    expected = _EXPECTED.get(kind) or text.removeprefix("Input should be ")
    if key in keys.schedules and kind in _EXPECTED:
        expected = "a number, or a schedule such as {start: 1e-3, end: 0}"
    return f"{dotted(key)} should be {expected}, but is {show(detail['input'])}."


def validate_part(schema: type[S], cfg: object, where: Key) -> S:
    """Return the section that a script passes by itself, such as `cfg.reward_model`, as `schema`."""
    if cfg is None:
        raise ConfigError(f"The config has no section {dotted(where)}. Add it; an empty one takes the defaults.")
    if isinstance(cfg, ConfigTree):
        cfg.__dict__["_was_read"] = True  # So the task knows that the script has a use for the section.
    problems = Problems()
    settings = validate_section(schema, copy_tree(cfg, where=where), where, SchemaKeys(OffPolicyConfig), problems)
    problems.raise_any()
    assert settings is not None
    return settings

"""What each key of a config means: the docstring under its field. `show` and the reference page both read it here."""

import ast
import functools
import inspect
import itertools
import sys
from collections.abc import Iterator
from dataclasses import asdict, is_dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from ding_like.config.schema import Schedule


class Setting(NamedTuple):
    """One key. `section` is the schema of the keys under it, if it has any."""

    meaning: str
    takes: str
    section: type[BaseModel] | None = None


def settings_of(schema: type[BaseModel]) -> dict[str, Setting]:
    settings = {}
    for name, field in schema.model_fields.items():
        members = list(_members(field.annotation, field.metadata))
        kinds = [get_args(kind)[0] if get_origin(kind) is list else kind for kind, _ in members]
        sections = [kind for kind in kinds if inspect.isclass(kind) and issubclass(kind, BaseModel)]
        takes = " or ".join(dict.fromkeys(_words(*member) for member in members))
        settings[name] = Setting(_meaning(schema, name, field), takes, next(iter(sections), None))
    return settings


def _meaning(schema: type[BaseModel], name: str, field: FieldInfo) -> str:
    """A subclass that only changes a default keeps its parent's words, which pydantic's own reading would drop."""
    found = (field_docstrings(owner.__module__).get((owner.__name__, name)) for owner in schema.__mro__)
    return " ".join((field.description or next(filter(None, found), "")).split())


@functools.cache
def field_docstrings(module: str) -> dict[tuple[str, str], str]:
    """Return the text under each annotated attribute, by class and name."""
    try:
        tree = ast.parse(inspect.getsource(sys.modules[module]))
    except (KeyError, OSError, TypeError):  # Built in, or typed at a prompt.
        return {}
    found = {}
    for owner in (node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)):
        for pair in itertools.pairwise(owner.body):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                    found[owner.name, name] = text
    return found


def _members(annotation: object, limits: list[Any]) -> Iterator[tuple[Any, list[Any]]]:
    """Yield each type that an annotation allows, with its constraints from the inside out."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        own = [limit for part in parts[1:] for limit in (part.metadata if isinstance(part, FieldInfo) else [part])]
        yield from _members(parts[0], [*own, *limits])
    elif origin in (Union, UnionType):
        for part in parts:
            yield from _members(part, limits)
    else:
        yield annotation, limits


def _words(kind: object, limits: list[Any]) -> str:
    if get_origin(kind) is Literal:
        return ", ".join(f"`{choice}`" for choice in get_args(kind))
    if kind in (int, float):
        signs = {"gt": ">", "ge": ">=", "lt": "<", "le": "<="}
        given = [
            item
            for limit in limits
            if is_dataclass(limit) and not isinstance(limit, type)
            for item in asdict(limit).items()
            if item[0] in signs
        ]
        bounds = {name[0]: (signs[name], value) for name, value in given}  # The last on each side is the tightest.
        span = " and ".join(f"{sign} {value:g}" for sign, value in bounds.values() if value < 1e18)
        return f"{'integer' if kind is int else 'number'} {span}".strip()
    plain: dict[object, str] = {
        bool: "boolean",
        str: "text",
        NoneType: "null",
        list: "list",
        tuple: "list",
        Schedule: "schedule",
    }
    return "anything" if kind is Any else plain.get(get_origin(kind) or kind, "section")

"""Showing an algorithm's keywords to `help` and to notebooks, which do not look into `Unpack`."""

import ast
import functools
import inspect
from collections.abc import Callable
from typing import TypeVar, cast, get_args

from ding_like.api import keywords
from ding_like.config.spellings.table import UNSUPPORTED
from ding_like.tools.inspecting.field_docs import field_docstrings
from ding_like.utils.errors import ConfigError

Init = TypeVar("Init", bound=Callable[..., None])


def keyword_types(init: Callable[..., None]) -> type:
    """Return the TypedDict that a constructor unpacks into its `settings`."""
    kind: type = get_args(init.__annotations__["settings"])[0]
    return kind


def meanings(kind: type) -> dict[str, str]:
    """Return the docstring of each keyword in a TypedDict, with those of its bases first."""
    found: dict[str, str] = {}
    for base in _bases()[kind.__name__]:
        found |= meanings(getattr(keywords, base))
    own = field_docstrings(keywords.__name__).items()
    return found | {name: " ".join(text.split()) for (owner, name), text in own if owner == kind.__name__}


@functools.cache
def _bases() -> dict[str, list[str]]:
    """A TypedDict forgets its bases, before Python 3.12."""
    classes = (node for node in ast.parse(inspect.getsource(keywords)).body if isinstance(node, ast.ClassDef))
    return {node.name: [name for name in map(ast.unparse, node.bases) if name != "TypedDict"] for node in classes}


def with_keywords(init: Init) -> Init:
    """Put the keywords in the constructor's signature and docstring. One that is left out has the default `...`."""
    kind, signature = keyword_types(init), inspect.signature(init)
    *named, rest = signature.parameters.values()
    own = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=..., annotation=annotation)
        for name, annotation in kind.__annotations__.items()
    ]

    @functools.wraps(init)
    def checked(self: object, *arguments: object, **settings: object) -> None:
        if arguments and isinstance(first := arguments[0], str) and first in UNSUPPORTED["policy"].harmless:
            raise ConfigError(f"Leave out '{first}', and give the env first. The env's spaces decide the network.")
        init(self, *arguments, **settings)

    vars(checked)["__signature__"] = signature.replace(parameters=[*named, *own, rest.replace(annotation=object)])
    checked.__doc__ = "\n".join(["Keyword Args:", *(f"    {name}: {text}" for name, text in meanings(kind).items())])
    return cast(Init, checked)

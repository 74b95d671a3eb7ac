"""Asking things of users' objects, which may be of any class."""

from typing import Any


def has_methods(value: object, *names: str) -> bool:
    return all(callable(getattr(value, name, None)) for name in names)


def instance_dict(value: object) -> dict[str, Any]:
    return getattr(value, "__dict__", {})


def is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


def module_of(value: object) -> str | None:
    """Return the name of the module that defines a function, a class or an instance's class."""
    return getattr(value, "__module__", None)


def own_name(value: object) -> str | None:
    """Return the name of a function or a class. Most other objects have none."""
    return getattr(value, "__name__", None)

"""The words in a class's code, which tell without running it what it may put into an `info` or an attribute."""

import dis
import functools
import inspect
from collections.abc import Iterator
from types import CodeType
from typing import Any


@functools.cache
def texts_in(kind: type) -> frozenset[str]:
    """Return the text constants and keyword names of a class's methods, and of the functions that those name."""
    return frozenset(word for is_text, word in _words_of_class(kind) if is_text)


@functools.cache
def names_in(kind: type) -> frozenset[str]:
    """Return the attributes and globals that the same code uses."""
    return frozenset(word for is_text, word in _words_of_class(kind) if not is_text)


def methods_of(kind: type) -> Iterator[Any]:
    """Yield the functions of a class and its bases, except for our own."""
    for base in kind.__mro__:
        if not str(base.__module__).startswith("ding_like."):
            members = (getattr(each, "fget", getattr(each, "__func__", each)) for each in vars(base).values())
            yield from (inspect.unwrap(each) for each in members if inspect.isfunction(each))


def _words_of_class(kind: type) -> Iterator[tuple[bool, str]]:
    for method in filter(inspect.isfunction, methods_of(kind)):
        for is_text, word in _words(method.__code__):
            yield is_text, word
            named = None if is_text else method.__globals__.get(word)
            yield from _words(named.__code__ if inspect.isfunction(named) else named)


def _words(value: Any) -> Iterator[tuple[bool, str]]:
    if isinstance(value, CodeType):
        yield from ((False, name) for name in value.co_names)
        value = value.co_consts
    if isinstance(value, str):
        yield True, value
    elif type(value) is tuple:
        for part in value:
            yield from _words(part)


@functools.cache
def assignments_in(kind: type) -> dict[str, set[str]]:
    """For each attribute that a method other than `__init__` sets, the ways: by "arithmetic", which "accumulates" if it
    reads the attribute too, by a mere "call", or "other"."""
    found: dict[str, set[str]] = {}
    for method in methods_of(kind):
        since: list[dis.Instruction] = []
        for step in dis.get_instructions(method) if method.__name__ != "__init__" else ():
            if step.opname == "STORE_ATTR":
                ways = found.setdefault(step.argval, set())
                if any(each.opname == "BINARY_OP" for each in since):
                    reads_it = any((each.opname, each.argval) == ("LOAD_ATTR", step.argval) for each in since)
                    ways |= {"arithmetic", "accumulates"} if reads_it else {"arithmetic"}
                else:
                    ways.add("call" if any(each.opname.startswith("CALL") for each in since) else "other")
            since = [] if step.opname.startswith(("STORE_", "POP_")) else [*since, step]
    return found

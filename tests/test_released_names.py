"""Every name that a release has documented still exists, and still takes its documented keywords."""

import dis
import importlib
import inspect
from pathlib import Path

import pytest

from docs_site.api_pages import public_modules

MISSING = object()


def released():
    """Return the lines of the list by their module."""
    modules = {}
    for line in Path(__file__).with_name("released_names.txt").read_text(encoding="utf-8").splitlines():
        if line.startswith(" "):
            modules[next(reversed(modules))].append(line)
        elif not line.startswith("#"):
            modules[line] = []
    return modules


def instance_attributes(cls):
    """Return the names that the class or a base annotates or assigns, which `getattr` finds only on an instance."""
    names = set()
    for base in cls.__mro__:
        names |= set(inspect.get_annotations(base))
        for method in filter(inspect.isfunction, vars(base).values()):
            names |= {op.argval for op in dis.get_instructions(inspect.unwrap(method)) if op.opname == "STORE_ATTR"}
    return names


def keywords_of(function):
    """Return the keywords that a callable takes. A constructor with `**kwargs` hands them to its base's."""
    constructors = [vars(base).get("__init__") for base in function.__mro__] if inspect.isclass(function) else []
    names = set()
    for each in filter(None, [function, *constructors]):
        parameters = inspect.signature(each).parameters.values()
        names |= {one.name for one in parameters if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)}
        if not any(one.kind is one.VAR_KEYWORD for one in parameters):
            break
    return names


def lacks(owner, entry):
    """Return what `owner` lacks of an entry such as `seed(dynamic_seed)`."""
    name, _, keywords = entry.rstrip(")").partition("(")
    value = getattr(owner, name, MISSING)
    if value is MISSING:
        return [] if inspect.isclass(owner) and name in instance_attributes(owner) else [name]
    return [f"{name}({keyword}=)" for keyword in keywords.split(",") if keyword and keyword not in keywords_of(value)]


def missing_from(module, lines):
    missing = []
    for entry, *members in map(str.split, lines):
        name = entry.partition("(")[0]
        __import__(module.__name__, fromlist=[name])  # As `from module import name`, which also finds a submodule.
        missing += lacks(module, entry)
        if hasattr(module, name):
            missing += [f"{name}.{each}" for member in members for each in lacks(getattr(module, name), member)]
    return missing


@pytest.mark.parametrize("module", released())
def test_the_released_names_exist(module):
    assert missing_from(importlib.import_module(module), released()[module]) == []


def test_a_lost_name_member_or_keyword_is_found():
    lines = ["gone", "wrap(width,height)", "TextWrapper(tabsize) width fill(text) fill(words) gone"]
    expected = ["gone", "wrap(height=)", "TextWrapper.fill(words=)", "TextWrapper.gone"]
    assert missing_from(importlib.import_module("textwrap"), lines) == expected


@pytest.mark.parametrize("module", released())
def test_the_site_has_an_entry_for_each_released_name(module):
    assert module in public_modules()
    imported = importlib.import_module(module)
    names = {line.split()[0].partition("(")[0] for line in released()[module]}
    shown = getattr(imported, "__all__", None) or vars(imported)
    assert [name for name in names - set(shown) if not inspect.ismodule(getattr(imported, name))] == []

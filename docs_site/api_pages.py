"""A page for each public module, with an entry for each name in its `__all__`."""

import functools
import itertools
import json
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
INDEX = ROOT / "docs/reference/api.md"
DECLARATIONS = {"reads", "writes", "clears", "state"}
RELEASED = set(re.findall(r"\w+", (ROOT / "tests/released_names.txt").read_text()))


def module_name(path):
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


@functools.cache
def public_modules():
    """They are the rows of the index page."""
    return [module_name(path) for path in re.findall(r"^\| \[.*?\]\(\.\./\.\./(\S+\.py)\)", INDEX.read_text(), re.M)]


def api_pages(handler):
    """Yield each module's name and page. `handler` is mkdocstrings' own, so the source is read only once."""
    modules = {name: handler.collect(name, handler.get_options({})) for name in public_modules()}
    exported = {name: dict(_exports(module)) for name, module in modules.items()}
    public = {each.canonical_path for members in exported.values() for each in members.values()}
    for name, members in exported.items():
        # A search should find the guides first.
        blocks = [
            f"---\nsearch: {{boost: 0.3}}\n---\n# {name}",
            _directive(name, members=False, show_root_heading=False),
        ]
        bases = {base.canonical_path for each in members.values() if each.is_class for base in each.mro()}
        for own_name, each in sorted(members.items(), key=lambda item: item[1].canonical_path not in bases):
            shown = _members_of(each, public)
            blocks.append(_directive(f"{name}.{own_name}", members=shown, inherited_members=shown))
        yield name, "\n\n".join(blocks)


def _exports(module):
    names = module.exports or [name for name, each in module.members.items() if not each.is_alias and name[0] != "_"]
    return ((name, module[name]) for name in map(str, names) if name[0] != "_" and not module[name].is_module)


def _members_of(item, public):
    """Return a class's own members, and the inherited ones that no other entry shows."""
    if not item.is_class:
        return []
    owners = [item, *itertools.takewhile(lambda base: base.canonical_path not in public, item.mro())]
    names = (name for owner in owners for name, member in owner.members.items() if _is_shown(name, member, owner))
    return list(dict.fromkeys(names))


def _is_shown(name, member, owner):
    if name.startswith("_"):
        return name == "__call__" and member.has_docstring
    is_field = member.is_attribute and ("dataclass" in owner.labels or "NamedTuple" in map(str, owner.bases))
    is_released = name in RELEASED and not any(name in base.members for base in owner.mro())
    return member.has_docstring or is_field or is_released or name in DECLARATIONS


def _directive(identifier, **options):
    return f"::: {identifier}\n    options: {json.dumps(options)}"

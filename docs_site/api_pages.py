"""A page for each public module, with an entry for each name in its `__all__`."""

import functools
import json
import re
from pathlib import Path

INDEX = Path(__file__).resolve().parents[1] / "docs/reference/api.md"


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
        blocks = [f"# {name}", _directive(name, members=False, show_root_heading=False)]
        for own_name, member in members.items():
            blocks.append(_directive(f"{name}.{own_name}", inherited_members=_from_private_bases(member, public)))
        yield name, "\n\n".join(blocks)


def _exports(module):
    names = module.exports or [name for name, each in module.members.items() if not each.is_alias and name[0] != "_"]
    return ((name, module[name]) for name in map(str, names) if name[0] != "_" and not module[name].is_module)


def _from_private_bases(member, public):
    """Return the inherited members that no other entry shows."""
    if not member.is_class:
        return []
    names = []
    for base in member.mro():
        if base.canonical_path in public:
            break
        names += [name for name in base.members if name[0] != "_" and name not in member.members]
    return names


def _directive(identifier, **options):
    return f"::: {identifier}\n    options: {json.dumps(options)}"

"""MkDocs' hooks: the API pages, and links that work both on the site and in a repository's viewer.

A link to a file outside docs/ leads, on the site, to:
- the API page of a package, for its `__init__.py` or module, if `reference/api.md` lists that;
- the API entry of the name that is its text or its title, as in [`Agent.save`](../ding_like/api/agent.py) or
  [saves](../ding_like/api/agent.py "Agent.save");
- otherwise, a page that shows the file.
"""

import posixpath
import re
import sys
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))  # MkDocs loads this file by its path.

from docs_site.api_pages import api_pages, module_name, public_modules  # noqa: E402

ROOT_PAGES = ("CHANGELOG.md", "ARCHITECTURE.md", "CONTRIBUTING.md")
LINK = re.compile(r'(?<!!)\[((?:[^\[\]`]|`[^`]*`)+)\]\((?!\w+:|#)([^)\s#]+)(#[^)\s]*)?(?: "([\w.]+)")?\)')
LANGUAGES = {".py": "python", ".yaml": "yaml", ".c": "c"}


def on_config(config):
    (reference,) = (each["Reference"] for each in config.nav if "Reference" in each)
    reference[-1]["Python API"][1:] = [
        {name.removeprefix("ding_like."): f"reference/api/{name}.md"} for name in public_modules()
    ]


def on_files(files, config):
    def add(path, content, **options):
        files.append(File.generated(config, path, content=content, **options))

    for name in ROOT_PAGES:
        add(name, (ROOT / name).read_text(encoding="utf-8"))
    shown = set()
    for page in files.documentation_pages():
        shown |= {_target(found, page.src_uri)[1] for found in LINK.finditer(page.content_string)}
    for path in sorted(shown - {None}):
        if Path(path).suffix in LANGUAGES:
            code = (ROOT / path).read_text(encoding="utf-8")
            text = f"---\nsearch: {{exclude: true}}\n---\n# {path}\n\n````{LANGUAGES[Path(path).suffix]}\n{code}````\n"
            add(_shown_at(path), text, inclusion=InclusionLevel.NOT_IN_NAV)
        else:
            add(_shown_at(path), (ROOT / path).read_bytes())
    for name, text in api_pages(config.plugins["mkdocstrings"].get_handler("python")):
        add(f"reference/api/{name}.md", text)


def on_page_markdown(markdown, page, **_):
    return LINK.sub(lambda found: _target(found, page.file.src_uri)[0], markdown)


def _shown_at(path):
    return f"files/{path}.md" if Path(path).suffix in LANGUAGES else f"files/{path}"


def _target(found, page):
    """Return the link as the site has it, and the file that must be added for it, if any."""
    text, written, anchor, title = found.groups()
    path = posixpath.normpath(posixpath.join("" if page in ROOT_PAGES else f"docs/{posixpath.dirname(page)}", written))

    def link_to(place):
        return f"[{text}]({posixpath.relpath(place, posixpath.dirname(page) or '.')}{anchor or ''})"

    if path.startswith("docs/") or path in ROOT_PAGES:
        return link_to(path.removeprefix("docs/")), None
    if not (ROOT / path).is_file():
        return found[0], None  # MkDocs reports it.
    if path.endswith(".py") and path.startswith(("ding_like/", "dizoo/")):
        module, name = module_name(path), re.fullmatch(r"`([A-Za-z_][\w.]*)(?:\(\))?`", text)
        if name := title or (name and name[1] != module and not name[1].endswith(".py") and name[1]):
            return f"[{text}][{module}.{name}]", None
        if module in public_modules():
            return link_to(f"reference/api/{module}.md"), None
    return link_to(_shown_at(path)), path

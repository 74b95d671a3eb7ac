"""The docs' page of commands. `python -m ding_like.entry.reference` prints it.

In a command's docstring, click shows the text before the form feed as `--help`. The rest is Markdown for this page.
"""

import inspect
import re
from collections.abc import Iterator

import click

from ding_like.entry.cli import main

COMMAND = "python -m ding_like.entry.reference > docs/reference/commands.md"
_HEAD = f"<!-- Generated from the commands' docstrings. Edit those, and run: {COMMAND} -->\n\n# Command reference"
_RANGE = re.compile(r"\[[\d<=.]*x[\d<>=.]+\]|; x[\d<>=.]+|x[\d<>=.]+; ")  # Such as [x>=1].
_FIRST = ("train", "resume", "eval", "export", "plot", "compare", "sweep", "show", "list", "check", "collect")


def _leaves(group: click.Group, prefix: str = "") -> Iterator[tuple[str, click.Command]]:
    for name, command in sorted(group.commands.items()):
        if isinstance(command, click.Group):
            yield from _leaves(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


def _texts(command: click.Command) -> tuple[str, str]:
    """Return the text of `--help`, with the paragraphs that click does not wrap as code, and the rest."""
    shown, _, details = inspect.cleandoc(command.help or "").partition("\f")
    return re.sub("\b\n((?:.+\n?)+)", r"```text\n\1```\n", shown).strip(), details.strip()


def _options(command: click.Command, ctx: click.Context) -> str:
    records = (each.get_help_record(ctx) for each in command.params if isinstance(each, click.Option))
    rows = [
        f"| `{usage.replace('|', ', ')}` | {' '.join(_RANGE.sub('', meaning).split())} |"
        for usage, meaning in filter(None, records)
        if usage != "--traceback"
    ]
    return "\n".join(["| Option | Meaning |", "|---|---|", *rows]) if rows else ""


def _blocks() -> Iterator[str]:
    leaves = dict(_leaves(main))
    commands = {name: leaves[name] for name in (*_FIRST, *leaves)}
    rows = (
        f"| [`{name}`](#{name.replace(' ', '-')}) | {each.get_short_help_str(120)} |" for name, each in commands.items()
    )
    shown, details = _texts(main)
    yield from (_HEAD, shown, "\n".join(["| Command | What it does |", "|---|---|", *rows]), "## All commands", details)
    for name, command in commands.items():
        ctx = click.Context(command)
        shown, details = _texts(command)
        yield f"## {name}"
        yield f"```text\nding-like {name} {' '.join(command.collect_usage_pieces(ctx))}\n```"
        yield from (shown, _options(command, ctx), details)


def page() -> str:
    return "\n\n".join(filter(None, _blocks())) + "\n"


if __name__ == "__main__":
    print(page(), end="")

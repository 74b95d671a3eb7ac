import click

from ding_like.entry.cli import main
from ding_like.entry.reference import COMMAND, page
from tests.paths import ROOT


def test_the_page_is_up_to_date():
    is_current = page() == (ROOT / "docs/reference/commands.md").read_text(encoding="utf-8")
    assert is_current, f"docs/reference/commands.md is stale. Run: {COMMAND}"


def test_every_option_is_explained_and_the_pages_markdown_stays_out_of_the_help():
    for command in (main, *main.commands.values(), *main.commands["data"].commands.values()):
        assert all(each.help for each in command.params if isinstance(each, click.Option)), command.name
        shown = command.get_help(click.Context(command))
        assert not any(markup in shown for markup in ("|---", "###", "](")), command.name

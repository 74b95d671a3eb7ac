"""What the commands share."""

import contextlib
import gc
import json
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import click

Result = TypeVar("Result")

OVERRIDES = click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
JSON = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
FORCE = click.option("--force", is_flag=True, help="Replace the output if it exists.")


class Count(click.IntRange):
    """A whole number from 1, which may be written as 1e5, as in a config."""

    def __init__(self) -> None:
        super().__init__(min=1)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        with contextlib.suppress(ValueError):
            value = int(float(value)) if float(value).is_integer() else value
        return super().convert(value, param, ctx)


def print_result(work: Callable[[], Result], describe: Callable[[Result], str], as_json: bool) -> Result:
    """Print what `work` returns. Whatever a user's env or module prints meanwhile goes to standard error."""
    with contextlib.redirect_stdout(sys.stderr):
        result = work()
    click.echo(json.dumps(result) if as_json else describe(result))
    return result


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Keep the garbage collector off torch's many lasting objects: its passes over them add half a second to a run."""
    if "torch" in sys.modules or not gc.isenabled():  # Called from a program, whose collector is its own affair.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()

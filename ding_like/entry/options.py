"""What the commands share."""

import contextlib
import gc
import sys
from collections.abc import Iterator
from typing import Any

import click

OVERRIDES = click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
JSON = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
FORCE = click.option("--force", is_flag=True, help="Replace the output if it exists.")


class Count(click.IntRange):
    """A whole number from 1, which may be written as 1e5, as in a config."""

    def __init__(self) -> None:
        super().__init__(min=1)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        with contextlib.suppress(ValueError):
            value = int(float(value)) if float(value).is_integer() else value
        return super().convert(value, param, ctx)


def _note_traceback(ctx: click.Context, _option: click.Parameter, wanted: bool) -> None:
    ctx.meta["traceback"] = wanted or ctx.meta.get("traceback", False)


# On each command too, as people add it to the end of the line that failed.
TRACEBACK = click.option(
    "--traceback", is_flag=True, expose_value=False, callback=_note_traceback, help="Show an error's traceback too."
)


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

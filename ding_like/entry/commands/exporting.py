"""The command that writes a trained policy for use elsewhere."""

from pathlib import Path

import click

from ding_like.entry.commands.playing import RUN_OR_CHECKPOINT
from ding_like.entry.options import FORCE, JSON, OVERRIDES, importing, print_result


@click.command("export")
@RUN_OR_CHECKPOINT
@OVERRIDES
@click.option(
    "--out", type=click.Path(path_type=Path), required=True, metavar="FILE", help="Ends in .c, .onnx or .pt2."
)
@click.option(
    "--faces",
    type=click.Choice(["raw", "wrapped"]),
    help="If the run's wrappers change observations or actions: whether the file acts in the env without or with them.",
)
@FORCE
@JSON
def export_policy(
    run_or_checkpoint: Path, overrides: tuple[str, ...], out: Path, faces: str | None, force: bool, as_json: bool
) -> None:
    """Write a checkpoint, or a run's best one, as one file from observations to the env's actions."""
    with importing():
        from ding_like.tools.export import describe, export

    print_result(lambda: export(run_or_checkpoint, out, overrides, faces, force), describe, as_json)


COMMANDS = (export_policy,)

"""`plot`, `compare` and `sweep`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ding_like.entry.commands.training import JOBS
from ding_like.entry.options import FORCE, JSON, OVERRIDES, Count, importing, print_result

_RUNS = click.argument("runs", nargs=-1, required=True, metavar="[NAME=]RUN...")
_SCORE = click.option(
    "--score",
    type=click.Choice(["final", "best", "mean"]),
    default="final",
    show_default=True,
    help="What stands for a run's curve: its last value, its best, or its mean over the budget.",
)
_METRIC = click.option(
    "--metric",
    metavar="NAME",
    help="A measure such as cost, or KIND.KEY in metrics.jsonl.  [default: that of policy.eval.best, or the return]",
)
_MINIMIZE = click.option("--minimize", is_flag=True, help="Lower is better.")
_SUBJECT_TO = click.option(
    "--subject-to", multiple=True, metavar="BOUND", help="A bound on a measure, such as 'violation <= 0.1'."
)


def _curve_options(command: Callable[..., None]) -> Callable[..., None]:
    axes = click.Choice(["env_step", "train_iter", "time"])
    for option in (
        click.option("--smooth", type=Count(), metavar="N", help="Average the last N rows: 100 episodes, or 1."),
        click.option("--x", "axis", type=axes, help="The axis: env steps by default, or updates for offline runs."),
        _SUBJECT_TO,
        _METRIC,
    ):
        command = option(command)
    return command


@click.command()
@_RUNS
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), required=True, help="A .png, .svg or .pdf.")
@_curve_options
@click.option("--title", help="The env's id by default.")
@FORCE
def plot(runs: tuple[str, ...], out: Path, **options: Any) -> None:
    """Draw learning curves, with a band over the seeds of each config. RUN is a run, or a folder of runs."""
    with importing():
        from ding_like.tools.experiments import plotting

    plotting.plot(runs, out, **options)
    click.echo(f"Wrote {out}")


@click.command()
@_RUNS
@_SCORE
@click.option("--at", type=Count(), metavar="X", help="Compare at this point of the axis, not at the runs' ends.")
@_curve_options
@_MINIMIZE
@JSON
def compare(runs: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Print each config's interquartile mean over its seeds, with intervals, and the keys that differ."""
    with importing():
        from ding_like.tools.experiments import comparing

    print_result(lambda: comparing.compare(runs, **options), comparing.describe, as_json)


@click.command()
@click.argument("config")
@click.argument("space", type=click.Path(path_type=Path))
@OVERRIDES
@click.option("--trials", type=Count(), default=20, metavar="N", show_default=True, help="In all, with earlier ones.")
@JOBS
@_SCORE
@_METRIC
@_MINIMIZE
@_SUBJECT_TO
@click.option("--prune/--no-prune", default=True, help="Stop trials that lag behind the median. On by default.")
def sweep(config: str, space: Path, overrides: tuple[str, ...], **options: Any) -> None:
    """Search SPACE for the best settings of CONFIG. The same command continues a sweep that was stopped.

    \b
    SPACE is a file of config keys, each with choices or a range:
    policy.learn.batch_size: [64, 128, 256]
    policy.learn.learning_rate: {low: 1e-4, high: 1e-2, log: true}
    """
    with importing():
        from ding_like.entry.starting import check_early

        check_early(config, overrides)
        from ding_like.tools.experiments import sweeping
        from ding_like.utils.terminal import forgiving_output

    with forgiving_output():
        sweeping.sweep(config, space, overrides, **options)


COMMANDS = (plot, compare, sweep)

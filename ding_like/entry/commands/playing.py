"""The commands that take a trained policy."""

import contextlib
import json
import sys
from pathlib import Path
from typing import Any

import click

from ding_like.entry.options import FORCE, JSON, OVERRIDES, Count, importing, print_result


def _one_run(_ctx: click.Context, _argument: click.Parameter, given: str | Path | None) -> str | Path | None:
    with importing():
        from ding_like.tools.experiments.folders import require_one_run

    if given is not None:
        require_one_run(Path(given))
    return given


RUN_OR_CHECKPOINT = click.argument("run_or_checkpoint", type=click.Path(path_type=Path), callback=_one_run)
_ACTOR = click.argument("actor", metavar="RUN_OR_CHECKPOINT", callback=_one_run)
_ENV = click.option("--env", "env_from", metavar="RUN_OR_CONFIG", help="Whose env random or a function plays.")
_FACES = click.option(
    "--faces",
    type=click.Choice(["raw", "wrapped"]),
    help="If wrappers change observations or actions: whether a function acts in the env without or with them.",
)


@click.command("eval")
@_ACTOR
@OVERRIDES
@click.option("--episodes", type=click.IntRange(min=1), help="Episodes to play.  [default: 10, or all prompts]")
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, help="Picks the episodes.")
@click.option(
    "--baseline", metavar="OTHER", callback=_one_run, help="Compare with random, module:function or another run."
)
@click.option("--sample", is_flag=True, help="Let a policy draw its actions, in place of taking its best.")
@_ENV
@_FACES
@click.option("--video", type=click.Path(path_type=Path), metavar="FILE", help="Record the episodes, as .mp4 or .gif.")
@FORCE
@JSON
def evaluate(actor: str, overrides: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Score a checkpoint, or a run's best one, on fresh episodes. Settings under `env` may be overridden.

    In their place, `random` or module:function names an actor that needs no training.
    """
    with importing():
        from ding_like.tools.scoring import score

    with contextlib.redirect_stdout(sys.stderr):  # What an env prints must not spoil the JSON.
        report = score(actor, overrides, **options)
    click.echo(json.dumps(report.figures) if as_json else report.text)


@click.command()
@_ACTOR
@OVERRIDES
@click.option("--steps", type=Count(), required=True, help="Transitions to record.")
@click.option("--out", type=click.Path(path_type=Path), required=True, help="The dataset's new folder.")
@click.option("--epsilon", type=click.FloatRange(0, 1), default=0.0, help="The share of uniformly random actions.")
@_ENV
@_FACES
@FORCE
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, help="Picks the episodes.")
def collect(actor: str, out: Path, env_from: str | None, faces: str | None, **options: Any) -> None:
    """Play a checkpoint, or a run's best one, and write a Minari dataset. Settings under `env` may be overridden.

    In their place, `random` or module:function names an actor that needs no training.
    """
    with importing():
        from ding_like.recipes.trained.players import Setup
        from ding_like.tools.recording import record

    dataset = record(actor, out=out, setup=Setup(env_from, faces), **options)
    click.echo(
        f"Wrote {len(dataset):,} transitions in {len(dataset.returns):,} episodes, with a mean return of "
        f"{dataset.returns.mean():.4g}, to {out}"
    )


@click.command()
@RUN_OR_CHECKPOINT
@OVERRIDES
@click.option("--data", "file", metavar="FILE", help="The logged data.  [default: the run's own]")
@click.option("--method", type=click.Choice(["fqe", "model_based"]), help="[default: the run's ope.method, or fqe]")
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, help="Seeds the estimator.")
@click.option("--faces", type=click.Choice(["wrapped"]), help="Say that the data is from behind the run's wrappers.")
@JSON
def ope(
    run_or_checkpoint: Path,
    overrides: tuple[str, ...],
    file: str | None,
    method: str | None,
    seed: int,
    faces: str | None,
    as_json: bool,
) -> None:
    """Estimate a checkpoint, or a run's best one, from data. Settings under `data` and `ope` may be overridden."""
    with importing():
        from ding_like.tools.estimating import describe, estimate

    print_result(lambda: estimate(run_or_checkpoint, file, method, seed, overrides, faces), describe, as_json)


@click.command()
@click.argument("first", metavar="A", callback=_one_run)
@click.argument("second", metavar="B", callback=_one_run)
@OVERRIDES
@click.option("--games", type=Count(), default=100, show_default=True, help="Games to play, with the seats rotated.")
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, help="Picks the games.")
@click.option("--random-moves", type=click.IntRange(min=0), default=0, help="Open each game with so many random steps.")
@click.option(
    "--sample", is_flag=True, help="Let stochastic policies draw their moves, in place of playing their best."
)
@JSON
def battle(first: str, second: str, overrides: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Play A against B. Each is a run, a checkpoint, `random`, or a scripted player as module:name.

    The game is that of the first trained side. Settings under `env`, and league.teams, may be overridden.
    """
    with importing():
        from ding_like.tools.battle import describe, fight

    print_result(lambda: fight(first, second, overrides, **options), describe, as_json)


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


COMMANDS = (evaluate, collect, ope, battle, export_policy)

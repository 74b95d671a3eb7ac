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
    help="Score a run by its curve's last value, best value, or mean.",
)
_METRIC = click.option(
    "--metric",
    metavar="NAME",
    help="One of env.info_keys, or KIND.KEY from metrics.jsonl.  [default: as in policy.eval.best, or the return]",
)
_MINIMIZE = click.option("--minimize", is_flag=True, help="Lower is better.")
_SUBJECT_TO = click.option(
    "--subject-to", multiple=True, metavar="BOUND", help="A bound such as 'violation <= 0.1'. May be repeated."
)


def _curve_options(command: Callable[..., None]) -> Callable[..., None]:
    axes = click.Choice(["env_step", "train_iter", "time"])
    for option in (
        click.option(
            "--smooth",
            type=Count(),
            metavar="N",
            help="Average the last N values.  [default: 100 for episodes, else 1]",
        ),
        click.option("--x", "axis", type=axes, help="The x axis.  [default: env steps, or updates for offline runs]"),
        _SUBJECT_TO,
        _METRIC,
    ):
        command = option(command)
    return command


@click.command()
@_RUNS
@click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), required=True, help="A .png, .svg or .pdf file."
)
@_curve_options
@click.option("--title", help="The plot's title.  [default: the env's id]")
@FORCE
def plot(runs: tuple[str, ...], out: Path, **options: Any) -> None:
    """Draw learning curves, with a band over each config's seeds.

    RUN is a run folder, or a folder of runs. NAME= sets its label. Needs the `plot` extra.

    \b
    ding-like plot runs/ppo slower=runs/b --out curves.png
    \f
    Each line is the interquartile mean of a group of runs: the mean without the lowest and highest quarter, rounded
    down. The band is its 95% percentile bootstrap interval. Both end where an unfinished run ends, and the other runs
    continue as thin lines. If the groups differ in one or two keys, the legend shows their values. A metric with a
    bound is drawn in a second panel, with its limit.

    ### How runs are grouped

    `plot` and `compare` look for runs up to three levels down. They read only `config.yaml`, `metrics.jsonl` and
    `result.json`, and work while the runs are training.

    Runs form one group if their configs differ only in `seed`, `exp_name`, or the `runtime` keys `threads`, `progress`,
    `profile` and `snapshot_seconds`. A second run of the same seed is not an independent sample, so it gets its own
    group. A group is named after its folder. `NAME=RUN` renames it, and also separates runs with equal configs, such as
    those of two different scripts.

    ### Metrics and axes

    `--metric` and `--subject-to` default to the config's `policy.eval.best`. A name such as `cost` is read from
    evaluations, or from training episodes if no run has evaluations. `KIND.KEY` selects any number in `metrics.jsonl`.

    | Kind of run | Default metric | Examples of others |
    |---|---|---|
    | Online | The mean return | `episode.episode_return`, `train.total_loss` |
    | Offline | The mean return, or without an env the estimated value | `train.total_loss` |
    | Self-play | The mean return against `league.evaluate_against` | `info.elo` |
    | Language model | The mean reward, or minus the loss on held-out pairs | `text.score`, `text.kl` |

    The x axis is env steps, or updates if more of the runs have those. `--x time` is the seconds that a run has spent.
    Curves are linear between logged points. A run that finished early, by `env.stop_value` for example, keeps its last
    value from there on. An unfinished run has no value beyond its last point.
    """
    with importing():
        from ding_like.tools.experiments import plotting

    plotting.plot(runs, out, **options)
    click.echo(f"Wrote {out}")


@click.command()
@_RUNS
@_SCORE
@click.option("--at", type=Count(), metavar="X", help="Compare at this point of the x axis, instead of the end.")
@_curve_options
@_MINIMIZE
@JSON
def compare(runs: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Compare configs by their scores over several seeds.

    Prints each config's interquartile mean with a 95% interval, and the settings that differ. RUN is a run folder, or a
    folder of runs. NAME= sets its label.

    \b
    ding-like compare runs/ppo runs/slower --score mean
    \f
    Runs are [grouped](#how-runs-are-grouped) and [read](#metrics-and-axes) as for `plot`. Intervals come from 10,000
    bootstrap resamples of the runs, and are the same each time. A single run has no interval.

    - `--score mean` averages over the budget, which rewards learning early. On an axis without a budget, such as
      `time`, it averages over the length of the longest run.
    - `--score best` scores a run by its best checkpoint. It picks lucky evaluations, so it overstates.
    - If some runs are unfinished, all are compared at the last point that those have reached. With `--at`, unfinished
      runs that fall short are left out, with a warning.
    - With a bound, the table counts each config's runs that satisfy it, and names the best config that does.
    - Between different algorithms, the table omits keys that only one config has.

    `--json` has `metric`, `x`, `smooth`, `score`, `at`, `differing_keys` and `configs`. Each config has `name`, `iqm`,
    `interval`, `difference`, `difference_interval`, `settings` and `runs`. Each run has `folder`, `seed`, `score` and
    `stop_reason`. With `--minimize` or a bound, `best` names the winner, and configs and runs have `bounded` and
    `keeps_bounds`.
    """
    with importing():
        from ding_like.tools.experiments import comparing

    print_result(lambda: comparing.compare(runs, **options), comparing.describe, as_json)


@click.command()
@click.argument("config")
@click.argument("space", type=click.Path(path_type=Path))
@OVERRIDES
@click.option(
    "--trials", type=Count(), default=20, metavar="N", show_default=True, help="Total trials, counting earlier ones."
)
@JOBS
@_SCORE
@_METRIC
@_MINIMIZE
@_SUBJECT_TO
@click.option("--prune/--no-prune", default=True, help="Stop trials that lag behind the median. On by default.")
def sweep(config: str, space: Path, overrides: tuple[str, ...], **options: Any) -> None:
    """Search for the best hyperparameters.

    Repeat the command to continue a sweep that was stopped. Needs the `sweep` extra. SPACE is a YAML, JSON or TOML file
    of config keys, each with a list of choices or a range:

    \b
    policy.learn.batch_size: [64, 128, 256]
    policy.learn.learning_rate: {low: 1e-4, high: 1e-2, log: true}
    \f
    ### The search space

    Keys are written as in overrides, dotted or nested. A number replaces a whole schedule, so search the schedule's
    `start` to keep it. Every choice, and both ends of every range, are checked before the first trial.

    | Value | Meaning |
    |---|---|
    | `[a, b, ...]` | One of these. Two numbers are two choices, not a range |
    | `{low: A, high: B}` | Any number from A to B |
    | `log: true` in a range | Uniform on a logarithmic scale |
    | `step: S` in a range | Only A, A + S, ... B |

    A range gives integers if the key takes integers. For an untyped key, such as one under `env.kwargs`, it does so if
    A and B are written as integers.

    ### Sampling and pruning

    Optuna draws the first 10 trials at random, and the rest by TPE. A space with no more points than `--trials` is
    searched in order instead. `--trials` counts complete and pruned trials. A failed trial is reported and replaced,
    and five failures in a row end the sweep.

    Pruning starts once 5 trials are complete. A trial is checked at each tenth of its budget from 30% on. It is pruned
    if its best score so far is below the median of the complete trials at that point. Set
    `policy.eval.evaluator.eval_freq` so that a trial has ten evaluations or more. Trials that end only by `train_epoch`
    are not pruned.

    With a bound, the search steers towards trials that satisfy it, the best of those wins, and nothing is pruned.
    `--jobs` has the same default as for [seeds](#several-seeds). A sweep is sure to be reproducible only with
    `--jobs 1 --no-prune`.

    ### The sweep folder

    The sweep is written to `exp_name`, by default `runs/<CONFIG's name>_sweep`. After Ctrl-C or a kill, the same
    command continues the open trials from their snapshots. The config, the space and the score must be the same.

    - `best.yaml` is the complete config of the best trial so far. If you edit it and a better trial arrives, your
      version is kept as `best_<time>.yaml`.
    - `trial_000/` and so on are runs that `plot`, `compare` and `eval` accept. A pruned trial is treated as unfinished.
      You may delete trials that have ended.
    - `study.db` is the Optuna study `sweep`, in SQLite. Choices are stored as JSON text, or as YAML if they hold a
      `!tuple`.
    - `base.yaml` is a copy of a YAML, JSON or TOML CONFIG, so that editing the original does not affect a running
      sweep.
    """
    with importing():
        from ding_like.entry.starting import check_early

        check_early(config, overrides)
        from ding_like.tools.experiments import sweeping
        from ding_like.utils.terminal import forgiving_output

    with forgiving_output():
        sweeping.sweep(config, space, overrides, **options)


COMMANDS = (plot, compare, sweep)

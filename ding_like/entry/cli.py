"""The `ding-like` command. Heavy imports wait until a command needs them."""

import contextlib
import gc
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from ding_like import __version__

_OVERRIDES = click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")
_JSON = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


class _Count(click.IntRange):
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
_TRACEBACK = click.option(
    "--traceback", is_flag=True, expose_value=False, callback=_note_traceback, help="Show an error's traceback too."
)


@contextlib.contextmanager
def _importing() -> Iterator[None]:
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


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            raise SystemExit(130) from None
        except click.NoSuchOption as error:
            if "--traceback" in (error.possibilities or ()) or ctx.invoked_subcommand not in ("train", "resume"):
                raise
            setting = f"{error.option_name.lstrip('-').replace('-', '_')}=VALUE"
            message = f"No such option: {error.option_name}. Settings take no dashes, as in {setting}."
            raise click.UsageError(message, error.ctx) from None
        except (click.ClickException, click.exceptions.Exit):
            raise
        except Exception as error:
            from ding_like.utils.errors import DingError

            if ctx.meta["traceback"] or not isinstance(error, DingError):
                raise
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
@_TRACEBACK
def main() -> None:
    """Train, resume and evaluate reinforcement-learning agents, from an env, from logs or by self-play."""


@main.command()
@click.argument("config")
@_OVERRIDES
@_TRACEBACK
def train(config: str, overrides: tuple[str, ...]) -> None:
    """Train from CONFIG: a file, a name from `ding-like list`, or an algorithm.

    \b
    ding-like train cartpole_ppo
    ding-like train ppo env.env_id=Acrobot-v1 max_env_step=1e5 exp_name=runs/a
    ding-like train iql data.path=log.csv
    """
    with _importing():
        from ding_like.config import load_config

    _run(load_config(config, overrides))


@main.command()
@click.argument("run", type=click.Path(path_type=Path))
@_OVERRIDES
@_TRACEBACK
def resume(run: Path, overrides: tuple[str, ...]) -> None:
    """Continue RUN from its latest snapshot. To train a finished run further, raise its budget."""
    with _importing():
        from ding_like.entry.runs import config_to_resume

    _run(config_to_resume(run, overrides))


def _run(cfg: Any) -> None:
    from ding_like.entry import pipeline
    from ding_like.entry.runs import check_changes, resume_command, warn_of_live_objects
    from ding_like.framework.snapshot import snapshot_files

    if cfg.runtime.resume:
        check_changes(cfg)
    else:
        warn_of_live_objects(cfg)
    try:
        pipeline.train(cfg)
    except (KeyboardInterrupt, SystemExit):
        if snapshot_files(Path(cfg.exp_name)):
            click.echo(f"Interrupted. Continue with: {resume_command(cfg.exp_name)}", err=True)
        raise
    result = json.loads(Path(cfg.exp_name, "result.json").read_text())
    score = "" if result["eval_value"] is None else f", last evaluation {result['eval_value']:.4g}"
    count = f"{result['env_step']:,} env steps" if "env_step" in result else f"{result['train_iter']:,} updates"
    click.echo(f"Stopped by {result['stop_reason']} at {count}{score}. The run is in {cfg.exp_name}")


@main.command("eval")
@click.argument("run_or_checkpoint", type=click.Path(path_type=Path))
@_OVERRIDES
@_TRACEBACK
@click.option("--episodes", type=click.IntRange(min=1), help="Episodes to play.  [default: 10, or all prompts]")
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, help="Picks the episodes.")
@_JSON
def evaluate(
    run_or_checkpoint: Path, overrides: tuple[str, ...], episodes: int | None, seed: int, as_json: bool
) -> None:
    """Score a checkpoint, or a run's best one, on fresh episodes. Settings under `env` may be overridden."""
    with _importing():
        from ding_like.config.language import is_language_run
        from ding_like.entry import language
        from ding_like.entry.loading import run_config
        from ding_like.entry.scoring import score

    is_language = is_language_run(run_config(run_or_checkpoint))
    with contextlib.redirect_stdout(sys.stderr):  # What an env prints must not spoil the JSON.
        if is_language:
            result = language.score_run(run_or_checkpoint, episodes, seed, overrides)
        else:
            result = score(run_or_checkpoint, episodes or 10, seed, overrides)
    if as_json or is_language:
        click.echo(json.dumps(result) if as_json else language.describe(result))
        return
    cut = f", {result['cut_episodes']} of them cut at the step cap" if result["cut_episodes"] else ""
    click.echo(
        f"Return {result['return_mean']:.2f} +/- {result['return_std']:.2f} over {result['episodes']} episodes{cut} "
        f"on {result['env']} ({result['checkpoint']})"
    )


@main.command()
@click.argument("run_or_checkpoint", type=click.Path(path_type=Path))
@_OVERRIDES
@_TRACEBACK
@click.option("--steps", type=_Count(), required=True, help="Transitions to record.")
@click.option("--out", type=click.Path(path_type=Path), required=True, help="The dataset's new folder.")
@click.option("--epsilon", type=click.FloatRange(0, 1), default=0.0, help="The share of uniformly random actions.")
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, help="Picks the episodes.")
def collect(
    run_or_checkpoint: Path, overrides: tuple[str, ...], steps: int, out: Path, epsilon: float, seed: int
) -> None:
    """Play a checkpoint, or a run's best one, and write a Minari dataset. Settings under `env` may be overridden."""
    with _importing():
        from ding_like.entry.recording import record

    dataset = record(run_or_checkpoint, steps, out, epsilon, seed, overrides)
    click.echo(
        f"Wrote {len(dataset):,} transitions in {len(dataset.returns):,} episodes, with a mean return of "
        f"{dataset.returns.mean():.4g}, to {out}"
    )


@main.command()
@click.argument("run_or_checkpoint", type=click.Path(path_type=Path))
@_OVERRIDES
@_TRACEBACK
@click.option("--data", "file", metavar="FILE", help="The logged data.  [default: the run's own]")
@click.option("--method", type=click.Choice(["fqe", "model_based"]), help="[default: the run's ope.method, or fqe]")
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, help="Seeds the estimator.")
@_JSON
def ope(
    run_or_checkpoint: Path, overrides: tuple[str, ...], file: str | None, method: str | None, seed: int, as_json: bool
) -> None:
    """Estimate a checkpoint, or a run's best one, from data. Settings under `data` and `ope` may be overridden."""
    with _importing():
        from ding_like.entry.estimating import describe, estimate

    with contextlib.redirect_stdout(sys.stderr):  # What a user's module prints must not spoil the JSON.
        result = estimate(run_or_checkpoint, file, method, seed, overrides)
    click.echo(json.dumps(result) if as_json else describe(result))


@main.command()
@click.argument("first", metavar="A")
@click.argument("second", metavar="B")
@_OVERRIDES
@_TRACEBACK
@click.option("--games", type=_Count(), default=100, show_default=True, help="Games to play, with the seats rotated.")
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, help="Picks the games.")
@click.option("--random-moves", type=click.IntRange(min=0), default=0, help="Open each game with so many random steps.")
@click.option(
    "--sample", is_flag=True, help="Let stochastic policies draw their moves, in place of playing their best."
)
@_JSON
def battle(first: str, second: str, overrides: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Play A against B. Each is a run, a checkpoint, `random`, or a scripted player as module:name.

    The game is that of the first trained side. Settings under `env`, and league.teams, may be overridden.
    """
    with _importing():
        from ding_like.entry.battle import describe, fight

    with contextlib.redirect_stdout(sys.stderr):  # What a game prints must not spoil the JSON.
        result = fight(first, second, overrides, **options)
    click.echo(json.dumps(result) if as_json else describe(result))


@main.group()
def data() -> None:
    """Look at datasets."""


@data.command()
@click.argument("file")
@_OVERRIDES
@_TRACEBACK
@_JSON
def info(file: str, overrides: tuple[str, ...], as_json: bool) -> None:
    """Describe FILE as training would read it. Settings under `data` may be given."""
    with _importing():
        from ding_like.entry.data_info import describe, open_dataset

    facts = open_dataset(file, overrides).info()
    click.echo(json.dumps(facts) if as_json else describe(facts))


@main.command("list")
def list_names() -> None:
    """List the algorithms and the shipped configs."""
    from ding_like.config.language import ALGORITHM_KEYS
    from ding_like.config.readers import read_file
    from ding_like.config.shipped import default_configs, shipped_configs

    budgets = {name: read_file(path)[0].get("max_env_step") for name, path in default_configs().items()}
    click.echo(f"Algorithms, for any env.env_id: {', '.join(name for name in budgets if budgets[name])}")
    click.echo(f"Offline, for any data.path: {', '.join(name for name in budgets if not budgets[name])}")
    click.echo(f"Language models, for any policy.model.name: {', '.join(ALGORITHM_KEYS)}\n\nConfigs:")
    rows: list[Any] = []
    for name, path in shipped_configs().items():
        cfg = read_file(path)[0]
        env = cfg["env"].get("env_id") or cfg["env"].get("type") or cfg["policy"]["model"]["name"]
        count, unit = (cfg["max_env_step"], "steps") if "max_env_step" in cfg else (cfg["max_train_iter"], "updates")
        rows.append((name, cfg["policy"]["type"], env, f"{int(count):>10,} {unit}"))
    widths = [max(len(row[column]) for row in rows) + 2 for column in range(3)]
    for *names, budget in rows:
        click.echo(f"  {''.join(map(str.ljust, names, widths))}{budget}")

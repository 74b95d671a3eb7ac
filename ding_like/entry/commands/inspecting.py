"""`check` and `show`."""

import contextlib
import sys

import click

from ding_like.entry.options import JSON, OVERRIDES, Count, importing, print_result


@click.command()
@click.argument("env")
@OVERRIDES
@click.option("--steps", type=Count(), default=2500, show_default=True, help="Random steps in each of two envs.")
@click.option(
    "--seconds",
    type=click.FloatRange(min=0, min_open=True),
    default=60,
    show_default=True,
    help="A slow env takes fewer steps, so as to be done in about this time.",
)
@JSON
def check(env: str, overrides: tuple[str, ...], steps: int, seconds: float, as_json: bool) -> None:
    """Try ENV, and name what would hurt learning. Exits with 1 if it has a fault.

    ENV is a Gymnasium or PettingZoo id, module:name, a registered type, a config or a run.

    \b
    ding-like check my_env:Maze env.kwargs.size=8
    ding-like check my_config.yaml
    """
    with importing():
        from ding_like.tools.inspecting import check as checking

    report = print_result(lambda: checking.check(env, overrides, steps, seconds), checking.describe, as_json)
    if report["faults"]:
        raise click.exceptions.Exit(1)


@click.command()
@click.argument("config")
@OVERRIDES
def show(config: str, overrides: tuple[str, ...]) -> None:
    """Print CONFIG in full, with each key's meaning, and then its pipeline. The output is itself a YAML config.

    CONFIG is whatever `train` takes, or a run.

    \b
    ding-like show cartpole_ppo
    ding-like show sac env.env_id=Pendulum-v1 > my_config.yaml
    """
    with importing():
        from ding_like.entry.starting import load_checked
        from ding_like.tools.experiments.folders import config_source

    with contextlib.redirect_stdout(sys.stderr):  # What an env prints must not spoil the YAML.
        cfg = load_checked(config_source(config), overrides)
    from ding_like.tools.inspecting.show import annotated_config, describe_pipeline

    click.echo(annotated_config(cfg))  # First, as it helps with mending a pipeline that is refused.
    with contextlib.redirect_stdout(sys.stderr):
        pipeline = describe_pipeline(cfg)
    click.echo(f"\n{pipeline}")


COMMANDS = (check, show)

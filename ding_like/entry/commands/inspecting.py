"""`check` and `show`."""

import contextlib
import sys

import click

from ding_like.entry.options import JSON, OVERRIDES, Count, importing, print_result


@click.command()
@click.argument("env")
@OVERRIDES
@click.option("--steps", type=Count(), default=2500, show_default=True, help="Steps to take in each copy of the env.")
@click.option(
    "--seconds",
    type=click.FloatRange(min=0, min_open=True),
    default=60,
    show_default=True,
    help="Take fewer steps if the env is slow, to finish in about this time.",
)
@JSON
def check(env: str, overrides: tuple[str, ...], steps: int, seconds: float, as_json: bool) -> None:
    """Test an env for problems that would hurt learning.

    Plays two copies of ENV with random legal actions, and suggests a fix for each problem. ENV is a Gymnasium or
    PettingZoo id, module:name, a registered type, a config or a run folder. The exit status is 1 if the env has a fault
    or cannot be built.

    \b
    ding-like check my_env:Maze env.kwargs.size=8
    ding-like check my_config.yaml
    \f
    | Check | Level | Problem |
    |---|---|---|
    | `steps` | Fault | The env raises or hangs, or its mask allows no action |
    | `finite` | Fault | An observation or a reward holds NaN or infinity |
    | `spaces` | Fault | An observation has the wrong shape or is out of bounds, or `reset` gives no mask |
    | `spaces` | Warning | Box actions lack a bound |
    | `arrays` | Fault | The env overwrites an observation that a wrapper keeps, as `FrameStackObservation` does |
    | `arrays` | Warning | It overwrites an observation that no wrapper keeps. Only plain envs are checked for this |
    | `time limit` | Fault | An episode outlasts the declared limit |
    | `time limit` | Warning | No limit is declared, and an episode does not end |
    | `time limit` | Warning | All episodes terminate at the same step, and the observation has no clock |
    | `scale` | Fault | The env has a wrapper that training does not accept |
    | `scale` | Warning | An observation entry has a root mean square above 100, or varies but stays below 0.001 |
    | `scale` | Warning | The mean absolute reward is above 1,000 |
    | `seeding` | Fault | New envs give different results for the same seeds and actions |
    | `resume` | Fault | The state cannot be saved, or restored envs diverge although the resume is reported as exact |
    | `resume` | Warning | A resume would be inexact, and would say so |

    The env runs in the manager that training would use. Scales are not checked where `policy.obs_norm` or
    `policy.reward_norm` normalises them. Random play tests only the states that it reaches, and resuming is tried from
    one snapshot. The seeding and resume checks take steps beyond `--steps`. A step that hangs ends at
    `env.manager.step_timeout`.

    `--json` has `env`, `spaces`, `steps`, `episodes`, `faults`, `warnings` and `findings`. Each finding has `check`,
    `status` (`ok`, `warning`, `fault` or `skipped`), `message`, and the fix under `cure`.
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
    """Print a complete config, with each key's meaning.

    CONFIG is anything that `train` takes, or a run folder. The output is YAML that loads as the same config. It ends
    with the pipeline, as comments.

    \b
    ding-like show cartpole_ppo
    ding-like show sac env.env_id=Pendulum-v1 > my_config.yaml
    \f
    The output includes `exp_name` and the model's shapes. Model arguments that are not set appear as comments, with
    their defaults. Each middleware is listed with its role and the context keys that it declares. For a `Config` class
    of your own, a key's meaning is the docstring under its field.

    Nothing is trained, and no run folder is made. The envs, networks and middleware are built, including yours, so
    middleware in the wrong order gives the same error as in `train`. If the config names no env or data, a placeholder
    is used. For a language model, nothing is built, read or downloaded.
    """
    with importing():
        from ding_like.entry.starting import load_checked
        from ding_like.tools.experiments.folders import config_source

    with contextlib.redirect_stdout(sys.stderr):  # What an env prints must not spoil the YAML.
        cfg = load_checked(config_source(config), overrides)
    from ding_like.tools.inspecting.show import annotated_config, describe_pipeline

    click.echo(annotated_config(cfg))  # First, as it helps with fixing a pipeline that is refused.
    with contextlib.redirect_stdout(sys.stderr):
        pipeline = describe_pipeline(cfg)
    click.echo(f"\n{pipeline}")


COMMANDS = (check, show)

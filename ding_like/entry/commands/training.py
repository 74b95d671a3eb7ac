"""`train`, `resume` and `launch`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ding_like.entry.options import OVERRIDES, Count, importing
from ding_like.paths import anchored
from ding_like.tools.experiments.seed_list import seed_range

if TYPE_CHECKING:
    from ding_like.config.tree import CompleteConfig

JOBS = click.option("--jobs", "at_once", type=Count(), metavar="N", help="Runs at a time; by default, as cores allow.")


@click.command()
@click.argument("config")
@OVERRIDES
@click.option("--seeds", type=seed_range, metavar="LIST", help="Train these side by side, as in 0-4 or 1,5,7.")
@JOBS
def train(config: str, overrides: tuple[str, ...], seeds: list[int] | None, at_once: int | None) -> None:
    """Train from CONFIG: a file, a name from `ding-like list`, or an algorithm.

    \b
    ding-like train cartpole_ppo
    ding-like train ppo env.env_id=Acrobot-v1 max_env_step=1e5 exp_name=runs/a
    ding-like train iql data.path=log.csv
    ding-like train cartpole_ppo --seeds 0-4
    """
    if at_once and seeds is None:
        raise click.UsageError("--jobs counts the seeds that train at a time. Add --seeds, or leave it out.")
    with importing():
        from ding_like.entry.starting import check_early, load_checked
        from ding_like.utils.terminal import forgiving_output

    with forgiving_output():
        if seeds is None:
            _run(load_checked(config, overrides))
        else:
            with importing():
                check_early(config, overrides)
                from ding_like.tools.experiments.seeds import train_seeds

            train_seeds(config, overrides, seeds, at_once)


@click.command()
@click.argument("run", type=click.Path(path_type=Path))
@OVERRIDES
@JOBS
def resume(run: Path, overrides: tuple[str, ...], at_once: int | None) -> None:
    """Continue RUN, or every seed in it, from the latest snapshot. To train further, raise the budget."""
    with importing():
        from ding_like.entry.starting import check_early

        if overrides and (run / "config.yaml").is_file():
            check_early(run / "config.yaml", overrides)
        from ding_like.recipes.runs import config_to_resume
        from ding_like.tools.experiments.folders import holds
        from ding_like.utils.terminal import forgiving_output

    kind = None if (run / "config.yaml").exists() else holds(run)
    if kind == "a sweep":
        raise click.ClickException(f"{run} holds a sweep. To continue it, repeat its `ding-like sweep` command.")
    if at_once and kind is None:
        raise click.UsageError(f"--jobs is for a folder that `train --seeds` made, which {run} is not. Leave it out.")
    with forgiving_output():
        if kind is None:
            _run(config_to_resume(run, overrides))
        else:
            from ding_like.tools.experiments.seeds import resume_seeds

            resume_seeds(run, overrides, at_once)


def _run(cfg: "CompleteConfig") -> None:
    from ding_like import recipes
    from ding_like.config.run_folder.folder import resume_command, start_if_never_begun
    from ding_like.framework.snapshot import snapshot_files
    from ding_like.recipes.runs import warn_of_live_objects
    from ding_like.tools.experiments.folders import holds

    start_if_never_begun(cfg)
    if not cfg.runtime.resume:
        if kind := holds(cfg.exp_name):
            raise click.ClickException(f"{cfg.exp_name} holds {kind}. Choose another folder with exp_name=...")
        warn_of_live_objects(cfg)
    try:
        recipes.train(cfg)
    except (KeyboardInterrupt, SystemExit):
        if snapshot_files(anchored(cfg.exp_name)):
            click.echo(f"Interrupted. Continue with: {resume_command(cfg.exp_name)}", err=True)
        raise
    result = json.loads((anchored(cfg.exp_name) / "result.json").read_bytes())
    score = "" if result["eval_value"] is None else f", last evaluation {result['eval_value']:.4g}"
    count = f"{result['env_step']:,} env steps" if "env_step" in result else f"{result['train_iter']:,} updates"
    click.echo(f"Stopped by {result['stop_reason']} at {count}{score}. The run is in {cfg.exp_name}")


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("script", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[ARGUMENT]...")
@click.option("--collectors", type=int, help="Processes that collect.")
@click.option("--learners", type=int, help="Processes that share each batch.  [default: 1]")
@click.option("--address", help="The Ray cluster, as host:port or auto.  [default: a private one on this machine]")
@click.option("--resources", multiple=True, metavar="ROLE.KEY=N", help="As in collector.cpus=2 or learner.gpus=1.")
@click.option("--ship", multiple=True, metavar="GLOB", help="Files for the cluster, besides code and configs.")
@click.option("--start-timeout", type=float, help="Seconds to wait for room on the cluster.  [default: 300]")
def launch(script: Path, arguments: tuple[str, ...], resources: tuple[str, ...], **options: object) -> None:
    """Run SCRIPT's pipeline on Ray, with a learner, an evaluator and collectors. The script gets the ARGUMENTs.

    \b
    ding-like launch train.py --collectors 4 max_env_step=1e5
    """
    with importing():
        from ding_like.recipes.on_ray import launch_script

    launch_script(script, arguments, options, resources)


COMMANDS = (train, resume, launch)

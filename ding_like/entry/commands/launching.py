"""`launch`."""

from pathlib import Path

import click

from ding_like.entry.options import importing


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
        from ding_like.recipes.on_ray import launch_script, placement_of

    launch_script(script, arguments, placement_of(options, resources))


COMMANDS = (launch,)

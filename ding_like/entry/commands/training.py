"""`train` and `resume`."""

import json
from pathlib import Path
from typing import Any

import click

from ding_like.entry.options import OVERRIDES, TRACEBACK, importing


@click.command()
@click.argument("config")
@OVERRIDES
@TRACEBACK
def train(config: str, overrides: tuple[str, ...]) -> None:
    """Train from CONFIG: a file, a name from `ding-like list`, or an algorithm.

    \b
    ding-like train cartpole_ppo
    ding-like train ppo env.env_id=Acrobot-v1 max_env_step=1e5 exp_name=runs/a
    ding-like train iql data.path=log.csv
    """
    with importing():
        from ding_like.config import load_config

    _run(load_config(config, overrides))


@click.command()
@click.argument("run", type=click.Path(path_type=Path))
@OVERRIDES
@TRACEBACK
def resume(run: Path, overrides: tuple[str, ...]) -> None:
    """Continue RUN from its latest snapshot. To train a finished run further, raise its budget."""
    with importing():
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


COMMANDS = (train, resume)

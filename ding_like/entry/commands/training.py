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

JOBS = click.option(
    "--jobs", "at_once", type=Count(), metavar="N", help="How many runs train at once.  [default: as cores allow]"
)


@click.command()
@click.argument("config")
@OVERRIDES
@click.option("--seeds", type=seed_range, metavar="LIST", help="Train one run per seed, as in 0-4 or 0,2,10-12.")
@JOBS
def train(config: str, overrides: tuple[str, ...], seeds: list[int] | None, at_once: int | None) -> None:
    """Start a training run.

    CONFIG is an algorithm, a config file, or a built-in config from `ding-like list`. An algorithm also needs an env
    (env.env_id=...) or, if it is offline, a dataset (data.path=...).

    \b
    ding-like train cartpole_ppo
    ding-like train ppo env.env_id=Acrobot-v1 max_env_step=1e5 exp_name=runs/a
    ding-like train iql data.path=log.csv
    ding-like train cartpole_ppo --seeds 0-4
    \f
    The run ends at `max_env_step`, `max_train_iter` or `env.stop_value`. With none of them, it runs until you interrupt
    it. Add `runtime.resume=true` to make the same command continue its run.

    `train`, `resume`, `show` and `sweep` check the settings before they import torch. Checks that need the env, the
    data or the network come afterwards. A command that fails these checks leaves its folder free for another try.

    ### The run folder

    The run is written to `exp_name`, by default `runs/<CONFIG's name>_seed<seed>`. That folder must not hold a run or a
    `config.yaml` already. A run writes only the following names.
    [Language models](../how-to/language-models.md) have a layout of their own.

    | Path | Content |
    |---|---|
    | `config.yaml` | Every setting, with overrides and defaults applied |
    | `config_data/` | Arrays and long lists from the settings, if there are any |
    | `metrics.jsonl` | One JSON object per line, whose `kind` is `episode`, `train`, `eval`, `info` or `fault` |
    | `events.out.tfevents.*` | TensorBoard's logs |
    | `ckpt/eval.pth.tar` | The policy at its best evaluation |
    | `ckpt/final.pth.tar` | The policy when the run stopped |
    | `snapshot/` | The last two snapshots of the full training state, for `resume` |
    | `result.json` | A summary, written when the run stops without an error |
    | `league.json` | In self-play: the ratings and the payoff table |
    | `profile.json` | With `runtime.profile=true`: where the time went |
    | `wandb.json`, `wandb/` | With `wandb_logger`: the run's id at Weights & Biases, and wandb's own files |
    | `output.log` | For one of several seeds, or a sweep's trial: what the run printed |
    | `.lock` | Keeps a second process out during training. The file may remain afterwards |

    | Key in `result.json` | Meaning |
    |---|---|
    | `env_step`, `env_episode`, `train_iter` | The numbers of env steps, finished episodes and updates |
    | `trained_env_step` | The number of rows sampled. In an offline run, it replaces `env_step` and `env_episode` |
    | `total_step` | The index of the pipeline's last iteration, from 0 |
    | `eval_value` | The mean return of the latest evaluation, which may not be the best. `null` if there was none |
    | `last_eval_iter` | The update at which that evaluation ran, or -1 |
    | `stop_reason` | `max_env_step`, `max_train_iter`, `stop_value`, `interrupted`, or a middleware's own reason |
    | `inexact_resume` | Only after an [inexact resume](../explanations/resuming.md): the reasons |

    ### Several seeds

    With `--seeds`, each seed is an ordinary run in its own process, and its output is prefixed with `seed N |`. The
    runs go to `seed0/`, `seed1/` and so on inside `exp_name`, by default `runs/<CONFIG's name>`. `base.yaml` and
    `seeds.json` there hold the config and the seeds for runs that have yet to start. A `.py` config is read from its
    original place.

    | If | Then |
    |---|---|
    | A seed fails | The others continue. The command lists the causes and exits with status 1 |
    | Ctrl-C, SIGTERM or SIGHUP arrives | Every running seed saves and stops. A second signal stops them unsaved |
    | The command is killed | Its seeds save and stop |
    | The folder is moved | The seeds save, and continue in the new place. So do a sweep's trials |
    | The folder is deleted | Running seeds save beside it, as in `runs/ppo_seed0_<time>`. The exit status is 1 |
    | You repeat the command with other `--seeds` | They are added to the folder. The config must be the same |

    By default, `--jobs` is the number of usable cores divided by the cores that one run needs. A run needs its
    `runtime.threads` or its env workers, times its Ray collectors and learners. With `policy.cuda` or a language model,
    the default is 1.

    Parallel runs get one thread each, and language models get an equal share of the cores. For a large network, set
    `runtime.threads` yourself. With the same number of threads, a seed gives the same result as it does alone.
    """
    if at_once and seeds is None:
        raise click.UsageError("--jobs sets how many seeds train at once. Add --seeds, or leave it out.")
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
    """Continue a run from its latest snapshot.

    RUN is a run folder, or a folder that `train --seeds` made. To train a finished run further, raise its budget.

    \b
    ding-like resume runs/a
    ding-like resume runs/a max_env_step=2e5
    \f
    For a folder of seeds, this continues the unfinished seeds and starts those that were waiting. Overrides apply to
    every seed, including finished ones. They cannot change the model, the algorithm or the env. See
    [the guide to resuming](../how-to/resume.md).
    """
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
@click.option("--collectors", type=int, help="How many processes collect rollouts.")
@click.option("--learners", type=int, help="How many processes share each batch.  [default: 1]")
@click.option("--address", help="The Ray cluster, as host:port or auto.  [default: a private one on this machine]")
@click.option("--resources", multiple=True, metavar="ROLE.KEY=N", help="What a role reserves, as in learner.gpus=1.")
@click.option("--ship", multiple=True, metavar="GLOB", help="Files to send to the cluster, besides code and configs.")
@click.option("--start-timeout", type=float, help="Seconds to wait for room on the cluster.  [default: 300]")
def launch(script: Path, arguments: tuple[str, ...], resources: tuple[str, ...], **options: object) -> None:
    """Run a training script on several processes with Ray.

    SCRIPT's pipeline is split between a learner, an evaluator and collectors. The ARGUMENTs are passed to the script.
    Put `--` before one that has the name of an option below.

    \b
    ding-like launch train.py --collectors 4 max_env_step=1e5
    \f
    The options match the [`runtime` keys](config.md#runtime) of the same names.
    See [the guide to several machines](../how-to/several-machines.md).
    """
    with importing():
        from ding_like.recipes.on_ray import launch_script

    launch_script(script, arguments, options, resources)


COMMANDS = (train, resume, launch)

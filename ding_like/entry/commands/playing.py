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
_ENV = click.option(
    "--env", "env_from", metavar="RUN_OR_CONFIG", help="For `random` or a function: take the env from here."
)
_FACES = click.option(
    "--faces",
    type=click.Choice(["raw", "wrapped"]),
    help="Whether your function expects the env without its wrappers (raw) or with them (wrapped).",
)


@click.command("eval")
@_ACTOR
@OVERRIDES
@click.option(
    "--episodes", type=click.IntRange(min=1), metavar="N", help="Episodes to play.  [default: 10, or all prompts]"
)
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, help="Seed of the episodes.")
@click.option(
    "--baseline", metavar="OTHER", callback=_one_run, help="Compare with `random`, module:function or another run."
)
@click.option("--sample", is_flag=True, help="Sample actions, as at the end of training.")
@_ENV
@_FACES
@click.option("--video", type=click.Path(path_type=Path), metavar="FILE", help="Record the episodes, as .mp4 or .gif.")
@FORCE
@JSON
def evaluate(actor: str, overrides: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Score a policy on new episodes.

    RUN_OR_CHECKPOINT is a run folder, whose best checkpoint is used, or a checkpoint file. It can also be `random`, or
    your own controller as module:function. Settings under `env` change the env.

    \b
    ding-like eval runs/a --episodes 20 --baseline random
    ding-like eval rules:thermostat --env room.yaml
    \f
    For a run, this reads `ckpt/eval.pth.tar`, or `ckpt/final.pth.tar` if there is none. `RUN/ckpt` selects the same
    file, but is treated as a checkpoint, so the run's `config.yaml` is not trusted. The policy acts deterministically,
    on seeds that differ from those of training and its evaluations.

    | Override | Effect |
    |---|---|
    | `env.KEY=VALUE` | Changes the env. The spaces must stay the same, except for an offline policy's action bounds |
    | `policy.model.type=module:Class` | Names your own model. Other keys under `policy.model` go to its constructor |
    | `policy.type`, `policy.import_names` | Name your own algorithm, or the modules that register it |
    | `policy.functions.NAME=module:name` | Names a function that a script had set on the policy |

    ### Which env is used

    `eval` builds the env that the config names, and prints which one it scored. It stops if a script trained the policy
    in a different env, or if it cannot tell. In that case, pass `env.env_id=module:name` with a function that builds
    the script's env, or repeat the config's `env.env_id`. A checkpoint of format 1 does not describe its env. Outside
    its run folder, it is scored on the env of its stored config.

    A language model is scored on the prompts that its run held out, or on all of `env.eval_prompts=FILE`. It takes the
    options `--episodes`, `--seed` and `--json`, and reports the untrained model under `start`. Changing `env.holdout`
    or `env.n_evaluator_episode` would mix held-out and training prompts. `eval` and `resume` therefore allow that only
    together with `env.eval_prompts`.

    ### Baselines

    | A baseline can be | Example | Notes |
    |---|---|---|
    | Uniformly random legal actions | `random` | |
    | A function of one observation | `rules:thermostat` | Observations and actions are in the env's own units |
    | A class or object with `__call__` | `rules:PID` | Its `reset()` is called before each episode |
    | A run or a checkpoint | `runs/b` | |

    If the function has a parameter `rng`, it gets a seeded NumPy generator. A parameter `action_mask` gets the env's
    mask. `--faces` is needed only if the env has wrappers that change observations or actions.

    ### JSON output

    | Key | Meaning |
    |---|---|
    | `return_mean`, `_std`, `_min`, `_max` | The return's statistics. Each of `env.info_keys` has the same four |
    | `episodes`, `cut_episodes` | The number played, and how many of them `env.max_eval_episode_steps` ended |
    | `env`, `checkpoint` | What was scored |
    | `baseline` | The baseline's own figures, as in `baseline.return_mean` |
    | `difference` | Policy minus baseline, as in `difference.return`: `mean`, `low` and `high` of the 95% interval |
    | `video`, `frames` | With `--video`: the file, and its number of frames |

    Anything that the env prints goes to standard error.

    ### Video

    `--video` needs the `video` extra, but no screen. It records the scored episodes one after another. Frames stream to
    ffmpeg, so memory does not grow with the length. With `--force`, an old file is replaced once the new one is
    complete.

    - **Rendering.** The env is built with `render_mode="rgb_array"` if it accepts that. `render()` must return grey,
      RGB or RGBA arrays of one size, as bytes or as floats from 0 to 1. Old Gym's `render(mode)` works too. A `BaseEnv`
      without `render` is recorded through its `_env`.
    - **Frames.** There is one after the reset and one after each step. Pictures under 200 pixels are enlarged. The rate
      is the env's `metadata["render_fps"]`, or 30. Above 50, a gif drops frames.
    - **Scores.** They equal those without `--video`, unless `render()` uses the env's random generator, or several
      evaluation envs share a global one.
    - **Env managers.** `subprocess` envs run in the main process. `vector` and `envpool` are replaced by Gymnasium's
      single env, with a warning that its episodes may differ.
    - **MuJoCo.** Without a screen, it renders through the system's EGL library. `MUJOCO_GL=osmesa` is not tested.
    - **Not supported.** Games, language models, batched envs and vector factories. For the last two, name a single env
      with the same spaces, as in `env.type=null env.env_id=CartPole-v1`.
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
@click.option("--out", type=click.Path(path_type=Path), required=True, help="A new folder for the dataset.")
@click.option("--epsilon", type=click.FloatRange(0, 1), default=0.0, help="Probability of a random legal action.")
@_ENV
@_FACES
@FORCE
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, help="Seed of the episodes.")
def collect(actor: str, out: Path, env_from: str | None, faces: str | None, **options: Any) -> None:
    """Record a policy's steps as a Minari dataset.

    RUN_OR_CHECKPOINT and the settings are the same as for `eval`, so `random` and module:function work too.

    \b
    ding-like collect runs/a --steps 1000 --out datasets/acrobot/first-v0
    \f
    One env is played for exactly `--steps` steps. If that cuts an episode short, the episode is marked as truncated.
    Actions are deterministic unless you set `--epsilon`, and are stored as the env received them. Each step's
    `env.info_keys` go into Minari's `infos`. All steps are held in memory until they are written.

    With `MINARI_DATASETS_PATH=datasets`, Minari opens the example above as `acrobot/first-v0`.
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
@click.option(
    "--method",
    type=click.Choice(["fqe", "model_based"]),
    help="The estimator.  [default: the run's ope.method, or fqe]",
)
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, help="Seed of the estimator.")
@click.option(
    "--faces", type=click.Choice(["wrapped"]), help="Confirm that the data was logged with the run's wrappers."
)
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
    """Estimate a policy's value from logged data, without an env.

    RUN_OR_CHECKPOINT is a run folder, whose best checkpoint is used, or a checkpoint file. Settings under `data` and
    `ope` may be given. An offline run supplies its own data and settings by default.

    \b
    ding-like ope runs/a --data log.csv ope.discount=0.9
    \f
    If the run's wrappers change observations or actions, the data must have been logged with the same wrappers, as
    `collect` does. Confirm that with `--faces wrapped`.

    `--json` has `estimate`, `method`, `discount`, `warnings` and these diagnostics:

    - **Both methods**
        - `action_distance`: the root mean squared distance from the logged actions, on the scale [-1, 1]. For discrete
          actions, the fraction that differ.
        - `starts`: the number of states that the estimate averages over.
    - **`fqe`**
        - `spread`: the gap between the lowest and highest critic's estimate. Critics that agree can still all be wrong.
        - `td_error`: the root mean squared TD error of the fitted critics.
        - `rows`, `updates`: the size of the sample, and the number of updates.
    - **`model_based`**
        - `episode_steps`: the longest rollout. Later rewards are left out. The default covers 95% of the discounted
          future.
        - `standard_error`: that of the mean over the rollouts. It does not include the model's own error.
        - `model_error`: the error on the 10% of rows that are held out. 0 is perfect, and 1 is no better than a
          constant. `obs_error` and `reward_error` are in the data's units.
        - `disagreement`, `rollout_disagreement`: how much the ensemble's members differ, on held-out rows and in the
          rollouts. If the second is much larger, the rollouts have left the data.
    """
    with importing():
        from ding_like.tools.estimating import describe, estimate

    print_result(lambda: estimate(run_or_checkpoint, file, method, seed, overrides, faces), describe, as_json)


@click.command()
@click.argument("first", metavar="A", callback=_one_run)
@click.argument("second", metavar="B", callback=_one_run)
@OVERRIDES
@click.option("--games", type=Count(), default=100, show_default=True, help="Games to play, with the seats rotated.")
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, help="Seed of the games.")
@click.option(
    "--random-moves", type=click.IntRange(min=0), default=0, help="Start each game with this many random moves."
)
@click.option("--sample", is_flag=True, help="Sample moves as in training. Q-learning stays greedy.")
@JSON
def battle(first: str, second: str, overrides: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Play two policies against each other in a game.

    A and B are each a run folder, a checkpoint, `random`, or a scripted player as module:name. A run plays with its
    best checkpoint. The game is the one that the first trained side learned. Settings under `env`, and league.teams,
    change it.

    \b
    ding-like battle runs/a random --games 200
    \f
    A takes each seat or team in turn, and B takes all the others, so a policy must fit every seat. A wins if its return
    is the highest, and draws if it shares the highest. If all seats are one team, B never plays, and only the return is
    informative. A game that reaches `env.max_eval_episode_steps` is scored by the returns so far.

    The games use seeds that training and its evaluations did not. The score counts a draw as half a win. The 95%
    intervals are Wilson's for the score and the normal one for the return. Two deterministic sides may repeat the same
    game, which makes the intervals meaningless. The command then warns you to add `--random-moves` or `--sample`.

    `--json` has `games`, `wins`, `draws`, `losses`, `score`, `score_interval`, `return_mean` and `return_interval`, and
    the same for each seat under `by_seat`. It also has `distinct_games`, `cut_games`, `a`, `b` and `env`.
    """
    with importing():
        from ding_like.tools.battle import describe, fight

    print_result(lambda: fight(first, second, overrides, **options), describe, as_json)


@click.command("export")
@RUN_OR_CHECKPOINT
@OVERRIDES
@click.option("--out", type=click.Path(path_type=Path), required=True, metavar="FILE", help="A .onnx, .c or .pt2 file.")
@click.option(
    "--faces",
    type=click.Choice(["raw", "wrapped"]),
    help="Whether you will use the file without the run's env wrappers (raw) or with them (wrapped).",
)
@FORCE
@JSON
def export_policy(
    run_or_checkpoint: Path, overrides: tuple[str, ...], out: Path, faces: str | None, force: bool, as_json: bool
) -> None:
    """Write a policy as ONNX, C or a torch program.

    The file maps the env's observations to its actions, and runs without ding_like. RUN_OR_CHECKPOINT is a run folder,
    whose best checkpoint is used, or a checkpoint file.

    \b
    ding-like export runs/a --out policy.onnx
    \f
    For a model of your own, give the same `policy.*` overrides as for [`eval`](#eval). The command prints the file's
    inputs and outputs. [Deploy a policy](../how-to/deploy.md) has examples.

    An ONNX file has opset 20, with the weights inside. For a `.pt2` file, `torch.export.load(file).module()` takes a
    dict of input tensors and returns a dict of outputs. The ONNX metadata, or the extra file `ding_like.json` in a
    `.pt2`, holds the algorithm's name, a format `version` and your choice of `faces`. If the policy learned from a
    table, it also lists the `columns` of `obs` in order, as JSON.

    ### Inputs and outputs

    In ONNX and `.pt2`, the first axis of each is the batch, of any size.

    | Name | Present | Type |
    |---|---|---|
    | `obs` | If the observation is one array or number | See below |
    | `obs.KEY`, `obs.0`, `obs.KEY.INNER` | For each leaf of a Dict or Tuple | See below |
    | `action_mask` | If the policy was trained with a mask | The mask's own, usually int8. Nonzero is legal |
    | `state` | For a recurrent policy, and for MOPP's plan | float32. Zeros at first, then the last `next_state` |
    | `action` (output) | Always | The action space's type and shape |
    | `next_state` (output) | With `state` | float32 |

    Observations are float32 for any float Box, and int64 for Discrete and MultiDiscrete. Other spaces keep their own
    type, such as uint8 for pixels. If a Dict holds only `action_mask` and `observation`, the latter is named `obs`.
    Actions are in the env's own units, even with `env.act_scale`.

    A category outside its space, or a mask that allows nothing, gives a meaningless action. So does NaN or
    infinity in ONNX and `.pt2`.

    ### Exporting wrappers

    With `--faces wrapped`, the file contains no wrapper. With `--faces raw`, it can contain `RescaleAction`,
    `ClipAction`, any `ActionWrapper` that offers Discrete actions, `RescaleObservation`, `FlattenObservation`,
    `ReshapeObservation`, `FilterObservation`, and `DtypeObservation` of a Box. Any other wrapper is an error. An env's
    own preprocessing, such as Atari's frame stack, is never part of the file.

    ### C files

    - **Arguments.** `policy_act` acts on one observation. It takes the scratch memory, then flat arrays: the
      observation, `action_mask` and `state` where present, and `action`. The header gives each array's type, shape and
      range.
    - **Result.** It returns 0. If the observation holds NaN or infinity, it returns 1 and leaves `action` and `state`
      unchanged. No input value can make it read or write outside its arrays.
    - **Recurrent state.** Zero `state` when an episode starts. Each call replaces it with the next state.
    - **Memory.** The weights are `static const` with their exact values, so they can stay in flash. Only
      `policy_scratch` and your arrays are written. There is no heap, recursion or writable global. The command prints
      the sizes of the weights and the scratch memory.
    - **Names.** They start with the file's name, so several policies link into one program: `left.c` has `left_act` and
      `LEFT_OBS_SIZE`. In arguments, anything but an ASCII letter or digit becomes `_`, so `obs.speed` is `obs_speed`.
    - **Macros.** The header has `POLICY_FORMAT_VERSION`, `POLICY_ALGORITHM`, and `POLICY_FACES` if you chose one.
      Through `POLICY_CHECKSUM`, the source rejects the header of another export. A comment lists a table's columns.
    - **Building.** The code needs `<stdint.h>` and at most libm, and C++ can include the header. gcc and clang build it
      without warnings under `-std=c99 -pedantic -Wall -Wextra`, also for Cortex-M and RISC-V. Do not use `-ffast-math`,
      because masks and the input check rely on infinity and NaN.
    - **Speed.** The code is plain float32 loops, without vector instructions or quantisation.
    - **Layers.** Dense, convolution, pooling, normalisation and recurrent layers work, as do the usual activations,
      indexing and sorting. Transposed convolution and upsampling do not.

    `--force` covers the header too. The tests run an export on an emulated 32-bit Arm, but on no real controller.

    ### How an export is verified

    Before it writes anything, the command loads the export in onnxruntime, in torch or as compiled C. For C it uses the
    same compiler as [training](../explanations/executors.md). It compares the export with the policy on 256 random
    observations, in batches of 1, 2 and 29, over 8 steps. That takes a long time for MOPP's planner in C.

    Discrete actions must be equal. Floats must agree within 1e-4 times the sum of their size and half the action's
    range. Two rows may differ, because rounding decides between tied actions. If the check fails, an existing file is
    untouched.
    """
    with importing():
        from ding_like.tools.export import describe, export

    print_result(lambda: export(run_or_checkpoint, out, overrides, faces, force), describe, as_json)


COMMANDS = (evaluate, collect, ope, battle, export_policy)

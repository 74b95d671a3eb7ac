"""The rules for snapshots: what they save, and when a resumed run is exact.

This package converts the state of middleware and contexts to the plain data of a snapshot file, and back. It has no
public names.

## When snapshots are taken

A run takes a snapshot when it starts, every `runtime.snapshot_seconds`, and when it stops. Snapshots are always taken
between iterations. A run stopped by a middleware's `stop_reason` resumes from where it stopped.

The run also keeps a recent snapshot in memory, and writes it after an exception or a second Ctrl-C. This snapshot is
renewed every 5 seconds, or less often if that would take over 0.5% of the time. There is none on Ray, or once the state
exceeds 128 MiB. Without it, the run resumes from the last snapshot on disk. After an exception, `ckpt/final.pth.tar`
holds the last policy whose weights were finite.

A run that was killed before its first snapshot was complete resumes from the beginning. You can also repeat the command
that started it.

## What a snapshot contains

| Part | What is saved |
|---|---|
| Policy | Weights and which are frozen, target networks, optimiser moments, normalisers, which methods are compiled |
| Replay buffer | Its contents and priorities, which make up most of the file |
| Training envs | Their own state, or the current episode's seed and actions |
| Evaluation envs | What they carry from one episode to the next |
| Context | The counters, and the keys given to `ctx.keep` |
| Middleware | The attributes listed in `state`, and the result of `state_dict()` |
| A saved `nn.Module` | Also the optimisers and schedulers that it holds |
| Random generators | The run's own, and the global ones of Python, NumPy and torch |
| Logs | The position reached in each file |

A middleware's state is saved under its class name. If you rename the class, set `state_key = "OldName"` so that earlier
runs still resume. Several middleware of one class are identified by their `name` and their constructor arguments, so
you can reorder them.

A checkpoint holds only `model` and the policy's other parts, the normalisers, the spaces, the counters, and the
`policy`, `env` and `league` settings. Both kinds of file are written by `torch.save`. A `config.yaml` of version 1 is
read with that version's defaults.

## Damaged files and full disks

A snapshot is written to a temporary file, synced to disk and then renamed. The last two are kept.

- If the newer snapshot fails its checksums, resuming warns and uses the older.
- If neither opens, resuming raises an error. It never silently starts again.
- If the disk has no room for a third snapshot, the run stops with an error. You can resume from the last one.
- A snapshot or checkpoint is rejected if it declares a tensor over 16 MiB larger than the file. A malicious pickle can
  still exhaust your memory, but cannot run code.

## When a resume is inexact

An exact resume needs the same device, kind of processor and library versions. The run keeps the executor and the thread
count that it began with, even if the config now gives others.

Each of these cases gives a warning, and is listed under `inexact_resume` in `result.json`:

- An env could not be restored. It is reset, and its new episode is kept separate from the old one.
- An attribute in `state`, or a key given to `ctx.keep`, now holds something that cannot be saved. If it holds such a
  value when the run starts, that is an error instead.
- A middleware changed a value that is not saved. See the next section.
- Two middleware of one class can no longer be told apart. Their states are restored in pipeline order.
- A method that was compiled can no longer be compiled, and runs eagerly.
- The C compiler or the processor's vector instructions have changed, or version 0.1.0 compiled the run.
- The version of torch, NumPy or Gymnasium has changed.

## How unsaved state is detected

Each snapshot compares the values in your middleware with their values just after the `on_start` hooks. If a value has
changed and is not saved, a warning names it, both then and when you resume. The resumed run starts with its initial
value.

The comparison looks in these places:

- The attributes of middleware, of reward models, and of your own modules in a saved network.
- The closures, default arguments, `args`, globals, class attributes and module attributes that their code uses.

There it follows data, containers, iterators, random generators, networks, optimisers, buffers, objects of your own
classes, and the arrays in a library's objects. It skips:

- An object that defines its own `state_dict` or `get_extra_state`, and the globals that this method uses.
- Variables that only an installed package's code uses.
- Memory-mapped arrays, and everything but the arrays in a library's object, such as a file, a writer or an env.

## Settings that can change

Budgets, learning rates, evaluation settings, timeouts and middleware without state can change freely.

You can also change how the policy is scored: `env.kwargs`, wrappers and their arguments, `ope`,
`league.evaluate_against`, `policy.eval.best`, or a middleware that sets `eval_value`. The run then evaluates at once,
and chooses its best checkpoint afresh. The previous best is kept as `ckpt/eval_until_<update>.pth.tar`. An env is reset
if its episode no longer replays under the new settings.

Changing any of the following raises an error, and leaves the folder untouched:

- `seed`, `env.env_id`, `env.type`, `policy.type` or `env.collector_env_num`.
- Any key under `policy.model`, the model's shapes, or the env's spaces.
- Values that apply only at the start: `init_from`, the warm-up, initial values such as that of a learned `alpha`, or an
  argument that a middleware listed in the config keeps in its `state`.
- A key that changes which prompts a language model's run holds out.
- Which middleware with state are in the pipeline.
- `exp_name`. To branch off, copy the folder and resume the copy.

## Raising the budget

A run whose budget you raise can differ in three ways from one that had the larger budget from the start:

- A schedule without a `decay` spans `max_env_step`, so `ding-like resume` stretches it.
- `runtime.executor=auto` chose from the first budget, so a run that began with under 1,000 calls stays eager.
- The run evaluated once more when it first ended. That adds log rows and may supply the best checkpoint. It does not
  affect training or the state of your middleware.

## The run's folder

A run locks its folder, so a second process cannot use it. The run replaces or deletes only files that it wrote. You can
keep your own files there, such as notes, renamed copies of checkpoints, or the events of another `SummaryWriter`.

- **You start in a folder that holds a run, or your own `config.yaml`.** The command line stops with an error. A script
  gets a new folder with a timestamp.
- **You edit `config.yaml`, and resume.** A file with your comments or layout is kept as `config_<time>.yaml`.
- **You truncate or edit `metrics.jsonl`, and resume.** The run warns, and continues after the complete rows from before
  the snapshot. An edited file is kept as `metrics_<time>.jsonl`.
- **You move or rename the folder during training.** The run follows it, and prints the new path.
- **You delete the folder during training, or move it to another disk.** The run continues in `<exp_name>_<time>`, with
  its config, its log rows and a new snapshot. The best checkpoint is chosen from later evaluations only.

Relative paths start from the directory where you ran the command, or where your script loaded its config and called
`ding_init`. A later `os.chdir` does not affect them. When the directory changes or the folder moves, `cfg.exp_name`
becomes the folder's full path, so read it each time you need it.
"""

from ding_like.framework.state.finite import require_finite as require_finite
from ding_like.framework.state.run_state import RunState as RunState

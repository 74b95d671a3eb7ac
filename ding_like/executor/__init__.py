"""The rules for tracing and compiling a policy's `act` and `update` methods.

You choose an executor with the setting `runtime.executor`. This package has no public names.

A *step* is one of those two methods, and its *owner* is the module that has it. An executor *traces* a step by
recording the torch operations of one call. A trace is valid for one set of shapes and one *phase*, such as TD3's update
with or without the actor. Before each later call, a *guard* checks that the Python values which the trace read are
unchanged. A *scan* runs a step many times in one call.

## When `auto` compiles

| Work | Is compiled |
|---|---|
| A run whose budget allows at least 1,000 calls of `act` and `update` | From the start |
| A shorter run | Never, since it ends sooner without compiling |
| A run with no budget in its config, or a budget in epochs | After 1,000 eager calls |
| Evaluation during training | After 4,000 eager calls, if training is compiled |
| `ding-like eval` | If its episodes may take 4,000 calls |
| `load_policy` | Never, so it needs no compiler |

The choice never depends on the cache, so a seed gives the same run whether or not the code was cached. A resumed run
keeps the executor that it began with.

The first four combinations of batch size and phase are traced at once. Any further combination is traced after it has
occurred 2,000 times, or 500 times for an update.

## What makes a step run eagerly

A step runs eagerly, after a warning, if the model does any of these things:

- It draws random numbers from NumPy, `random` or its own `torch.Generator`. In a CUDA graph, it may not draw any.
- It reads a tensor in Python: `.item()`, `.numpy()`, `if tensor`, or a tensor used as a size or a single index. On the
  CPU, `assert tensor` and `if tensor: raise` do compile, unless their function contains a `try`.
- It makes a shape that depends on the data.
- It has a side effect in Python, which compiled calls would skip. Examples are counting in an attribute or a global,
  appending to a list, assigning `self.distribution = ...`, printing and logging. It may write into a tensor in place,
  fill a cache on the first call, and call a logger whose level is off.
- It uses `prune`, or the old `weight_norm` or `spectral_norm`, which assign the weight on every call.
- It has a batch norm with `momentum=None`.
- It reads something that the guard cannot check: a clock, a file, an iterator, a TorchScript module, an object of
  another native library, a NumPy array above 1 MB, or all of a list above 10,000 items. Tensors may have any size.

A step also runs eagerly if its first traced call disagrees with the eager result, or if the C compiler is missing or
fails.

In a compiled step, an index out of range raises `IndexError`. Your assertions and the argument checks of
`torch.distributions` still run on every call, and raise `RuntimeError`.

## Values that change during a run

The guard takes a few microseconds. It checks attributes at any depth, globals, class attributes, closures, default
arguments, items of dicts and lists, NumPy arrays, environment variables, hooks, layers and their modes, and the memory
address of each tensor. Values that the step never reads can change at no cost.

| What changes | What it costs |
|---|---|
| The contents of a tensor, written in place | Nothing |
| A float, occasionally | One trace, with no compiling |
| A layer, a hook, a size, a branch, or which weights are frozen | One trace, and compiling |
| A value that switches among up to six settings | One trace for each setting |
| A value that keeps changing | After six traces, the step runs eagerly, with a warning that names the value |

In the last case, the executor tries again after 2,000 calls, or 500 for an update. It doubles the wait each time.

The guard does not notice these changes:

- The default arguments of a library's functions, or the builtins that a library sees.
- Torch's global switches, other than the default dtype, autocast and inference mode.
- New base classes or a new special method on a class.

The executor counts calls and never time, so a resumed run makes the same decisions. There are two exceptions, in which
a resumed run may switch to eager at a different call:

- You keep replacing an object with an equal one, such as a new `lambda`. The resume is reported as inexact.
- The step reads a value that differs in the new process, such as a `--resume` flag in a message that `forward` formats.
  This is treated as one change, and is not reported.

## Several updates in one call

Updates are grouped to avoid returning to Python between them. Grouping never changes the results.

| Learner | Updates in one call |
|---|---|
| PPO and A2C | All epochs, until `target_kl` stops them. With `recompute_adv`, one epoch |
| `OffPolicyLearner` | `update_per_collect` |
| An offline run | About 0.1 s of updates, stopping at the next log row, evaluation or checkpoint, or at the end |
| An offline agent's `train_steps` | Up to 64 |
| Fitting FQE or a learned env | Up to 100 |

Alternating phases, such as TD3's, share a call. An offline run's schedules advance within a call. A periodic copy to
the target network ends the call.

Updates run one at a time in these cases:

- There are fewer than six updates for each phase, so grouping would be slower.
- You use your own subclass of a policy, or several learners.
- `OffPolicyLearner` has priorities, sequences, images, several buffers, a reward model, or middleware in `use`.
- An offline run has your own middleware or `collate_fn`, which must see every update, or trains H2O or DMIL.

An off-policy run with one env step per iteration also bypasses the task runner between logs, evaluations and
checkpoints, with the same results. A normaliser, profiling or your own middleware turns this off.

## Batched envs

The step of a torch `BatchedEnv` is traced together with the policy, including masked and recurrent policies. One call
then runs a whole rollout, or 64 steps of an evaluation. A CUDA graph holds up to 128 steps. A policy that overrides
`explore`, `exploit` or `reset` is stepped from Python instead.

To try it, run `ding-like train bench_w1 env.env_id=null env.type=batched_cartpole`.

## Threads and profiling

Unless you set `runtime.threads`, a run takes one thread for every 6 million multiplications in an update's forward
pass. It takes at least one thread, and no more than eight or the number of cores that it may use.

In a compiled step, threads share the calls to torch, and each matrix product of 4 million multiplications or more. The
built-in matrix kernel gives identical results with any number of threads. It uses one thread while the machine is busy.

In a profile, `matrix products` is the time in that kernel, and is included in acting and updates. Tracing and compiling
are listed separately.

## CUDA graphs

**This executor has never run on a GPU.** Its tests run on the CPU, with a stand-in that enforces the rules of graph
capture. `make test` also runs them on a GPU if it finds one, and `benchmarks/gpu.py` measures the speed.

- **Steps.** Inputs are copied through pinned memory into fixed tensors, one graph is replayed, and the outputs are
  copied out. Updates made during the warm-up are undone.
- **Replay buffer.** Observations are mirrored on the GPU, so sampling sends only indices and small columns. The host
  keeps the originals for snapshots. If the mirror does not fit, the buffer stays on the host, with a warning.
- **Kernel fusion.** With `runtime.executor=compiled` on a GPU, Inductor fuses each step's kernels before capture. It
  runs in deterministic mode, so that a resumed run gets the same kernels.
- **Convolutions.** A policy on a GPU sets `torch.backends.cudnn.deterministic`, which exact resuming needs.
- **PPO and A2C.** A rollout's observations are sent to the GPU once, and shuffled there.
- **PPO on a torch `BatchedEnv`.** The rollout is captured too. Observations, actions and rewards stay on the GPU.
  Flags, advantages and episode statistics pass through the host.

Middleware sees the same `Batch` under every executor: reading a column or a row brings the batch to the host. To work
on the GPU, use the tensors in `batch.arrays`.
"""

from ding_like.executor.choice import choose_executor as choose_executor
from ding_like.executor.choice import restore_executor as restore_executor
from ding_like.executor.eager import Executor as Executor
from ding_like.executor.eager import Rows as Rows

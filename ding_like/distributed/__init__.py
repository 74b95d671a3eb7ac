"""The rules for running one pipeline on several processes, with Ray.

You turn this on with `runtime.collectors`, `runtime.learners` or `ding-like launch`. This package has no public names.
A run in one process never imports Ray. Each process takes some seconds to start.

`ding-like launch` passes any arguments that it does not know to your script. Put `--` before an argument that has the
same name as one of its own options. Set `runtime.policy_lag` and `runtime.free_running` in the script's config.

## Roles

Every process runs the same script, or builds the same pipeline from the config. `task.run()` then drops the middleware
of the other roles. Only the learner uses the run's folder, and only there does the script continue after `task.run()`.

| `task.router.node_id` | Role | Built-in middleware |
|---|---|---|
| 0 | Learner | Replay, advantages, learners, reward models, savers, loggers, `termination_checker` |
| 1 | Evaluator | `interaction_evaluator` |
| 2 and up | Collector | `eps_greedy_handler`, `StepCollector`, `EpisodeCollector` |

The first rule that applies decides where your own middleware runs:

1. If it has a `role` attribute, or contains middleware that do, it runs in that role.
2. If it lists `collect_kwargs` in `reads` or `writes`, it runs in each collector.
3. If it uses an env manager's `call`, `get_attr` or `set_attr`, it runs where those envs are stepped.
4. If it holds the learner's buffer or reward model, or lists a context key that the preceding role lacks, it runs in
   the learner.
5. Otherwise it takes the role of the middleware before it. At the start of the pipeline, that is the learner.

| Role | Context keys that it lacks |
|---|---|
| Learner | `collect_kwargs` |
| Collector | `train_data`, `train_output`, `eval_value`, `eval_output` |
| Evaluator | `train_data`, `train_output`, `trajectories`, `finished_episodes`, `collect_kwargs` |

If a middleware without a `role` uses a key that its process lacks, the run stops with an error that names the right
role. A run started by version 0.1.0 keeps its placement, which treats any key named in a middleware's code as listed.

### Middleware in a collector or the evaluator

- Each collector has its own copy of the middleware's state. If the middleware has its own random generator, seed it
  with `task.router.node_id`. The global generators already differ between processes.
- A collector's middleware may not train, or remove the rollout from the context.
- It may change the model, for example to add exploration noise, only if all middleware there declare their `role`.
- All of a collector's middleware, including any code after a `yield`, runs before the learner gets the rollout. So the
  learner's middleware cannot come between two collectors in the pipeline.
- The evaluator's middleware runs once for each evaluation.

### DI-engine scripts and events

`task.roles` is already set, and `task.labels` contains `distributed`, `node.<id>` and the role. A script may still call
`add_role` with the node ids above, and build only what `has_role` allows. The processes may then disagree about a
middleware without a `role`. It is an error if that middleware would run in no role, or in several.

`ContextExchanger()` is accepted but not needed. `task.emit` reaches every process that is already listening. The other
processes receive `finish` when the learner's task stops.

## What the processes exchange

**The learner sends** its context keys, including `env_step` and `train_iter`. It also sends each policy's `model`,
`companions` and normalisers, and any module given to `ModelExchanger(module)`. Snapshots then save that module too.

**Collectors and the evaluator send** every context key that the iteration changed: the rollout, the evaluation,
`info_for_logging`, `stop_reason` and your own keys. These arrive at the collector's or evaluator's place in the
learner's pipeline. `obs`, `action` and `inference_output` stay in the collector.

Only data is sent: numbers, text, arrays, tensors, batches, and containers of those.

If a worker calls `ctx.keep` for a key, the learner keeps it too, from that worker's first result. Let only one role
write each kept key: once a collector has written it during an iteration, that collector keeps its own value.

When rollouts are joined, so are lists, batches and arrays that have one entry per row. Numbers in `info_for_logging`
are averaged. For any other value, the learner takes the first collector's.

## Rounds

A round is one rollout from each collector, all made with the same weights. The learner takes them in order of node id.
Each collector has at most `policy_lag + 1` requests pending. The config's ratio of updates to env steps is kept.

| | On-policy | With a replay buffer |
|---|---|---|
| Each collector gathers | Its share of `n_sample` or `n_episode`, and at least one step | The full number |
| Each iteration takes | The whole round, joined | One rollout |

With hundreds of collectors, raise an on-policy `n_sample`, or each collector will gather only a step or two.

One collector with no lag and no warm-up gives exactly the weights of a run in one process. Further collectors reseed
their envs from the run's seed, even if your script seeded them, unless it chose `dynamic_seed=False`. Env managers held
by your own collector are reseeded too, from their next episodes.

With `runtime.free_running=true`, the learner takes whichever rollout is ready, and requests the next with the newest
weights. Weights are published once every `runtime.collectors` iterations. A slow or restarting collector then delays no
other. The limit on pending requests and the update ratio still apply. This suits IMPALA, and DQN or Rainbow with
`policy.priority`.

The `train` rows of `metrics.jsonl` gain `collector_restarts` and `policy_lag`. The logged `policy_lag` is the number of
updates by which the collector's weights were behind.

## Evaluation

The learner takes an evaluation's result when the next evaluation is due. With `free_running`, it takes the result as
soon as it is ready. So `env.stop_value` ends a run one `eval_freq` later than in one process, and an `eval` row is
logged after rows of later steps. `ckpt/eval.pth.tar` holds the weights that were scored, and `ckpt/final.pth.tar` holds
later ones.

## Several learners

The first learner runs the pipeline and holds the only replay buffer. For each update, it sends the other learners their
rows of the batch. All average their gradients through `torch.distributed`, with gloo on CPUs and NCCL on GPUs. NCCL is
untested.

The result matches that of one learner up to rounding, with two exceptions. Each learner draws its own noise. Statistics
inside a loss, such as batch norm or TD3+BC's scale, cover only that learner's rows.

Recurrent PPO, H2O, DMIL and MOPP cannot use several learners. The optimiser must be `adam`, `adamw`, `rmsprop` or
`sgd`. Your own policy must train with `ding_like.policy.optim.Adam`. An offline run can have several learners, but no
collectors.

## How many collectors help

One process receives every rollout and makes every update. Once its core is fully used, collectors wait, and no queue
builds up. No run has had more than 8 collectors, or a real network between its processes. These estimates come from
`benchmarks/distributed.py`:

- Around 100 collectors, the first limit is the fixed cost of receiving each rollout. Send longer rollouts.
- Around 1,000, the limit is the updates. Make fewer or larger updates per env step.
- With images, copying the frames becomes the limit after a few collectors.

## Failures and resuming

- **A collector dies**, or its env hangs past `step_timeout` in a call that cannot be interrupted. Its replacement
  starts new episodes, with the current weights and the middleware state of the last snapshot. Steps that were never
  delivered are not counted.
- **A collector or the evaluator dies five times** with no work done in between. The run ends.
- **A learner dies.** All processes restart from the last snapshot, at most three times from the same one.
- **A process finds no room on the cluster** within `runtime.start_timeout` seconds. The run ends with an error, and can
  be resumed. This also applies to replacements.
- **The command that started the run dies.** Its workers end, and the last helpers of a private Ray end a minute later.
  Continue with `ding-like resume`, or launch the script with `runtime.resume=true`.
- **An env fails**, and `env.manager.max_faults` allows it. The env is rebuilt. That limit applies to each collector.
- **Any other exception** in a middleware, an event listener or an env ends the run. So does an env that hangs past
  `step_timeout` and is interrupted, once `max_faults` is used up.
- **Ctrl-C or SIGTERM.** The run saves a snapshot, and leaves no process behind.

A snapshot includes every collector's envs and state, and the rollouts in transit. Resuming is therefore exact, unless
the run uses `free_running`. You can change the number of learners or collectors when you resume, which is reported as
inexact. You cannot change the number of collectors from or to 0.

## Resources

Each process asks Ray for one CPU by default. A collector or evaluator uses as many threads as it has CPUs. By default,
only learners get a GPU: one each, under `ding-like launch` or `policy.cuda`. Change these under `runtime.resources`.

## The private Ray

Without `runtime.address`, the run starts its own Ray, with as many CPUs as the roles ask for. This Ray listens only on
loopback, behind a new token. It sends no usage statistics and contacts no cloud metadata address. Its files go to a
temporary folder, never to your home folder. If your program has already called `ray.init`, that Ray is used unchanged.

## Clusters

`runtime.address` is `host:port` or `auto`. A `ray://` address does not work, because the command must run on a machine
of the cluster. If the cluster is too small, the run warns and waits `runtime.start_timeout` seconds for more machines.

The `.py`, `.yaml`, `.yml`, `.toml` and `.json` files under the working directory are copied to the cluster. If your
script is elsewhere, the files under its folder are copied instead. The limit is 100 MB and 10,000 files.

- Hidden files, runs, virtual environments and files that git ignores are left out.
- `runtime.ship` adds files, including ignored ones. As in a shell, `*` does not match hidden files.
- A file that git tracks is never treated as ignored. A link to an ignored file is.
- If git ignores the working directory itself, only its other ignore patterns apply.

On KubeRay, which is untested, give the head pod the learner's CPUs and GPU, and a persistent volume for `exp_name`.
Make the training command the `entrypoint` of a RayJob, with `runtime.address=auto`. Put your code in the image or on
that volume.

## Security

Anyone who can reach a Ray port can run code as the cluster's user, and read the run's code, config, weights and data.
Processes exchange pickles, so each trusts the others completely. `RAY_AUTH_MODE=token` does not encrypt the traffic,
and does not protect the connections between learners. Keep the cluster on a private network.

A cluster made with `ray start` queries cloud metadata addresses, unless `~/ray_bootstrap_config.yaml` exists. Even with
statistics off, it sends one report to `RAY_USAGE_STATS_REPORT_URL`.
"""

__all__: list[str] = []

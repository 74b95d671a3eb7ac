"""The rules on the page of config keys that span several keys, and so fit under no single field."""

MIDDLEWARE = """\
`ding-like train` inserts each entry into its pipeline, next to one of the stages below. A script composes its own
pipeline instead. `after` and `before` take the stage's name or its middleware's name.

| Stage, in order | Middleware | Present |
|---|---|---|
| `evaluator` | `interaction_evaluator` | Always. It does nothing if evaluation is off |
| `exploration` | `eps_greedy_handler` | In Q-learning |
| `scheduler` | `env_scheduler` | With `env.schedule` |
| `collector` | `StepCollector`, or `EpisodeCollector` with `policy.collect.n_episode` | Always |
| `reward_estimator` | `reward_estimator` | In PPO and A2C, with `reward_model` |
| `reward_trainer` | `trainer(cfg, reward_model)` | With `reward_model` |
| `pusher` | `data_pusher` | With a replay buffer |
| `gae` | `gae_estimator` | In PPO and A2C |
| `fetcher` | `offpolicy_data_fetcher`, inside the learner | With a replay buffer |
| `learner` | `OffPolicyLearner`, `HERLearner` with HER, or `multistep_trainer` in PPO and A2C | Always |
| `termination` | `termination_checker` | Always |
| `saver` | `CkptSaver` | Always |
| `logger` | `online_logger` | Always |
| `result` | `final_ctx_saver` | Always |

An entry with `after: fetcher` runs for each sampled batch, before the update. An entry with `before: learner` runs
once, before any batch is sampled. An offline run has other stages before the learner, which `ding-like show` lists.

| If `use` names | Then |
|---|---|
| A class | It is built once, with `args` |
| A function, generator or object that takes the context first | It is called in each iteration, with `args` |
| Any other function | It is called once with `args`, and must return the middleware |

The first parameter is taken for the context if it is named `ctx`. So is one that has no default, no value in `args`,
and no annotation as a number or text.

Parameters named `cfg`, `policy`, `buffer` (or `buffer_`), `envs`, `eval_envs` and `league` receive the run's own
objects. PPO has no replay buffer, so with PPO a `buffer` parameter needs a default."""

INIT_FROM = """\
## init_from

`init_from=RUN` starts a new run from the networks and normalisers of a run's best checkpoint, or of a checkpoint file.
The new run acts like the saved policy from its first step. Optimisers and the replay buffer start empty. The saved
observation statistics are weighted as at least a million steps, so they change slowly. Any algorithm can start from
its own runs, and some can [continue an offline run](../how-to/learn-from-logs.md).

The new run inherits these settings under `policy`, and prints the ones that change:

| Setting | Becomes | Can you set it? |
|---|---|---|
| `model`, and the widths of other networks | The checkpoint's | Only `v_min` and `v_max` |
| `obs_norm` | The checkpoint's | No |
| `discount_factor`, `nstep`, `reward_norm` | What the critics were trained with | Yes |
| `learn.value_norm`, `learn.value_rescale`, `learn.ignore_done` | What the critics were trained with | Yes |
| `learn.action_units`, and SAC's temperature | What the critics were trained with | Yes |
| `transition_with_policy_data` | True, so that the policy acts during the warm-up | Yes |
| `other.eps.start`, `collect.noise_sigma.start` | The schedule's `end` | Yes |

To be sure that your value wins, give it as an override. Values from a built-in config are always replaced. A value in
your file that equals the saved run's is treated as unset, unless that file also names `init_from`.

**Action bounds.** Actions keep their meaning in the env's units. If the new env has wider bounds, the built-in actor of
SAC, TD3, DDPG or an offline algorithm starts with exactly its old actions, and can learn the rest of the range. Other
networks need equal bounds. Narrower bounds are always an error.

**Resuming.** A resumed run keeps the inherited settings, and does not read the checkpoint again.

**In a script.** `ding_init` or `compile_config` applies the inherited settings, so build the model after that call.
`task.run()` loads the weights. A pipeline that does not train keeps the weights that you gave it, unless it is the
first to run with an override of `init_from`. In a loop of your own, load the weights with
`policy.learn_mode.load_state_dict` before the first update."""

LIMITS = """\
## Limits

A size that cannot work is an error at the start, and the message names the key.

| Size | Limit |
|---|---|
| Networks, a batch, a rollout and the envs together | The memory of the machine or its container |
| One rollout | A million steps or 10,000 episodes, or ten times `max_env_step` if that is more |
| Envs that are built one by one | 100,000 for training, and as many for evaluation |
| Episodes in an evaluation or a rollout | A million |
| Updates after a rollout | A million |
| `nstep` | 100,000 |
| `epoch_per_collect` | 10,000 |
| Layers in a head, or members of an ensemble | 1,000 |
| The text of one file or override | 128 KiB, nested at most 32 levels deep |
| Keys and values in one YAML, JSON or TOML text, with aliases expanded | 5,000 |

The memory estimate is a lower bound, so a run that fits is never rejected. Pass larger data
[from Python](../../ding_like/config/files/saving.py "save_config"), or put its file's path in the config."""

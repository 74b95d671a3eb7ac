"""The rules that all offline algorithms share. Their classes, such as `IQLPolicy`, are in `ding_like.policy`.

## An offline run

`ding-like train iql data.path=FILE` stops after `max_train_iter` updates, or after `policy.learn.train_epoch` passes
over the data. Schedules count updates, and by default span `max_train_iter`. A run resumes exactly, but only if the
data's content and bounds are unchanged.

- With `env.env_id`, the data must fit the env's spaces, and episodes in the env pick the best checkpoint. Without an
  env, the spaces come from the data, and an estimate from `ding_like.ope` picks the best checkpoint.
- Box actions need finite bounds. `bc` and `cql` switch to their discrete forms if the actions are discrete.
- H2O, DMIL and MOPP need observations that are one vector of floats. The others also take images and dicts.
- Logged actions are in the env's units. Those outside the bounds are clipped, with a warning. If more than half are
  outside, the units are probably wrong, and training stops with an error.
- With `obs_norm`, observations become `(obs - mean) / (std + 0.001)`, clipped to [-10, 10]. All normalisation is fitted
  before the first update, without the episodes of `data.holdout`, and then stays fixed.
- Checkpoints store the normalisation and a log's headers. Using one with a log that has the same columns in another
  order is an error.
- The default networks have two hidden layers of 256 units, and algorithms with critics have two. Discrete CQL uses
  DQN's model, and MOPP's dynamics layers have 200 units. Gaussian actors use `sigma_type: tanh`.
- The keys under `policy.collect` matter only in a script that collects data with the policy.

## Continuing online

`ding-like train sac env.env_id=... init_from=RUN` starts a new run from an offline one. The new run acts as the saved
policy did, in the env's units, and keeps its discount factor. After imitation, the critics start untrained.

| The offline algorithm | Continue with |
|---|---|
| `bc`, `cql`, `dmil`, `h2o`, `iql` | `sac` |
| `td3_bc`, `doge` | `td3` |
| `discrete_cql` | `dqn` |
| `discrete_bc` | `discrete_sac` |

## An offline pipeline of your own

```python
import numpy as np

from ding_like.config import load_config
from ding_like.data import Dataset
from ding_like.framework import OfflineRLContext, ding_init, task
from ding_like.framework import middleware as mw
from ding_like.policy import IQLPolicy

obs, action = np.random.default_rng(0).uniform(-1, 1, (2, 500, 1))
columns = dict(obs=obs, action=action, next_obs=obs, terminated=np.ones(500, bool))
dataset = Dataset.from_columns(columns | dict(reward=-np.abs(obs - action)[:, 0]))

shapes = ["policy.model.obs_shape=1", "policy.model.action_shape=1"]
cfg = load_config("iql", [*shapes, "max_train_iter=5"])
ding_init(cfg)
with task.start(ctx=OfflineRLContext()):
    policy = IQLPolicy(cfg.policy)
    task.use(mw.offline_data_fetcher(cfg, dataset))
    task.use(mw.trainer(cfg, policy.learn_mode))
    task.use(mw.CkptSaver(policy, cfg.exp_name))
    task.use(mw.offline_logger())
    task.use(mw.termination_checker())
    task.run()
```

| Middleware | Its stage in a config's run | What it does |
|---|---|---|
| `offline_data_fetcher` | `fetcher` | Puts a batch into `ctx.train_data`, with Box actions scaled to [-1, 1] |
| `simulator_rollouts` | `generator` | For H2O: adds as many simulated rows to the batch, as the column `generated` |
| `model_rollouts` | `generator` | For DMIL: the same, with rows from the learned dynamics |
| `offline_logger` | `logger` | Logs like `online_logger`, but only against `train_iter` |

The fetcher takes anything that `as_dataset` does. It draws every row once in each epoch, and counts `ctx.train_epoch`
and `ctx.trained_env_step`.

`trainer` fits the policy's normalisation, and gives the policy the data's spaces unless an evaluator has given it an
env's. If your own middleware replaces `trainer`, call `fetcher.serve(policy)` before the run.

Middleware in a config's `middleware:` list receives the data through a parameter named `dataset`. To change a batch, it
needs `after: fetcher`.
"""

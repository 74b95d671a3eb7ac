"""The config reference's section on DI-engine. Its lists of keys come from the tables that the loader uses."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from ding_like.config.di_engine import create_config, env_families, ignored, offline
from ding_like.config.spellings.di_engine import HOMES
from ding_like.tools.inspecting.show import default_text

_FILES = """\
## DI-engine configs

A Python file in DI-engine's form loads unchanged, and gets DI-engine's defaults for the keys that it leaves out.
[Migration](../migration.md) covers scripts and entry functions.

```python
# cartpole_dqn_config.py
from easydict import EasyDict

main_config = EasyDict(
    exp_name="cartpole_dqn_seed0",
    env=dict(collector_env_num=8, stop_value=195),
    policy=dict(learn=dict(discount_factor=0.97, batch_size=64)),
)
create_config = EasyDict(env=dict(type="cartpole"), policy=dict(type="dqn"))
```

```python
from ding_like.config import compile_config, read_config

main_config, create_config = read_config("cartpole_dqn_config.py")
cfg = compile_config(main_config, create_cfg=create_config, auto=True)
assert cfg.env.type == "cartpole" and cfg.policy.discount_factor == 0.97
```

- The file defines `main_config`, and optionally `create_config`.
- The file is imported as a module, so its `if __name__ == "__main__":` block does not run.
- The file may import modules from its own folder. Within one process, two configs in different folders cannot each
  import their own module of the same name, such as `common.py`.
- Entries of `import_names` that point into DI-engine's own packages are skipped.
- A script can read `env.replay_path`, `policy.load_path`, and `data_path`, `data_type`, `save_path`,
  `expert_data_path`, `state_dict_path`, `model_path` and `collect_count` under `policy.collect`, from the result of
  `compile_config`. Overrides apply to these keys, but they are not saved in `config.yaml`."""

_OTHER_ENVS = """\
`cartpole`, `pendulum`, `lunarlander` and `bitflip` are built in. `atari` takes the game from an id such as
`PongNoFrameskip-v4`. The types in the table run a Gymnasium env, which `env.env_id` can change.

A retired MuJoCo id such as `Hopper-v3` runs as `Hopper-v4`, with a notice. Once `ding_like.envs` is imported,
`gym.make("LunarLander-v2")` builds v3, and Gymnasium warns that the id is old."""

# The loader moves these only under a condition, or changes their values.
_OTHER_HOMES = """\
| `create_config.policy.type`, `.env.type`, `.env_manager.type` | `policy.type`, `env.type`, `env.manager.type` |
| `create_config.reward_model.type` | `reward_model.type` |
| `reward_model.intrinsic_reward_rescale` | `reward_model.intrinsic_reward_weight`, if that is null or left out |
| `env.use_act_scale` | `env.act_scale` |
| `policy.noisy_net` | `policy.model.noise` |
| `policy.model.import_names` | `policy.import_names` |
| `policy.learn.grad_norm` | `policy.learn.grad_clip_value` |
| `policy.learn.grad_clip_type`, which must be `clip_norm` or null | `policy.learn.grad_clip_value` |
| `policy.learn.lr_scheduler` | A schedule in `policy.learn.learning_rate` |
| PPO, A2C: `policy.action_space` | `policy.model.action_space` |
| IMPALA: `policy.learn.optim` | `policy.learn.optimizer` |
| IMPALA with `clip_norm`: `policy.learn.clip_value`, by default 0.5 | `policy.learn.grad_clip_value` |
| R2D2: `policy.learn.target_update_theta` | `policy.learn.target_theta` |
| Offline: `policy.collect.data_path` | `data.path` |
| Offline: `env.norm_obs` with `use_offline_stats` | `policy.obs_norm`, which also applies in evaluation |
| Discrete CQL: `policy.model.num_quantiles` | Selects the model `qrdqn` |
| BC: `policy.continuous=false` | Selects `discrete_bc`. The key must agree with the action space |
| BC: `policy.loss_type=mse_loss` with a `regression` model | `policy.learn.loss=mse`. `l1_loss` is an error |"""

_BUFFER_SIZES = """\
### Buffer sizes

For R2D2 and IMPALA, `replay_buffer_size` and `policy.random_collect_size` keep the unit that they have in DI-engine.
In a config with a `create_config`, that unit depends on what reads the config:

| Read by | Unit |
|---|---|
| `compile_config`, in a script | Steps |
| `load_config`, `ding-like train` or `serial_pipeline` | Sequences |

Sequences are converted to steps after any overrides, with a notice. The saved config holds steps.

A `replay_buffer` of type `episode` is the usual buffer here, so its size is in transitions. `random_collect_size` is in
transitions too, even with an `episode` collector."""

_DIFFERENCES = """\
### Differences from DI-engine

These differences are deliberate.

| Topic | Behaviour here |
|---|---|
| Time limits | Value targets bootstrap after a time limit |
| n-step returns | A window stays inside its episode, ends on its last `next_obs`, and includes a terminal reward |
| `policy.nstep` | Applies even in a script without `nstep_reward_enhancer` |
| `policy.priority` | Applies even in a script without `PriorityExperienceReplay` |
| `discount_factor` | May be set under `policy`, `learn` or `collect`. IMPALA ignores the one under `collect` |
| Images of bytes | They are divided by 255 before they reach the network |
| `encoder_hidden_size_list`, for images | Sizes the dense layers, not the filters. Keep only its last entry |
| `max_use` | It is ignored: transitions leave the buffer by age |
| `EpisodeCollector` | An unfinished episode keeps its first steps for the next rollout |
| HER | Samples transitions uniformly, not episodes, and keeps 1/(k+1) of the original goals |
| RND | The predictor is trained, and its bonus reaches the learner |
| RND's scale | The bonus is scaled by a running root mean square, not by each batch's minimum and maximum |
| R2D2 | The loss covers all `learn_unroll_len` steps, including the last `nstep` |
| IMPALA | For bounded continuous actions, the mean passes through tanh |
| Discrete SAC | Explores by sampling from its policy, and ignores `other.eps` |
| CQL | Without `with_q_entropy`, the target uses the actor's deterministic action, not a sampled one |
| TD3+BC | Gradients are not clipped, and the target networks are updated only when the actor is |
| BC | Uses Adam unless `optimizer` is set. `weight_decay` is an L2 term, and 0 by default |
| Offline epochs | Every batch is full, and may span two epochs. Evaluation and limits do not wait for an epoch's end |
| Evaluation | Runs once for each `train_iter` that is due, and at the end. Any number of episodes works |
| Stopping | A run stops as soon as it reaches a limit. Ctrl-C saves the state, so that you can resume |
| The final checkpoint | It is saved wherever `CkptSaver` is in the pipeline, and also after `max_step` |
| `ctx.keep` | A kept key stays for all later iterations |
| Generator middleware | An error is also raised inside suspended generators. A second `yield` is an error |
| `task.use` | Passing a middleware factory without calling it is an error |
| Configs | Unknown keys and wrong types are errors. The config's `seed` applies unless you pass another |"""


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(head: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    first, *body = (f"| {' | '.join(row)} |" for row in (head, *rows))
    return "\n".join([first, "|---" * len(head) + "|", *body])


def _ignored_rows(groups: Mapping[str, ignored.Rules]) -> Iterator[tuple[str, ...]]:
    """Keys of one section share a row if they accept the same values."""
    for scope, rules in groups.items():
        rows = defaultdict[tuple[str, str], list[str]](list)
        for key, only in rules.items():
            section, _, name = key.rpartition(".")
            values = "Any" if only is None else _code(dict.fromkeys(map(default_text, only.values)))
            rows[section, values].append(name)
        for (section, values), names in sorted(rows.items()):
            yield scope, f"`{section}`", _code(names), values


def _blocks() -> Iterator[str]:
    yield from (_FILES, "### Env types", _OTHER_ENVS)
    families = env_families.FAMILIES.items()
    ids = ((f"`{name}`", f"`{each.env_id}`" if each.env_id else "None: set it") for name, each in families)
    yield _table(("`env.type`", "Default `env.env_id`"), ids)

    yield "### Renamed keys"
    yield "Each key on the left sets the key on the right. Giving both, with different values, is an error."
    homes = [(f"`{key}`", f"`{home}`") for key, home in HOMES.items()]
    homes += [(f"Manager type `{theirs}`", f"`{ours}`") for theirs, ours in create_config.MANAGER_TYPES.items()]
    yield _table(("In DI-engine", "Here"), homes) + "\n" + _OTHER_HOMES

    yield "### Ignored keys"
    yield (
        "These keys have no effect, unless the algorithm or your own class has a key of that name. Loading the config "
        "lists them in one notice. A value that would have changed what is learned is an error, so some keys accept "
        "only the values shown."
    )
    signs = {"r2d2": ignored.R2D2, "impala": ignored.IMPALA, "sac, discrete_sac": ignored.SAC}
    groups = {"All algorithms": ignored.IGNORED, "The env types above": env_families.IGNORED}
    groups |= {name: ignored.IGNORED_BY[sign] for name, sign in signs.items()}
    groups |= {"Offline": offline.IGNORED_OFFLINE, **offline.IGNORED_BY}
    yield _table(("Applies to", "Section", "Keys", "Accepted values"), _ignored_rows(groups))
    yield "R2D2 also ignores `target_update_freq` in a config that has `policy.collect.env_num`, as DI-engine's do."

    yield from (_BUFFER_SIZES, "### Offline defaults")
    yield (
        "An offline config gets these defaults if it has a `create_config`, a `data_type` or `continuous`. "
        "`policy.collect.data_type` must be `hdf5`. For D4RL, download the HDF5 file and give its path in `data_path`."
    )
    defaults = (
        (f"`{name}`", _code(f"{key}: {default_text(value)}" for key, value in values.items()))
        for name, values in offline.DEFAULTS.items()
    )
    yield from (_table(("Algorithm", "Defaults under `policy`"), defaults), _DIFFERENCES)


def di_engine_section() -> str:
    return "\n\n".join(_blocks())

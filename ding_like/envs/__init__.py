"""Envs, and the managers that step several of them together.

The sections below give the rules that apply to every env. `make_env` lists the ways to name an env in a config, and
the built-in envs. `create_env_manager` lists the managers. `ding_like.spaces` covers observations and actions.

## Supported env APIs

An env's API is detected from its behaviour, whatever its class.

| API | Seeded by | Reports a time limit in |
|---|---|---|
| Gymnasium | `reset(seed=s)` | `truncated` |
| Old Gym, with four values from `step` | `seed(s)`, then `reset()` | `info["TimeLimit.truncated"]` |
| `BaseEnv` | `seed(s, dynamic_seed=False)`, then `reset()` | `info["TimeLimit.truncated"]` |

## Passing an env to an agent

| You pass | Number of training envs | Evaluation during training uses |
|---|---|---|
| An id, a class, or a function that builds an env | `n_envs` | New envs of the same kind |
| A list of those | One per item | New envs from the same list |
| A `BatchedEnv` | `n_envs` | The same object, since it holds no episode |
| An env, or a list of envs | Those envs | `eval_env`, if you give one |
| A Gymnasium or Stable-Baselines3 vector env, or a manager | Its own number | `eval_env`, if you give one |

Only ids, classes and functions can run in workers or on Ray. They may be defined in a notebook cell.

An env that you built is never closed or copied. Between two calls of `learn`, you can step it or change its
attributes. Training then continues the same episode if it can, and otherwise starts a new one.

The run's config records the env's id or class, and its arguments. `ding-like eval` and `ding-like resume` build that
env and compare it with the one you trained on. If the two differ, by a wrapper for example, the command stops and tells
you what to add.

## Action masks

A mask is nonzero where an action is legal. It restricts warm-up, exploration, evaluation and the targets of every
algorithm. The network never sees it.

- For `Discrete(n)`, the mask has n entries.
- For `MultiDiscrete` and `MultiBinary`, it has the choices of all entries side by side, with two choices for each bit.
  Every entry needs at least one legal choice.
- The forms that Gymnasium's `space.sample(mask=...)` takes also work, such as a tuple for `MultiDiscrete`.

The mask may be named `action_mask`, `action_masks`, `legal_action_mask` or `legal_actions_mask`.

| Where the env may put it | Further names accepted there |
|---|---|
| In a `Dict` observation, or in the `info` of every reset and step | `mask`, if it holds a 0 or 1 for each choice |
| In a method or attribute of the env or a wrapper | `get_action_mask`, `get_action_masks`, `valid_action_mask` |

The same applies to vector envs and games. A batched env cannot put its mask in `info`, and its mask method takes the
state as an argument.

An observation that has the entry `action_mask` is left as it is. The network gets the other entries, or just
`observation` if that is the only other one. With any other kind of mask:

- Observations become `{"observation": ..., "action_mask": ...}`.
- You call the policy from `load_policy` as `act(obs, action_mask=mask)`.
- `env.use_mask=false` ignores the mask. In a script, use `DingEnvWrapper(env, {"use_mask": False})`, or pass
  `use_mask=False` to the manager of a vector env, a batched env or a game.

To look for a mask in `info`, each process that hosts a config's envs builds one extra env. It resets that env, unless
the actions are a `Box`, and then closes it. Set `env.mask_in_info` to true or false to skip this. An env built by a
script gets one extra reset instead, and only if its code mentions a mask.

A state with no legal action is an error, unless it ends the episode. Q-learning and SAC never bootstrap from one.

## Which return is reported

Logs and scores use the first of these that is available:

1. `info["eval_episode_return"]` on the episode's last step. `EvalEpisodeReturnWrapper` adds this entry.
2. `info["episode"]["r"]`, from a recorder such as Gymnasium's `RecordEpisodeStatistics` or Stable-Baselines3's
   `Monitor`. Put the recorder inside any wrapper that clips or shapes rewards.
3. The sum of the rewards.

An env may split an episode into parts for learning, such as one part for each life in a game. The manager resets the
env after each part. Only the whole episode is logged, scored, listed in `EnvStep.episodes` and reported to
`policy.reset`. There are two ways to split an episode:

- Put a wrapper such as `EpisodicLifeEnv` around a recorder. The wrapper ends the episode, and does not pass the next
  `reset` on to the recorder. Under any wrapper with its own `reset`, the episode's length also comes from the recorder.
- Set `info["episode_continues"]` at the end of every part but the last. At the end of the last, give
  `eval_episode_return` and `eval_episode_length` for the whole episode.

## Resuming

A single env is restored in the first of these ways that works:

1. **From its own state**, if it has `state_dict()` and `load_state_dict(state)`. Each wrapper must have these methods
   too, or hold only numbers, text, arrays, random generators and plain containers, which are saved automatically.
   `TimeLimit` and `FrameStackObservation` qualify.
2. **By replaying** the episode's seed and actions. The replay must reach the saved observation and return. Each env
   keeps up to 16 MiB of actions: 16 million steps with up to 128 discrete actions, or 700,000 steps of six float32s.
   Attributes that last across episodes, such as a counter or a curriculum level, are saved and restored too.
3. **By a reset**. The episode gets a new id, so that it is not joined to the old one. The manager's `inexact` list
   gives the reason.

Some state cannot be restored automatically, and `inexact` names it. Give your env `state_dict()` if it has any of:

- an iterator, a tensor or a pandas table;
- a global, a class attribute or a closure variable that changes;
- a counter that its present `state_dict()` leaves out;
- attributes that last across episodes, when the env is inside an `AsyncVectorEnv`.

Do the same if an object from another library, such as a simulator, keeps state across episodes. A resume detects such
state only if it changes the replay.

If you resume with new arguments for an env or a wrapper, they take effect. The env is reset if its episode no longer
replays, or if an argument sets an attribute that had changed during the run. A different number or kind of envs, or a
different space, is a `CheckpointError`.

## When an env fails

By default, an env that raises, hangs or dies ends the run with an `EnvError`. So does invalid data: NaN or inf in an
observation or a reward, a wrong shape, a discrete value out of range, or an integer too large for its space's dtype.
All envs are closed first, and the original exception is the error's `__cause__`. `ding_like.envs.faults` has the
subclasses `NonFiniteError` and `InvalidObservationError`.

In the training process, a hung env is interrupted with the signal `SIGURG`. The signal cannot stop native code that
never returns to Python, or a blocking call outside the main thread. Use `env.manager.type=subprocess` for such envs.

With `env.manager.max_faults`, the failed env is rebuilt instead:

| Manager | What is rebuilt |
|---|---|
| `base` | The one env |
| `subprocess` | Its process. Each env gets its own worker, unless you set `env.manager.workers` |
| `vector`, `envpool`, your own | All the envs, so all their episodes are truncated |

- A truncated episode's value is bootstrapped, and its return is not logged. The failed step is in no batch.
- An evaluation episode that keeps failing is replaced by another, with a warning. The evaluation's row in
  `metrics.jsonl` counts `env_faults` and `replaced_episodes`.
- The new env gets the values that `set_attr` or a schedule had set on the old one.
- An env that you passed as an object is only reset.
- Batched envs and games do not support `max_faults`.

## Changing envs during a run

`env.schedule` sets attributes on a schedule, and logs each change. To plot one, ask for the metric
`info.schedule/NAME`. In a script that builds its own pipeline, put `env_scheduler(cfg, collector_env)` before the
collector. An env that you passed as an object keeps the last scheduled value, so evaluate in a second env.

For a rule of your own, use a manager's `get_attr`, `set_attr` and `call`. Any middleware finds the managers in
`ctx.run.training_envs` and `ctx.run.eval_envs`. Middleware named in a config can also receive them, through parameters
called `envs` and `eval_envs`:

```python
# promotion.py
from ding_like.framework import Middleware, Role


class Promote(Middleware):
    role = Role.COLLECTOR  # On Ray, run in the process that has the envs.

    def __init__(self, envs, above):
        self.envs, self.above = envs, above
        envs.set_attr("g", 2.0)

    def __call__(self, ctx):
        returns = [episode["episode_return"] for episode in ctx.finished_episodes]
        if returns and min(returns) > self.above:
            self.envs.set_attr("g", min(self.envs.get_attr("g")[0] + 1.0, 10.0))
```

```yaml
# promoted.yaml
env: {env_id: Pendulum-v1}
policy: {type: ppo}
middleware:
  - {use: "promotion:Promote", args: {above: -300}, after: collector}
```

```bash
ding-like train promoted.yaml max_env_step=50000
```

The resume is exact even if a value changed mid-episode. For a batched env, see `BatchedEnv`.

## Writing your own manager

Subclass `VecEnv` and register the class. `VecEnv` tracks seeds, episode ids, lengths, returns and timeouts, and checks
what your methods return. Training, evaluation and resuming then work as with any other manager.

```python
import numpy as np
from gymnasium.spaces import Box

from ding_like.envs import EnvInfo, VecEnv, create_env_manager
from ding_like.utils import ENV_MANAGER_REGISTRY


@ENV_MANAGER_REGISTRY.register("tanks")
class Tanks(VecEnv):  # Keep each of N water tanks half full.
    kind = "tanks"

    def __init__(self, env_cfg, role, count):
        super().__init__(count, env_cfg.get("manager"))
        self.level = np.zeros((count, 1))

    def _describe(self):
        return EnvInfo(Box(0, 1, (1,)), Box(-0.1, 0.1, (1,)), max_episode_steps=50)

    def _reset(self, indices):
        for index in indices:
            self.level[index] = np.random.default_rng(self.seeds.next(index)).random()
        return self.level

    def _step(self, actions, active):
        flow = actions if active is None else actions * active[:, None]
        self.level = np.clip(self.level + flow, 0, 1)
        reward = -np.abs(self.level[:, 0] - 0.5)
        terminated = np.zeros(self.env_num, bool)
        truncated = self.episode_steps + 1 >= 50
        return self._record(self.level, reward, terminated, truncated, active)

    def _save(self):
        return {"level": self.level.copy()}

    def _load(self, state):
        self.level = state["level"].copy()


cfg = {"env_id": "Tanks", "manager": {"type": "tanks"}, "collector_env_num": 3}
tanks = create_env_manager(cfg, "collector")
tanks.launch()
ended = [len(tanks.advance(np.zeros((3, 1))).episodes) for _ in range(50)]
assert ended == [0] * 49 + [3]
tanks.close()
```

In a config, set `env.manager.type=my_module:Tanks`. Or use the registered name, and list the module in
`env.import_names`. The constructor gets the `env` section, the role (`"collector"` or `"evaluator"`) and the number of
envs. `env.env_id` must be set. What it and `env.kwargs` mean is up to your class.

| Method | What it must do |
|---|---|
| `_describe()` | Return the spaces of one env, and the time limit that `_step` applies, if any |
| `_reset(indices)` | Reset these envs, each from `self.seeds.next(index)`. Return the observations of all N |
| `_step(actions, active)` | Step the `active` envs, or all if that is None. Reset none. Return `self._record(...)` |
| `_save()` | Return a copy of the envs' state, as arrays and plain data |
| `_load(state)` | Restore that state. If it no longer fits, return the reason as text, and the envs are reset |
| `_open()`, `_close()` | Optional: acquire and release resources, such as a connection |

`_step` gets actions `[N, ...]` in the env's units. The last argument of `_record` is an optional `infos`, which maps
env indices to their `info`. Include the envs that ended, or all envs if you use `env.info_keys`. `_describe` may be
called before `_open`, and `_close` at any time.
"""

from typing import TYPE_CHECKING

from ding_like.envs.gymnasium_ids import register_aliases as _register_aliases
from ding_like.lazy import lazy_exports

if TYPE_CHECKING:
    from ding_like.compat.battle_manager import BattleEnvManager
    from ding_like.envs.base_env import BaseEnv, BaseEnvTimestep
    from ding_like.envs.batched.manager import BatchedEnvManager
    from ding_like.envs.batched_env import BatchedEnv
    from ding_like.envs.core.step import EnvStep, Episode
    from ding_like.envs.core.vec_env import VecEnv
    from ding_like.envs.factory import create_env_manager
    from ding_like.envs.games.factory import create_game_manager
    from ding_like.envs.games.manager import GameManager
    from ding_like.envs.serial.ding_api import BaseEnvManager, BaseEnvManagerV2
    from ding_like.envs.single.description import EnvInfo
    from ding_like.envs.single.ding_env_wrapper import DingEnvWrapper
    from ding_like.envs.single.sources import make_env
    from ding_like.envs.single.wrappers import EvalEpisodeReturnWrapper
    from ding_like.envs.vector.manager import VectorEnvManager, as_env_manager
    from ding_like.envs.workers.manager import SubprocessEnvManagerV2
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = [
    "BaseEnv",
    "BaseEnvManager",
    "BaseEnvManagerV2",
    "BaseEnvTimestep",
    "BatchedEnv",
    "BatchedEnvManager",
    "BattleEnvManager",
    "DingEnvWrapper",
    "EnvInfo",
    "EnvStep",
    "Episode",
    "EvalEpisodeReturnWrapper",
    "GameManager",
    "SubprocessEnvManagerV2",
    "VecEnv",
    "VectorEnvManager",
    "as_env_manager",
    "create_env_manager",
    "create_game_manager",
    "make_env",
]

_register_aliases()

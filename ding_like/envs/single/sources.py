"""Finds what the `env` section of a config names, and builds single envs from it."""

import copy
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from ding_like.config.classes import class_defaults
from ding_like.config.own_keys import SHARED_NAMES, own_keys
from ding_like.config.schema import EnvConfig, WrapperConfig
from ding_like.config.tree import ConfigTree
from ding_like.envs.base_env import BaseEnv
from ding_like.envs.gymnasium_ids import check_kwargs, find_spec, is_import_path, make_from_spec
from ding_like.envs.single.adapter import BaseEnvAdapter, as_gymnasium_env, unit_box
from ding_like.envs.single.description import ENV_ARGUMENTS
from ding_like.envs.single.ding_env_wrapper import DingEnvWrapper
from ding_like.envs.single.masks import MASK_KEYS, PROBED, MaskInObservation, source_in_probe
from ding_like.envs.single.wrappers import with_time_limit, wrap_env
from ding_like.utils.errors import ConfigError
from ding_like.utils.objects import own_name
from ding_like.utils.registry import ENV_REGISTRY, import_module, import_object

Section = Mapping[str, Any]
Source = Callable[..., Any] | EnvSpec
"""What builds an env: a class, a factory or a Gymnasium spec."""


def make_env(env_cfg: Section, source: Source | None = None) -> gymnasium.Env:
    """Build one env from the `env` section of a config.

    The result always has Gymnasium's API. Its `unwrapped` is your own object.

    ```python
    from ding_like.envs import make_env

    env = make_env({"env_id": "Pendulum-v1", "kwargs": {"g": 9.81}, "act_scale": True})
    assert env.action_space.high.tolist() == [1.0]
    ```

    **Naming an env**

    | Key under `env` | What is built |
    |---|---|
    | `env_id: Acrobot-v1` | A Gymnasium id, with `kwargs`. Without a version, the newest |
    | `env_id: my_module:Maze-v0` | The same, after importing the module that registers the id |
    | `env_id: my_module:Maze` | A class or function, called with `kwargs`. The working directory is searched too |
    | `env_id: my_module:MyBaseEnv` | A `BaseEnv`, or a class whose first argument is `cfg` |
    | `env_id: my_module:MyBatchedEnv` | A `BatchedEnv`, called with `kwargs` |
    | `env_id: my_module:make_envs` | A class or function that takes `num_envs` and returns a vector env |
    | `type: pendulum` | A name in `ENV_REGISTRY`, looked up after importing `import_names` |

    Batched and vector envs are built by `create_env_manager`, not by this function.

    A class that takes `cfg` gets an `EasyDict` of the `env` section merged with `kwargs`. If it reads `cfg.schedule`,
    `cfg.evaluator_kwargs` or `cfg.info_keys`, that key belongs to the class, and the run's config lists it under
    `env.own_keys`. To use ding_like's setting of the same name as well, put the class's value under `env.kwargs`.

    `kwargs.max_episode_steps` sets a time limit for ids, classes, functions, batched envs and all built-in types but
    `bitflip`. A class that takes `cfg` finds the key there, and its episodes are truncated at that length.

    If a config has both `type` and `env_id`, then `type` picks the class:

    | `type` | A Gymnasium id in `env_id` | `module:Name` in `env_id` |
    |---|---|---|
    | `cartpole`, `pendulum`, `lunarlander` | Replaces the default id | Is an error; set `env.type=null` |
    | Your own class that takes `cfg` | Is passed in `cfg` | Is passed in `cfg` |
    | Any other, such as a batched env | Is ignored | Is an error |

    **Built-in envs**

    | `type` | Env | Class in `dizoo` |
    |---|---|---|
    | `cartpole` | CartPole-v0 | `classic_control.CartPoleEnv` |
    | `pendulum` | Pendulum-v1 | `classic_control.PendulumEnv` |
    | `lunarlander` | LunarLander-v3; needs the `box2d` extra | `box2d.LunarLanderEnv` |
    | `hidden_velocity_cartpole` | CartPole-v1 without velocities | `classic_control.HiddenVelocityCartPoleEnv` |
    | `bitflip` | Flip `n_bits` bits to match a goal | `bitflip.BitFlipEnv` |
    | `atari` | An Atari game, preprocessed | `atari.AtariEnv` |
    | `batched_cartpole` | CartPole-v1 in torch | `classic_control.BatchedCartPole` |
    | `batched_pendulum` | Pendulum-v1 in torch; takes `kwargs.g` | `classic_control.BatchedPendulum` |
    | `batched_acrobot` | Acrobot-v1 in torch | `classic_control.BatchedAcrobot` |
    | `batched_mountain_car` | MountainCar-v0 in torch; takes `goal_velocity` | `classic_control.BatchedMountainCar` |

    MinAtar's ids, such as `MinAtar/Breakout-v1`, need the `minatar` extra. `-v0` has all 6 actions, and `-v1` only the
    game's own. MinAtar would carry its sticky action into the next episode. Here a reset clears it, so that a run
    resumes exactly.

    **Wrappers**

    The keys `env_wrapper`, `act_scale`, `rew_clip` and `mask_in_info` apply to single envs, not to batched or vector
    envs. With `act_scale`, a `BaseEnv` is expected to scale its actions itself.

    The `type` of an entry in `env_wrapper` is a class in `gymnasium.wrappers`, `eval_episode_return`, or `module:Name`.
    Wrappers see Gymnasium's API, even around an old Gym env. Three kinds of Gymnasium wrapper need care:

    - `NormalizeObservation` is an error in a new run, because no checkpoint would hold its statistics. Use
      `policy.obs_norm=true`. The wrapper is allowed with `update_running_mean` off. An existing run that has it can
      still be resumed and evaluated, with a warning.
    - `NormalizeReward` changes the rewards that the agent learns from, but not the reported returns. Inside an
      `AsyncVectorEnv`, it must wrap a `RecordEpisodeStatistics`.
    - `Rescale...` and `Discretize...`, like `act_scale`, are errors around bounds so large that they mean infinity.
    """
    source = source or find_source(env_cfg)
    return _Builder(source)(_settings_for(source, env_cfg))


def env_factories(env_cfg: Section, role: str, source: Source | None = None) -> list[Callable[[], gymnasium.Env]]:
    """Return a function for each env of the role "collector" or "evaluator"."""
    # Names are looked up here, so that a spawned worker needs nothing that only this process has registered.
    source = source or find_source(env_cfg)
    cfg = _settings_for(source, {"collector_env_num": 1, "evaluator_env_num": 1, **env_cfg})
    split = getattr(source, f"create_{role}_env_cfg", None)
    build = _Builder(source)
    return [partial(build, own) for own in (split(cfg) if split else [cfg] * cfg[f"{role}_env_num"])]


def find_source(env_cfg: Section) -> Source:
    import_names(env_cfg)
    if kind := env_cfg.get("type"):
        name, source = kind, ENV_REGISTRY.resolve(kind)
        _refuse_second_env(source, env_cfg)
    else:
        if not (name := env_cfg.get("env_id")):
            raise ConfigError("The config names no env. Set env.env_id to a Gymnasium id or to module:Name.")
        if not is_import_path(name):
            return find_spec(name)
        source = import_object(name)
    if not callable(source):
        raise ConfigError(f"'{name}' is a {type(source).__name__}. Name an env's class, or a function that builds one.")
    return source


def _refuse_second_env(source: Source, env_cfg: Section) -> None:
    """Refuse a user's env in `env_id` that the class behind `type` would ignore."""
    if ":" not in (env_id := env_cfg.get("env_id") or ""):
        return
    reads_id = _takes_cfg(source, env_cfg)
    if reads_id and not (is_import_path(env_id) and isinstance(source, type) and issubclass(source, DingEnvWrapper)):
        return
    if not is_import_path(env_id) or import_object(env_id) is not source:
        raise ConfigError(
            f"The config names two envs: env.type={env_cfg['type']} and env.env_id={env_id}. Set env.type=null to "
            "use the second, or env.env_id=null to use the first."
        )


def import_names(env_cfg: Section) -> None:
    for name in env_cfg.get("import_names") or ():
        # DI-engine's configs name its own modules, for types that are built in here.
        if not (name.startswith(("ding.", "dizoo.")) and env_cfg.get("type") in ENV_REGISTRY):
            import_module(name)


def _takes_cfg(source: Source, env_cfg: Section) -> bool:
    if not isinstance(source, type):
        return False
    if issubclass(source, BaseEnv):
        return True
    parameters = list(inspect.signature(source.__init__).parameters)
    return parameters[1:2] == ["cfg"] and "cfg" not in (env_cfg.get("kwargs") or {})


def _settings_for(source: Source, env_cfg: Section) -> Any:
    cfg = copy.deepcopy(dict(env_cfg))
    if _takes_cfg(source, cfg):
        # Our empty defaults would hide the class's, as in `cfg.get("schedule", "flat")`.
        ours = [name for name in SHARED_NAMES if name not in own_keys(cfg) and isinstance(cfg.get(name), Mapping)]
        cfg = {name: value for name, value in cfg.items() if name not in ours or value}
        return ConfigTree({**cfg, **(cfg.get("kwargs") or {})})
    known = {*EnvConfig.model_fields, *WrapperConfig.model_fields, *class_defaults(source), "replay_path"}
    if cfg.get("type") and (unread := [f"env.{key}" for key in cfg if key not in known]):
        raise ConfigError(
            f"The env type '{cfg['type']}' does not read {', '.join(unread)}. Its arguments go under env.kwargs."
        )
    return cfg


class _Builder:
    """Builds a manager's envs. Before the first in each process, it looks for an action mask in a probe env's info."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._note: dict[str, Any] = {}

    def __call__(self, cfg: Section) -> gymnasium.Env:
        build = partial(_build, self._source, cfg)
        if "mask_in_info" in cfg or not cfg.get("use_mask", True):
            return build()
        self._note = self._note or {PROBED: source_in_probe(build)}
        env, found = build(), self._note[PROBED]
        vars(env).setdefault(MASK_KEYS, {}).update(self._note)
        return MaskInObservation(env) if found and found.place == "info" else env


def _build(source: Source, cfg: Section) -> gymnasium.Env:
    cfg = copy.deepcopy(cfg)  # An env may change its arguments.
    import_names(cfg)
    kwargs = dict(cfg.get("kwargs") or {})
    if isinstance(source, EnvSpec):
        return wrap_env(make_from_spec(source, kwargs), cfg)
    if not _takes_cfg(source, cfg):
        check_kwargs(name_of(source), source, kwargs, also=("max_episode_steps",))
        own_limit = "max_episode_steps" not in kwargs or "max_episode_steps" in inspect.signature(source).parameters
        limit = None if own_limit else kwargs.pop("max_episode_steps")
        env = as_gymnasium_env(source(**kwargs))
        vars(env)[ENV_ARGUMENTS] = kwargs
        return wrap_env(gymnasium.wrappers.TimeLimit(env, limit) if limit and limit > 0 else env, cfg)
    try:
        inspect.signature(source).bind(cfg)
    except TypeError as error:
        raise ConfigError(
            f"{source.__name__} is built as {source.__name__}(cfg), which fails: {error}. Read that argument from "
            "cfg, which holds env.kwargs, or give it a default."
        ) from None
    given = source(cfg=cfg) if source.__init__ is DingEnvWrapper.__init__ else source(cfg)
    env = as_gymnasium_env(given)
    if isinstance(given, DingEnvWrapper):  # It has applied the wrappers, and the limit if it was handed the config.
        return with_time_limit(env, cfg)
    vars(env)[ENV_ARGUMENTS] = {"cfg": cfg}
    if isinstance(env, BaseEnvAdapter) and cfg.get("act_scale"):  # So has a BaseEnv its own scaling.
        env.action_space = unit_box(env.action_space)
        cfg = {**cfg, "act_scale": False}
    return wrap_env(with_time_limit(env, cfg), cfg)


def name_of(source: object) -> str:
    return own_name(source) or str(source)

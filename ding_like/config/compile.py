"""The two ways to a complete config: `load_config`, and DI-engine's `compile_config`, which also makes the folder."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from ding_like.config.assemble import FindSpaces, assemble
from ding_like.config.choices import choices_of, fill_in
from ding_like.config.classes import find_policy, name_for
from ding_like.config.di_engine.create_config import count_in_steps, gather_types
from ding_like.config.di_engine.offline import DATA_PATH, DATA_TYPE, GENERATION_KEYS, MODEL_TYPE, implied_model
from ding_like.config.files.overrides import Overrides, listed, parse_overrides
from ding_like.config.files.sources import Given, Source, open_source
from ding_like.config.keys import SchemaKeys
from ding_like.config.problems import Problems
from ding_like.config.run_folder.folder import CONFIG, keeping_paths, prepare_folder
from ding_like.config.schema import RndConfig
from ding_like.config.tree import ABSENT, CompleteConfig, Key, copy_tree, lookup, put
from ding_like.utils.errors import ConfigError
from ding_like.utils.registry import ENV_REGISTRY, POLICY_REGISTRY, RUN_TOOLS
from ding_like.utils.router import router

_FOR_SCRIPTS = (("env", "replay_path"), ("policy", "load_path"), DATA_PATH, DATA_TYPE, *GENERATION_KEYS)
_SCRIPTS_PATHS = [key for key in _FOR_SCRIPTS if key[-1].endswith("_path")]


@keeping_paths
def load_config(source: Source, overrides: Overrides = ()) -> CompleteConfig:
    """Return the complete, validated config, with its defaults and the model's shapes filled in.

    The result is an `EasyDict`, which you can annotate as `CompleteConfig`. Nothing is written to disk, and changing
    the result does not change `source`.

    **Values.** `1e5` is accepted as an integer, and `1.5` is not. A key given twice is an error. In YAML, `yes`, `no`,
    `on` and `off` are booleans, and `None` is null. `!tuple [3, 0]` is a tuple, and no other tag may build an object.
    Tuples in the arguments of an env or a middleware stay tuples, also in `config.yaml` and checkpoints. Under `policy`
    they become lists.

    **Overrides.**

    - A setting that takes text stays as typed, so `exp_name=007` is not the number 7.
    - A number in a key indexes a list or a tuple, from 0: `middleware.0.args.weight=2`.
    - A mapping is merged into its section, and `{}` empties the section.
    - `policy.learn.learning_rate.end=0` turns a constant rate into a schedule that starts at that rate.
    - Overriding `policy.model.type` drops the keys of the old model, except the shapes and `action_space`. A subclass
      of the old model keeps the keys that it accepts.

    **Keys without effect** are an error when training starts. For example, DQN uses `target_theta` only with
    `target_update_freq=null`. You may keep such a key if you also set the key that turns it off.

    Args:
        source: A .yaml, .yml, .json, .toml or .py file; the name of a built-in config or of an algorithm; a dict; or
            DI-engine's pair `(main_config, create_config)`.
        overrides: Strings such as "policy.learn.batch_size=32", whose values are read as YAML. Or a dict with dotted or
            nested keys, whose values are used as they are. Keywords such as `gamma` work in both.

    Raises:
        ConfigError: A key is unknown or a value is wrong. The message lists each problem with its likely fix.
    """
    return complete_config(open_source(source), overrides)


@keeping_paths
def complete_config(
    given: Given, overrides: Overrides = (), spaces: FindSpaces = (), read: Collection[Key] = ()
) -> CompleteConfig:
    """`load_config` of an open source. With the observation and action `spaces`, no env is built to find them."""
    problems = Problems()
    gather_types(given.main, given.create, problems)
    cfg = assemble(given, listed(overrides), problems, spaces, read)
    if given.create:
        window = find_policy(cfg).replay_window(cfg.policy)
        count_in_steps(cfg, given.create, window and window.burn_in + window.length)
        choices_of(cfg).loaded = copy_tree(cfg)  # That was no edit of the user's.
    return cfg


@keeping_paths
def compile_config(
    cfg: Source,
    env_manager: type | None = None,
    policy: type | None = None,
    learner: object = None,
    collector: object = None,
    evaluator: object = None,
    buffer: object = None,
    env: type | None = None,
    reward_model: object = None,
    world_model: object = None,
    seed: int | None = None,
    auto: bool = False,
    create_cfg: Mapping[str, Any] | None = None,
    save_cfg: bool = True,
    save_path: str = "config.yaml",
    renew_dir: bool = True,
    *,
    overrides: Overrides = (),
) -> CompleteConfig:
    """Load a config as `load_config` does, create the run's folder, and save `config.yaml` in it.

    This is the entry point of DI-engine's scripts. As there, the buffer's size and the warm-up are in steps, even if
    the algorithm replays sequences. A script can still read `env.replay_path`, `policy.load_path` and paths such as
    `policy.collect.save_path`, with `overrides` applied. Those are not saved.

    Args:
        env_manager, policy, env: Classes, in place of the types that the config names. With `policy`, as with
            `create_cfg`, the config is DI-engine's and gets its defaults.
        reward_model: `RndRewardModel`, which adds the section `reward_model` with its defaults.
        learner, collector, evaluator, buffer, auto: Accepted from DI-engine's scripts. They add no settings here.
        seed: Replaces the config's own seed; `overrides` replace both.
        save_cfg: If false, nothing is written. Nothing is written with `runtime.resume` either.
        save_path: The saved file's name in the folder. If it is not a YAML name, config.yaml is used.
        renew_dir: If the folder is in use, make a new one with a time stamp. If false, an earlier run or a config
            file of your own in the folder is an error.
    """
    if world_model is not None:
        raise ConfigError("compile_config knows no world models. Leave that argument out.")
    if reward_model is not None and getattr(reward_model, "Config", None) is not RndConfig:
        raise ConfigError("compile_config's reward_model= takes only the class RndRewardModel. Leave it out.")
    given, problems = open_source(cfg, create_cfg), Problems()
    gather_types(given.main, given.create, problems)
    for name, chosen, registry in (("policy", policy, POLICY_REGISTRY), ("env", env, ENV_REGISTRY)):
        if chosen is not None:
            put(given.main, (name, "type"), name_for(chosen, registry, name, lookup(given.main, (name, "type"), None)))
    if policy is not None:  # Only DI-engine's scripts name the algorithm so.
        given.main.setdefault("version", 1)
    if env_manager is not None:
        in_workers = getattr(env_manager, "manager_type", None) == "subprocess"
        put(given.main, ("env", "manager", "type"), "subprocess" if in_workers else "base")
    if reward_model is not None:
        put(given.main, ("reward_model", "type"), "rnd")
    if seed is not None:
        given.main["seed"] = copy_tree(seed)
    for_scripts = {key: lookup(given.main, key) for key in _FOR_SCRIPTS}
    names_its_model = lookup(given.main, MODEL_TYPE, None) is not None
    overrides = listed(overrides)
    compiled = assemble(given, overrides, problems, read=GENERATION_KEYS)
    layer = parse_overrides(overrides, {*SchemaKeys().text, *_SCRIPTS_PATHS})
    for_scripts = {key: lookup(layer, key, value) for key, value in for_scripts.items()}
    if not names_its_model:
        _leave_out_implied_model(compiled)
    if for_scripts[DATA_PATH] is not ABSENT and "data" in compiled:
        for_scripts[DATA_PATH] = compiled.data.path
    router.adopt(compiled)
    RUN_TOOLS.get("prepare_config")(compiled)
    if save_cfg and not compiled.runtime.resume and not router.is_worker:
        name = save_path if Path(save_path).suffix in (".yaml", ".yml") else CONFIG
        choices_of(compiled).saved_as = str(prepare_folder(compiled, renew_dir, name))
    for key, value in for_scripts.items():
        if value is not ABSENT:
            # Scripts read these themselves. As attributes only, they are never saved or taken for settings.
            lookup(compiled, key[:-1]).__dict__.setdefault(key[-1], value)
    return compiled


def _leave_out_implied_model(compiled: CompleteConfig) -> None:
    """A script calls `QRDQN(**cfg.policy.model)`, which takes no `type`. The policy finds that again by itself."""
    model = compiled.policy.model
    keywords = {name: value for name, value in model.items() if name != "type"}
    if "type" in model and model["type"] == implied_model({"policy": {"model": keywords}}, find_policy(compiled)):
        fill_in(compiled, ("policy", "model"), keywords)

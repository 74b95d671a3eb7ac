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
    """Return the complete, validated config. Nothing is written, and nothing is shared with `source`.

    Args:
        source: A .yaml, .json, .toml or .py file; a shipped config's or an algorithm's name; a mapping; or the pair
            `(main_config, create_config)`.
        overrides: Settings such as "policy.learn.batch_size=32", whose values are read as YAML; or a dict such as
            `{"policy.learn.batch_size": 32}`, whose keys may also be nested. Keywords such as `gamma` work in both.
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
    """Return what `load_config` would, after creating the run's folder and saving the config in it.

    As in DI-engine's scripts, the buffer's size and the warm-up count steps even if the algorithm replays sequences.

    Args:
        env_manager, policy, env: Classes, in place of the types that the config names. With `policy`, as with
            `create_cfg`, the config is DI-engine's and gets its defaults.
        reward_model: `RndRewardModel`, which adds the section `reward_model` with its defaults.
        learner, collector, evaluator, buffer, auto: Accepted from DI-engine's scripts. They add no settings here.
        seed: Replaces the config's own seed; `overrides` replace both.
        save_cfg: False touches no folder, and neither does `runtime.resume`.
        save_path: The saved file's name in the folder. A name that is not YAML's stands for config.yaml.
        renew_dir: If the folder is in use, take a new, time-stamped one. Otherwise an earlier run is an error.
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

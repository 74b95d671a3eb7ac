"""From a source's settings and the overrides to one complete, valid tree."""

import copy
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from gymnasium.spaces import Discrete

from ding_like.config import di_engine, di_engine_offline, offline
from ding_like.config.choices import Choices, attach_choices, keys_in
from ding_like.config.classes import find_env, find_model, find_policy, own_imports
from ding_like.config.env_section import check_env, class_defaults
from ding_like.config.folder import default_folder
from ding_like.config.keys import SchemaKeys
from ding_like.config.keywords import keyword_parameters
from ding_like.config.language import assemble_language, is_language_run
from ding_like.config.model_section import complete_model, drop_replaced_keys, keep_saved_encoder
from ding_like.config.overrides import open_schedules, override_key, parse_overrides
from ding_like.config.problems import Problems
from ding_like.config.saving import refuse_markers
from ding_like.config.schema import FORMAT_VERSION, PolicyConfig, RndConfig, RunConfig, Schedule, Section
from ding_like.config.sections import validate_section
from ding_like.config.sizes import refuse_endless, require_room_for_weights
from ding_like.config.sources import Given
from ding_like.config.stored_data import reading_of_run
from ding_like.config.tree import ConfigTree, Key, copy_tree, dotted, lookup, merge, put, take
from ding_like.config.validate import check_policy, stock_model, translate
from ding_like.utils.errors import ConfigError
from ding_like.utils.registry import ENV_TOOLS, POLICY_REGISTRY


def assemble(
    given: Given, overrides: Sequence[str], problems: Problems, spaces: tuple[Any, ...] = (), read: Collection[Key] = ()
) -> ConfigTree:
    """Return the compiled config, or raise one `ConfigError` with all its problems and those already in `problems`.

    Args:
        read: DI-engine's keys that the caller makes use of, and that the notice therefore leaves out.
    """
    base, as_given, earlier = given.main, copy_tree(given.main), copy.deepcopy(problems)
    _check_version(base.get("version"))
    # The classes that the config names decide which keys it has, and so how the rest is read.
    preview = merge(base, _read_overrides(overrides, SchemaKeys(), problems))
    refuse_markers(preview)
    if is_language_run(preview):
        refuse_endless(language := assemble_language(given, overrides, earlier))
        return language
    is_theirs = di_engine_offline.is_their_form(preview, given.create)
    says_discrete = lookup(preview, di_engine_offline.CONTINUOUS) is False
    policy_class = model_class = env_class = implied = None
    has_classes = False
    with problems.gather():
        policy_class = find_policy(preview)
        if implied := di_engine_offline.implied_model(preview, policy_class, is_theirs):
            put(base, di_engine_offline.MODEL_TYPE, implied)
            put(preview, di_engine_offline.MODEL_TYPE, implied)
        model_class = stock_model(policy_class, preview) or find_model(preview)
        has_classes = True
    if has_classes:
        drop_replaced_keys(base, policy_class, model_class)
    with problems.gather():
        env_class = find_env(preview)
    schema = policy_class.Config if policy_class else PolicyConfig
    keys = SchemaKeys(schema, keyword_parameters(model_class)[0])

    # A user's own class may read any key of its section.
    is_stock = has_classes and bool(implied or stock_model(policy_class, preview))
    keep = [] if is_stock else ["policy.model"]
    keep += ["env"] if env_class and not getattr(env_class, "__module__", "").startswith("dizoo.") else []
    declared = class_defaults(env_class)
    defaults, layer = {"env": copy_tree(declared)}, _read_overrides(overrides, keys, problems)
    di_engine.gather_types(defaults, {}, problems)
    # Without the algorithm's schema there is no telling which of the policy's keys are DI-engine's.
    noted = problems if policy_class else Problems()
    if lookup(layer, di_engine_offline.DATA_TYPE, None):
        take(base, di_engine_offline.DATA_TYPE)
    dropped = [name for part in (defaults, base, layer) for name in translate(part, policy_class, keys, noted, keep)]
    before = given.choices or Choices({}, set(keys_in(base)), is_di_engines=bool(given.create) or is_theirs)
    with problems.gather():
        stock = {"policy": copy_tree(schema.model_construct()), "reward_model": copy_tree(RndConfig())}
        open_schedules(base, layer, stock, keys.schedules)
    tree = merge(defaults, merge(base, layer))
    if is_theirs and policy_class:
        with problems.gather():
            di_engine_offline.add_defaults(tree, policy_class, is_stock)

    top = {name: value for name, value in tree.items() if name not in ("env", "policy")}
    offline.check_sections(top, policy_class, problems)
    is_offline = getattr(policy_class, "offline", policy_class is None)  # Unknown, it may have any section.
    run: Any = validate_section(offline.OfflineRunConfig if is_offline else RunConfig, top, (), keys, problems)
    env = check_env({} if tree.get("env") is None else tree["env"], declared, keys, problems)
    policy = check_policy(schema, tree, keys, problems) if policy_class else None
    reward_model = None if run is None else run.reward_model
    budget = "max_train_iter" if is_offline else "max_env_step"
    for name, part in (("policy", policy), ("reward_model", reward_model)):
        if part is not None and top.get(budget) is None:
            for key in _open_ended_schedules(part, (name,)):
                problems.add(f"{dotted(key)} is a schedule with no length. Set {dotted(key)}.decay, or {budget}.")
    if reward_model is not None and lookup(tree, ("policy", "other", "her"), None) is not None:
        problems.add("The config has both reward_model and policy.other.her, which do not combine. Set one to null.")
    if reward_model is not None and is_offline and policy_class:
        problems.add("reward_model rewards exploring, which an offline run cannot do. Set it to null.")
    if (
        top.get("league") is not None
        and policy_class
        and (is_offline or lookup(tree, ("policy", "other", "her"), None))
    ):
        problems.add(
            "A league takes neither an offline algorithm nor policy.other.her. Use one such as ppo or rainbow."
        )

    if run is not None and "exp_name" not in tree and given.name is not None:
        run = run.model_copy(update={"exp_name": default_folder(given.name, run.seed)})
    if run is not None and is_offline and run.runtime.resume:  # Before the data is opened for its spaces.
        data = run.data.model_copy(update=reading_of_run(run.exp_name, run.data.model_dump()))
        run = run.model_copy(update={"data": data})
    model = lookup(tree, ("policy", "model"), None) if policy is None else policy.model
    if env is not None:
        env["import_names"] = own_imports(env["import_names"])
        with problems.gather():
            refuse_endless({"env": env})  # Before any env is built.
            if not spaces and (env_class or (env["env_id"] is not None and env["type"] is None)):
                spaces = _probe(env, is_game=top.get("league") is not None)
            elif not spaces and is_offline and run is not None and policy is not None:
                spaces = _offline_spaces(run, env, model)
    is_discrete = isinstance(spaces[1], Discrete) if spaces else says_discrete
    other = is_discrete and getattr(policy_class, "for_discrete_actions", None)
    if other and lookup(tree, ("policy", "type")) == POLICY_REGISTRY.name_of(policy_class):
        rest = [each for each in overrides if override_key(each) != "policy.type"]
        return assemble(given._replace(main=as_given), [*rest, f"policy.type={other}"], earlier, spaces, read)
    if has_classes and isinstance(model, dict | None):
        with problems.gather():
            model = complete_model(model or {}, policy_class, model_class, spaces, keys)
    problems.raise_any()

    assert run is not None and policy is not None
    section = copy_tree(policy, keep_tuples=False) | {"model": model, "import_names": own_imports(policy.import_names)}
    cfg = copy_tree(run) | {"env": env, "policy": section}
    if reward_model is not None and reward_model.obs_shape is None:
        cfg["reward_model"]["obs_shape"] = copy_tree(lookup(model, ("obs_shape",), None), keep_tuples=False)
    if is_offline:
        cfg["data"]["path"] = offline.anchored(run.data.path)
    if run.runtime.resume:
        keep_saved_encoder(cfg)
    refuse_endless(cfg)
    require_room_for_weights(cfg)
    di_engine.announce([name for name in dropped if di_engine.key_of(name) not in read])
    if is_theirs:
        di_engine_offline.announce_differences(policy_class)
    if given.create and is_stock:
        di_engine.announce_conv_sizes(model)
    complete, overridden = ConfigTree(cfg), before.overridden | set(keys_in(layer))
    attach_choices(complete, Choices(copy_tree(complete), before.written, overridden, before.is_di_engines, spaces))
    return complete


def _probe(env: dict[str, Any], is_game: bool = False) -> tuple[Any, ...]:
    return tuple(ENV_TOOLS.get("probe_game_spaces" if is_game else "probe_spaces")(ConfigTree(copy_tree(env))))


def _offline_spaces(run: offline.OfflineRunConfig, env: dict[str, Any], model: dict[str, Any]) -> tuple[Any, ...]:
    """Without an env, they are the simulator's or the data's. A model that has its shapes needs neither opened."""
    if model.get("obs_shape") is not None and model.get("action_shape") is not None:
        return ()
    if offline.names_an_env(simulator := copy_tree(run.simulator)):
        return _probe(offline.simulator_section(env, simulator))
    return offline.data_spaces(run.data)


def _check_version(version: Any) -> None:
    if isinstance(version, int | float) and version > FORMAT_VERSION:
        raise ConfigError(
            f"The config has format version {version}; this release reads up to {FORMAT_VERSION}. Upgrade ding_like."
        )


def _read_overrides(overrides: Sequence[str], keys: SchemaKeys, problems: Problems) -> dict[str, Any]:
    layer = parse_overrides(overrides, keys.text)
    di_engine.gather_types(layer, {}, problems)
    return layer


def _open_ended_schedules(section: Section, where: Key) -> Iterator[Key]:
    if isinstance(section, Schedule) and section.decay is None:
        yield where
    for name, value in section:
        if isinstance(value, Section):
            yield from _open_ended_schedules(value, (*where, name))

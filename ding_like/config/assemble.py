"""From a source's settings and the overrides to one complete, valid tree."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from ding_like.config import di_engine, di_engine_offline, offline
from ding_like.config.choices import attach_choices
from ding_like.config.classes import own_imports
from ding_like.config.draft import draft_of, preview_of
from ding_like.config.folder import default_folder
from ding_like.config.language import assemble_language, is_language_run
from ding_like.config.model_section import check_model_keys, complete_model, keep_saved_encoder
from ding_like.config.outlines import resolve_outline
from ding_like.config.overrides import override_key
from ding_like.config.problems import Problems
from ding_like.config.sizes import refuse_endless, require_room_for_weights
from ding_like.config.sources import Given
from ding_like.config.stored_data import reading_of_run
from ding_like.config.tree import CompleteConfig, ConfigTree, Key, copy_tree, lookup
from ding_like.utils.registry import ENV_TOOLS, POLICY_REGISTRY, Registry


def assemble(
    given: Given, overrides: Sequence[str], problems: Problems, spaces: tuple[Any, ...] = (), read: Collection[Key] = ()
) -> CompleteConfig:
    """Return the compiled config, or raise one `ConfigError` with all its problems and those already in `problems`.

    Args:
        read: DI-engine's keys that the caller makes use of, and that the notice therefore leaves out.
    """
    from gymnasium.spaces import Discrete

    as_given, earlier = given._replace(main=copy_tree(given.main)), copy.deepcopy(problems)
    preview = preview_of(given, overrides, problems)
    if is_language_run(preview):
        refuse_endless(language := assemble_language(given, overrides, earlier))
        return language
    says_discrete = lookup(preview, di_engine_offline.CONTINUOUS) is False
    draft = draft_of(given, preview, overrides, problems, Registry.resolve)
    tree, run, env, policy, model = draft.tree, draft.run, draft.env, draft.policy, draft.model
    policy_class, is_offline = draft.policy_class, draft.is_offline

    if run is not None and "exp_name" not in tree and given.name is not None:
        run = run.model_copy(update={"exp_name": default_folder(given.name, run.seed)})
    if run is not None and is_offline and run.runtime.resume:  # Before the data is opened for its spaces.
        data = run.data.model_copy(update=reading_of_run(run.exp_name, run.data.model_dump()))
        run = run.model_copy(update={"data": data})
    if env is not None:
        env["import_names"] = own_imports(env["import_names"])
        with problems.gather():
            refuse_endless({"env": env})  # Before any env is built.
            if not spaces and (draft.env_class or (env["env_id"] is not None and env["type"] is None)):
                spaces = _probe(env, is_game=tree.get("league") is not None)
            elif not spaces and is_offline and run is not None and policy is not None:
                spaces = _offline_spaces(run, env, model)
    is_discrete = isinstance(spaces[1], Discrete) if spaces else says_discrete
    other = is_discrete and getattr(policy_class, "for_discrete_actions", None)
    if other and lookup(tree, ("policy", "type")) == POLICY_REGISTRY.name_of(policy_class):
        return assemble(as_given, _with_algorithm(overrides, other), earlier, spaces, read)
    if draft.has_classes and isinstance(model, dict | None):
        with problems.gather():
            model = complete_model(model or {}, policy_class, draft.model_class, spaces, draft.keys)
    problems.raise_any()

    assert run is not None and policy is not None
    section = copy_tree(policy, keep_tuples=False) | {"model": model, "import_names": own_imports(policy.import_names)}
    cfg = copy_tree(run) | {"env": env, "policy": section}
    if run.reward_model is not None and run.reward_model.obs_shape is None:
        cfg["reward_model"]["obs_shape"] = copy_tree(lookup(model, ("obs_shape",), None), keep_tuples=False)
    if is_offline:
        cfg["data"]["path"] = offline.anchored(run.data.path)
    if run.runtime.resume:
        keep_saved_encoder(cfg)
    refuse_endless(cfg)
    require_room_for_weights(cfg)
    di_engine.announce([name for name in draft.dropped if di_engine.key_of(name) not in read])
    if draft.is_theirs:
        di_engine_offline.announce_differences(policy_class)
    if given.create and draft.is_stock:
        di_engine.announce_conv_sizes(model)
    complete = CompleteConfig(cfg)
    attach_choices(complete, replace(draft.choices, loaded=copy_tree(complete), spaces=spaces))
    return complete


def refuse_settings(given: Given, overrides: Sequence[str]) -> None:
    """Raise those of `assemble`'s problems that show without an env, data or torch. `given` stays as it is."""
    problems, twin = _early_problems(given, overrides)
    if twin:  # Only the action space tells which of the two algorithms is meant.
        problems.keep_shared(_early_problems(given, _with_algorithm(overrides, twin))[0])
    problems.raise_any()


def _early_problems(given: Given, overrides: Sequence[str]) -> tuple[Problems, str | None]:
    """Also return the algorithm that would take this one's place if the actions are discrete."""
    given, problems = given._replace(main=copy_tree(given.main), create=copy_tree(given.create)), Problems()
    di_engine.gather_types(given.main, given.create, problems)
    earlier, preview = copy.deepcopy(problems), preview_of(given, overrides, problems)
    if is_language_run(preview):
        assemble_language(given, overrides, earlier)
        return earlier, None
    draft = draft_of(given, preview, overrides, problems, resolve_outline)
    if draft.has_classes and isinstance(draft.model, dict):
        check_model_keys(draft.model, draft.model_class, draft.keys, problems)
    return problems, getattr(draft.policy_class, "for_discrete_actions", None)


def _with_algorithm(overrides: Sequence[str], name: str) -> list[str]:
    return [*(each for each in overrides if override_key(each) != "policy.type"), f"policy.type={name}"]


def _probe(env: dict[str, Any], is_game: bool = False) -> tuple[Any, ...]:
    return tuple(ENV_TOOLS.get("probe_game_spaces" if is_game else "probe_spaces")(ConfigTree(copy_tree(env))))


def _offline_spaces(run: offline.OfflineRunConfig, env: dict[str, Any], model: dict[str, Any]) -> tuple[Any, ...]:
    """Without an env, they are the simulator's or the data's. A model that has its shapes needs neither opened."""
    if model.get("obs_shape") is not None and model.get("action_shape") is not None:
        return ()
    if offline.names_an_env(simulator := copy_tree(run.simulator)):
        return _probe(offline.simulator_section(env, simulator))
    return offline.data_spaces(run.data)

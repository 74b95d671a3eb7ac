"""From a source's settings and the overrides to one complete, valid tree."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ding_like.config.checks.model import check_model_keys, complete_model, keep_saved_encoder
from ding_like.config.checks.sizes import refuse_endless, require_room_for_weights
from ding_like.config.choices import attach_choices
from ding_like.config.classes import own_imports
from ding_like.config.di_engine.create_config import gather_types
from ding_like.config.di_engine.ignored import announce
from ding_like.config.di_engine.offline import CONTINUOUS, announce_differences
from ding_like.config.draft import Draft, preview_of
from ding_like.config.files.overrides import override_key
from ding_like.config.files.sources import Given
from ding_like.config.kinds import kind_of
from ding_like.config.outlines import resolve_outline
from ding_like.config.own_keys import announce_own_keys
from ding_like.config.problems import Problems
from ding_like.config.run_folder.folder import default_folder
from ding_like.config.spellings.di_engine import announce_conv_sizes
from ding_like.config.spellings.keywords import split_keywords
from ding_like.config.spelt_out import spelt_out
from ding_like.config.tree import CompleteConfig, Key, SpacePair, copy_tree, key_of, lookup
from ding_like.utils.registry import POLICY_REGISTRY, Registry

FindSpaces = SpacePair | Callable[[Mapping[str, Any]], SpacePair]
"""The observation and action spaces, or what finds them from the `env` section."""


def assemble(
    given: Given, overrides: Sequence[str], problems: Problems, spaces: FindSpaces = (), read: Collection[Key] = ()
) -> CompleteConfig:
    """Return the compiled config, or raise one `ConfigError` with all its problems and those already in `problems`.

    Args:
        read: DI-engine's keys that the caller makes use of, and that the notice therefore leaves out.
    """
    from gymnasium.spaces import Discrete

    as_given, earlier = given._replace(main=copy_tree(given.main)), problems.copy()
    preview = preview_of(given, overrides, problems)
    kind = kind_of(preview)
    if (loaded := kind.load(given, overrides, earlier)) is not None:
        return loaded
    as_typed, overrides = overrides, spelt_out(kind, as_given, overrides, Registry.resolve)
    says_discrete = lookup(preview, CONTINUOUS) is False
    draft = Draft(kind, given, preview, overrides, problems, Registry.resolve)
    tree, env, policy, model, policy_class = draft.tree, draft.env, draft.policy, draft.model, draft.policy_class

    top = None if draft.run is None else copy_tree(draft.run)
    if top is not None:
        if "exp_name" not in tree and given.name is not None:
            top["exp_name"] = default_folder(given.name, top["seed"])
        kind.prepare(top)
    if env is not None:
        env["import_names"] = own_imports(env["import_names"])
        with problems.gather():
            refuse_endless({"env": env})  # Before any env is built.
            spaces = spaces(env) if callable(spaces) else spaces
            if not spaces and (draft.env_class or (env["env_id"] is not None and env["type"] is None)):
                spaces = kind.env_spaces(env)
            elif not spaces and top is not None and policy is not None:
                spaces = kind.spaces_without_env(top | {"env": env, "policy": copy_tree(policy)})
    spaces = () if callable(spaces) else spaces  # The env is at fault, and `problems` says how.
    is_discrete = isinstance(spaces[1], Discrete) if spaces else says_discrete
    other = is_discrete and draft.for_discrete_actions
    if other and lookup(tree, ("policy", "type")) == POLICY_REGISTRY.name_of(policy_class):
        return assemble(as_given, _with_algorithm(as_typed, other), earlier, spaces, read)
    if draft.has_classes and isinstance(model, dict | None):
        with problems.gather():
            model = complete_model(model or {}, policy_class, draft.model_class, spaces, draft.keys)
    problems.raise_any()

    assert top is not None and policy is not None
    section = copy_tree(policy, keep_tuples=False) | {"model": model, "import_names": own_imports(policy.import_names)}
    cfg = top | {"env": env, "policy": section}
    if lookup(cfg, ("reward_model", "obs_shape")) is None:
        cfg["reward_model"]["obs_shape"] = copy_tree(lookup(model, ("obs_shape",), None), keep_tuples=False)
    kind.finish(cfg)
    if cfg["runtime"]["resume"]:
        keep_saved_encoder(cfg)
    refuse_endless(cfg)
    require_room_for_weights(cfg)
    announce([name for name in draft.dropped if key_of(name) not in read])
    announce_own_keys(cfg["env"], draft.env_class)
    if draft.env_notice:
        logging.getLogger("ding_like").warning(draft.env_notice)
    if draft.is_di_engines:
        announce_differences(policy_class)
    if given.create and draft.has_stock_model:
        announce_conv_sizes(model)
    complete = CompleteConfig(cfg)
    attach_choices(complete, replace(draft.choices, loaded=copy_tree(complete), spaces=spaces))
    return complete


def refuse_settings(given: Given, overrides: Sequence[str]) -> None:
    """Raise those of `assemble`'s problems that show without an env, data or torch. `given` stays as it is."""
    problems, other = _early_problems(given, overrides)
    if other:  # Only the action space tells which of the two algorithms is meant.
        problems.keep_shared(_early_problems(given, _with_algorithm(overrides, other))[0])
    problems.raise_any()


def _early_problems(given: Given, overrides: Sequence[str]) -> tuple[Problems, str | None]:
    """Also return the algorithm that would take this one's place if the actions are discrete."""
    given, problems = given._replace(main=copy_tree(given.main), create=copy_tree(given.create)), Problems()
    gather_types(given.main, given.create, problems)
    earlier, preview = problems.copy(), preview_of(given, overrides, problems)
    kind = kind_of(preview)
    if kind.load(given, overrides, earlier) is not None:
        return earlier, None
    with problems.gather():
        overrides = spelt_out(kind, given, overrides, resolve_outline)
    draft = Draft(kind, given, preview, split_keywords(overrides)[1], problems, resolve_outline)
    if draft.has_classes and isinstance(draft.model, dict):
        check_model_keys(draft.model, draft.model_class, draft.keys, problems)
    return problems, draft.for_discrete_actions


def _with_algorithm(overrides: Sequence[str], name: str) -> list[str]:
    return [*(each for each in overrides if override_key(each) != "policy.type"), f"policy.type={name}"]

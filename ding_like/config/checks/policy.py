"""Validating the policy section, whose schema the algorithm chooses."""

from collections.abc import Container, Iterator, Mapping
from typing import Any

from ding_like.config.checks.keywords import keyword_parameters
from ding_like.config.checks.section import validate_section
from ding_like.config.classes import Resolve
from ding_like.config.defaults import add_defaults, algorithm_defaults
from ding_like.config.di_engine import offline
from ding_like.config.di_engine.create_config import gather_types
from ding_like.config.di_engine.ignored import announce
from ding_like.config.di_engine.lr_scheduler import LR_SCHEDULER, LrScheduler, apply_lr_scheduler, take_lr_scheduler
from ding_like.config.keys import SchemaKeys
from ding_like.config.outlines import PolicyClass
from ding_like.config.problems import Problems, show
from ding_like.config.schema import FORMAT_VERSION, OffPolicyConfig, PolicyConfig, Section
from ding_like.config.spellings import di_engine as spellings
from ding_like.config.tree import copy_tree, lookup, put
from ding_like.utils.errors import ConfigError
from ding_like.utils.registry import MODEL_REGISTRY, Registry


def validate_policy(
    policy_class: PolicyClass, cfg: Mapping[str, Any] | PolicyConfig, builds_model: bool = False
) -> PolicyConfig:
    """Return a policy section, partial or compiled, in our spelling or DI-engine's, as `policy_class.Config`.

    It gets the defaults that a whole config would, and like one it may say `version: 1`.

    Args:
        builds_model: Whether the model is built from the section, and not given.
    """
    if not isinstance(cfg, Mapping | Section):
        raise ConfigError(f"policy should be a section of keys and values, but is {show(cfg)}.")
    tree, problems = {"policy": copy_tree(cfg, where=("policy",))}, Problems()
    if "policy" in tree["policy"]:
        raise ConfigError(f"{policy_class.__name__} was given the whole config. Give it cfg.policy.")
    if (version := tree["policy"].pop("version", FORMAT_VERSION)) not in (1, FORMAT_VERSION):
        problems.add(f"version should be 1 or {FORMAT_VERSION}, but is {show(version)}.")
    # A compiled section has all its model's defaults, though one of version 1 does not spell them out.
    is_compiled = PolicyConfig.model_fields.keys() <= tree["policy"].keys()
    gather_types(tree, {}, problems)
    if implied := offline.implied_model(tree, policy_class):
        put(tree, offline.MODEL_TYPE, implied)
    stock = stock_model(policy_class, tree)
    keys = SchemaKeys(policy_class.Config, keyword_parameters(stock)[0] if stock else ())
    dropped = translate(tree, policy_class, keys, problems, keep=() if stock else ["policy.model"])
    if version != 1:
        defaults = algorithm_defaults(policy_class, builds_model and stock is not None and not is_compiled)
        add_defaults(tree, {"policy": defaults.get("policy", {})})
    settings = check_policy(policy_class.Config, tree, keys, problems)
    problems.raise_any()
    assert settings is not None
    # A policy knows no env and no data, so what was translated into those sections has no effect.
    moved = [f"{part}.{name} (in the policy section)" for part in ("env", "data") for name in tree.get(part, ())]
    announce(dropped + moved)
    return settings


def translate(
    layer: dict[str, Any], policy_class: PolicyClass | None, keys: SchemaKeys, problems: Problems, keep: Container[str]
) -> list[str]:
    """Rewrite one layer in our spelling, and return the keys that do nothing."""
    dropped = offline.translate(layer, policy_class, keys, problems, keep) if policy_class else []
    return dropped + spellings.translate(layer, keys, problems, keep)


def hindsight_conflicts(policy: Mapping[str, Any]) -> Iterator[str]:
    """Yield the reasons why a complete policy section rules out HER."""
    if (nstep := policy.get("nstep", 1)) > 1:
        yield f"HER does not support policy.nstep={nstep}: the later steps aimed at another goal. Set it to 1."
    if policy.get("priority"):
        yield "HER does not support policy.priority: a row's error changes with its goal. Turn it off."


def stock_model(policy_class: PolicyClass, tree: Mapping[str, Any], resolve: Resolve = Registry.resolve) -> Any:
    """Return the policy's default model class, or None if it has none or the config names another."""
    default = policy_class.default_model
    if default is None or lookup(tree, ("policy", "model", "type"), None) not in (None, default):
        return None
    return resolve(MODEL_REGISTRY, default)


def check_policy(
    schema: type[PolicyConfig], tree: dict[str, Any], keys: SchemaKeys, problems: Problems
) -> PolicyConfig | None:
    """Validate the policy section of a translated tree. Return None if it does not fit `schema`."""
    given = take_lr_scheduler(tree, keys)
    section = tree.get("policy", {})
    settings = validate_section(schema, section, ("policy",), keys, problems)
    if given is not None:
        scheduler = validate_section(LrScheduler, given, LR_SCHEDULER, keys, problems)
        if settings is not None and scheduler is not None:
            with problems.gather():
                complete = {"policy": copy_tree(settings)}
                apply_lr_scheduler(complete, scheduler)
                settings = validate_section(schema, complete["policy"], ("policy",), keys, problems)
    if isinstance(settings, OffPolicyConfig):
        _check_replay(settings, problems)
    return settings


def _check_replay(settings: OffPolicyConfig, problems: Problems) -> None:
    if settings.priority_IS_weight and not settings.priority:
        problems.add("policy.priority_IS_weight is true, but policy.priority is false. Turn both on, or both off.")
    if settings.other.her is not None:
        for conflict in hindsight_conflicts(copy_tree(settings)):
            problems.add(conflict)
    batch_size, buffer_size = settings.learn.batch_size, settings.other.replay_buffer.replay_buffer_size
    if batch_size > buffer_size:
        problems.add(
            f"policy.learn.batch_size is {batch_size}, but policy.other.replay_buffer.replay_buffer_size is only "
            f"{buffer_size}, so no batch could be drawn. Lower the first, or raise the second."
        )

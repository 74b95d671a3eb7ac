"""Finding the policy, model and env classes that a config names."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from ding_like.config.di_engine.create_config import import_hint, is_di_engine_module
from ding_like.config.di_engine.env_families import is_family
from ding_like.config.problems import show
from ding_like.config.schema import PolicyConfig
from ding_like.config.tree import Key, copy_tree, dotted, lookup
from ding_like.utils.errors import ConfigError, did_you_mean
from ding_like.utils.registry import ENV_REGISTRY, MODEL_REGISTRY, POLICY_REGISTRY, Registry, import_module

Resolve = Callable[[Registry, str], Any]
"""`Registry.resolve`, or `resolve_outline`."""


def find_policy(tree: Mapping[str, Any], resolve: Resolve = Registry.resolve) -> Any:
    policy_class = _find(tree, ("policy",), POLICY_REGISTRY, resolve)
    if policy_class is None:
        raise ConfigError(
            f"policy.type is missing. Under policy, or in create_config.policy, set type to one of "
            f"{', '.join(POLICY_REGISTRY)}."
        )
    schema = getattr(policy_class, "Config", None)
    if not (isinstance(schema, type) and issubclass(schema, PolicyConfig)):
        raise ConfigError(
            f"policy.type is {show(tree['policy']['type'])}, which is not a policy. Subclass ding_like.policy.Policy, "
            "with a `Config` that extends ding_like.config.schema.PolicyConfig."
        )
    return policy_class


def find_model(tree: Mapping[str, Any], resolve: Resolve = Registry.resolve) -> Any:
    return _find(tree, ("policy", "model"), MODEL_REGISTRY, resolve)


def find_env(tree: Mapping[str, Any], resolve: Resolve = Registry.resolve) -> Any:
    return _find(tree, ("env",), ENV_REGISTRY, resolve)


def class_defaults(env_class: Any) -> dict[str, Any]:
    """Return what the class's `default_config()` gives, as in DI-engine, or else its dict `config`."""
    has_method = isinstance(inspect.getattr_static(env_class, "default_config", None), classmethod | staticmethod)
    config = env_class.default_config() if has_method else getattr(env_class, "config", None)
    return copy_tree(config, copy_objects=True) if isinstance(config, Mapping) else {}


def own_imports(names: list[str]) -> list[str]:
    return [name for name in dict.fromkeys(names) if not is_di_engine_module(name)]


def _find(tree: Mapping[str, Any], section: Key, registry: Registry, resolve: Resolve) -> Any:
    """Import the section's modules, and return the class that its `type` names, or None if it has no type."""
    given = lookup(tree, (section[0], "import_names"), None)
    # The schema refuses whatever is not a name.
    names = [name for name in (given if isinstance(given, list | tuple) else [given]) if isinstance(name, str)]
    for name in own_imports(names):
        try:
            import_module(name)
        except ConfigError as error:
            raise ConfigError(f"{section[0]}.import_names: {error}{import_hint(error.__cause__)}") from error
    key = (*section, "type")
    if (kind := lookup(tree, key, None)) is None:
        return None
    if not isinstance(kind, str):
        raise ConfigError(f"{dotted(key)} should be text, but is {show(kind)}.")
    if registry is ENV_REGISTRY and is_family(kind):  # Its id says which env it is.
        return None
    if kind not in registry and ":" not in kind and (foreign := [n for n in names if is_di_engine_module(n)]):
        hint = "set env.env_id to a Gymnasium id instead, or " if registry is ENV_REGISTRY else ""
        raise ConfigError(
            f"{dotted(key)} is {show(kind)}, from DI-engine's module {foreign[0]}, which ding_like does not have."
            f"{did_you_mean(kind, registry)} Otherwise {hint}register your own class and list its module in "
            f"{section[0]}.import_names."
        )
    try:
        found = resolve(registry, kind)
    except ConfigError as error:
        raise ConfigError(f"{dotted(key)}: {error}") from error
    if not callable(found):
        raise ConfigError(f"{dotted(key)} is {show(kind)}, which should name a class, but names {show(found)}.")
    return found


def name_for(given: object, registry: Registry, argument: str, configured: object) -> str:
    """Return the `type` under which a class that a script passed as `argument` can be found again."""
    if not isinstance(given, type):
        raise ConfigError(f"compile_config's {argument}= takes a class, but was given {show(given)}.")
    if isinstance(configured, str) and configured in registry:
        known = registry.get(configured)
        if known is given:
            return configured
        if not (isinstance(known, type) and issubclass(given, known)):
            raise ConfigError(
                f"compile_config was given {argument}={given.__name__}, but {argument}.type is '{configured}'. "
                "Leave one of them out."
            )
    if name := registry.name_of(given):
        return name
    if "<locals>" not in given.__qualname__:
        return f"{given.__module__}:{given.__qualname__}"
    # A class that a function defines has no import path.
    registry.register(given.__qualname__, force_overwrite=True)(given)
    return given.__qualname__

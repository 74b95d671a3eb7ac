"""What an algorithm's config gets for the keys that it leaves out.

Each algorithm's defaults stand in `configs/defaults/`, and lie over the values of its schema. A config of version 1
gets the schema's alone, which are DI-engine's.
"""

import inspect
from collections.abc import Mapping
from typing import Any

from ding_like.config.choices import keys_in
from ding_like.config.files.readers import read_file
from ding_like.config.files.shipped import default_configs
from ding_like.config.outlines import PolicyClass, stock_model_name
from ding_like.config.schema import Section
from ding_like.config.tree import Key, copy_tree, key_of, lookup, put, take
from ding_like.utils.registry import is_stock

_MODEL = key_of("policy.model")
_BUDGETS = [key_of(name) for name in ("max_env_step", "max_train_iter", "policy.learn.train_epoch")]
_GIVES_WAY = {
    # A default budget would cut a longer one of the user's short.
    **dict.fromkeys(_BUDGETS[:2], _BUDGETS),
    key_of("policy.nstep"): [key_of("policy.other.her")],
}
"""Defaults, each with the settings that it would contradict."""


def algorithm_defaults(policy_class: PolicyClass, for_stock_model: bool = True) -> dict[str, Any]:
    """Return a part of a config. A subclass of a stock algorithm gets those defaults that it does not set itself.

    Args:
        for_stock_model: Whether the algorithm's own model is built. Any other gets none of its arguments.
    """
    stock = next(each for each in policy_class.Config.__mro__ if is_stock(each) and issubclass(each, Section))
    if (path := default_configs().get(name := stock.model_fields["type"].default)) is None:
        return {}
    file = read_file(path)[0]
    has_stock_model = for_stock_model and policy_class.default_model == stock_model_name(name)
    own_arguments = {key for each in policy_class.__mro__ for key in vars(each).get("model_keywords", ())}

    def applies(key: Key) -> bool:
        if key[:2] == _MODEL:
            return has_stock_model and key[2] not in own_arguments
        return key[0] != "policy" or _is_inherited(policy_class.Config, key[1:])

    defaults: dict[str, Any] = {}
    for key in filter(applies, keys_in(file)):
        put(defaults, key, copy_tree(lookup(file, key)))
    return defaults


def _is_inherited(schema: object, key: Key, preset: object = None) -> bool:
    """Whether `schema` has `key`, and no class of the user's gives it a default, nor does their `preset` section."""
    if not (isinstance(schema, type) and issubclass(schema, Section)) or (name := key[0]) not in schema.model_fields:
        return False
    is_declared = any(name in inspect.get_annotations(each) for each in schema.__mro__ if not is_stock(each))
    is_preset = isinstance(preset, Section) and name in preset.model_fields_set
    if len(key) == 1:
        return not (is_declared or is_preset)
    default = getattr(preset, name) if is_preset else schema.model_fields[name].default
    return _is_inherited(type(default), key[1:], default if is_declared or is_preset else None)


def add_defaults(tree: dict[str, Any], defaults: Mapping[str, Any]) -> None:
    """Give a merged, translated tree each of `defaults` that it leaves out and does not contradict."""
    fitting = copy_tree(defaults)
    for key, rivals in _GIVES_WAY.items():
        if any(lookup(tree, rival, None) is not None for rival in rivals):
            take(fitting, key)
    _fill(tree, fitting)


def _fill(section: dict[str, Any], defaults: dict[str, Any]) -> None:
    for name, default in defaults.items():
        # YAML reads a heading with nothing under it as null.
        if name not in section or (section[name] is None and isinstance(default, dict)):
            section[name] = default
        elif isinstance(default, dict) and isinstance(section[name], dict):
            _fill(section[name], default)


def builds_like(model_class: object, stock: type) -> bool:
    """Whether a model is the `stock` one, or a subclass that keeps its constructor."""
    if not (isinstance(model_class, type) and issubclass(model_class, stock)):
        return False
    return inspect.getattr_static(model_class, "__init__") is inspect.getattr_static(stock, "__init__")

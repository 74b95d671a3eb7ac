"""Checking `policy.model` against the model's constructor, and completing it from the env's spaces."""

import contextlib
import logging
from collections.abc import Callable, Mapping
from typing import Any

from ding_like.config.checks.keywords import check_keywords, keyword_parameters
from ding_like.config.checks.policy import stock_model
from ding_like.config.checks.section import unknown_key
from ding_like.config.classes import Resolve, find_model
from ding_like.config.files.activations import with_activations
from ding_like.config.keys import SchemaKeys
from ding_like.config.outlines import PolicyClass
from ding_like.config.problems import Problems, show
from ding_like.config.run_folder.finding import run_config
from ding_like.config.tree import SpacePair, copy_tree, lookup
from ding_like.paths import anchored
from ding_like.utils.errors import ConfigError

_SHAPES = ("obs_shape", "action_shape")
Factory = Callable[..., object]


def drop_replaced_keys(
    source: dict[str, Any], policy_class: PolicyClass, model_class: Factory, resolve: Resolve
) -> None:
    """Remove from `source` the keywords of its own model, if the overrides chose `model_class` in place of that."""
    section = lookup(source, ("policy", "model"), None)
    if not isinstance(section, dict):
        return
    replaced = None
    with contextlib.suppress(ConfigError):  # The override may be there because this class is gone.
        replaced = stock_model(policy_class, source, resolve) or find_model(source, resolve)
    if replaced is None or replaced is model_class:
        return
    theirs, had_any = keyword_parameters(replaced)
    ours, takes_any = keyword_parameters(model_class)
    # In an unrelated class, even a keyword of the same name, such as `activation`, may want another kind of value.
    extends = isinstance(model_class, type) and replaced in model_class.__mro__
    for name in section.keys() - {"type", *_SHAPES}:
        inherited = (extends or name == "action_space") and (takes_any or name in ours)
        if (had_any or name in theirs) and not inherited:
            del section[name]


def check_model_keys(model: dict[str, Any], model_class: Factory, keys: SchemaKeys, problems: Problems) -> None:
    parameters, takes_any = keyword_parameters(model_class)
    own = " For a model of your own, set policy.model.type to its import path." if model.get("type") is None else ""
    for name in model:
        if not takes_any and name not in ("type", *_SHAPES, *parameters):
            problems.add(unknown_key(("policy", "model", name), keys, own))


def complete_model(
    model: dict[str, Any], policy_class: Any, model_class: Factory, spaces: SpacePair, keys: SchemaKeys
) -> dict[str, Any]:
    """Return the section with its defaults and, given `spaces`, its shapes. Without a class, any keyword passes."""
    problems = Problems()
    parameters, takes_any = keyword_parameters(model_class)
    kind = {} if model.get("type") is None else {"type": model["type"]}
    # A shape has the form that the policy gives it, whatever a user's annotation says, so it is checked apart.
    shapes, keywords = {}, {}
    for name, value in model.items():
        if name in _SHAPES:
            with problems.gather():
                shapes[name] = None if value is None and name == "obs_shape" else _sizes(value, f"policy.model.{name}")
        elif name != "type" and (takes_any or name in parameters):
            keywords[name] = value
    check_model_keys(model, model_class, keys, problems)
    with problems.gather():
        keywords = check_keywords(model_class, with_activations(keywords), "policy.model", supplied=parameters)
    problems.raise_any()

    complete = policy_class.complete_model_config(kind | shapes | keywords, *spaces)
    # Only where the shape would mislead: a script may hand this section to a model of its own.
    if spaces and not isinstance(complete["obs_shape"], int):
        convolve = policy_class.convolve_in(*spaces, complete)
        complete = complete if convolve is True else {"convolve": convolve} | complete
    if not takes_any and (refused := [name for name in _SHAPES if name in complete and name not in parameters]):
        raise ConfigError(
            f"policy.model.type is {show(model.get('type'))}, which does not take {' or '.join(refused)}. "
            "A model that a config names is built as Model(obs_shape=..., action_shape=..., **other_keys)."
        )
    check_keywords(model_class, keywords, "policy.model", supplied=[*_SHAPES, *complete])
    return copy_tree(complete, keep_tuples=False)


def keep_saved_encoder(cfg: Mapping[str, Any]) -> None:
    """Before a resume, take `policy.model.convolve` out of a config whose run began without it."""
    if (model := lookup(cfg, ("policy", "model"), {})).get("convolve", True) is True:
        return
    saved = run_config(anchored(cfg["exp_name"]))
    if saved and lookup(saved, ("policy", "model", "convolve"), True) is True:
        model.pop("convolve")
        logging.getLogger("ding_like").warning("The run keeps policy.model.convolve=true, which it began with.")


def _sizes(shape: object, where: str, nested: bool = False) -> Any:
    if isinstance(shape, dict) and "obs_shape" in where and not nested:
        return {name: _sizes(part, f"{where}.{name}") for name, part in shape.items()}
    if isinstance(shape, list | tuple) and not nested:
        return [_sizes(size, f"{where}.{index}", nested=True) for index, size in enumerate(shape)]
    if isinstance(shape, bool) or not isinstance(shape, int | float) or not (shape >= 1 and shape % 1 == 0):
        raise ConfigError(
            f"{where} should be a size of 1 or more{'' if nested else ', or a list of sizes'}, but is {show(shape)}. "
            "Leave the key out to take the shape from the env."
        )
    return int(shape)

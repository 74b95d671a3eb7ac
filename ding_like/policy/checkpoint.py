"""Checkpoints: what acting needs, in one small file."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from ding_like.config.files.activations import with_activations
from ding_like.config.files.saving import markers, to_plain
from ding_like.config.tree import SpacePair
from ding_like.model.layers import StockModel, stock_arguments
from ding_like.policy.base import INTERFACE_KEYS, Policy
from ding_like.policy.encoder_setting import encoder_to_rebuild, needs_trust, with_trusted_encoder
from ding_like.policy.parts import is_all_stock
from ding_like.policy.probing import differing_outputs, sample_outputs
from ding_like.policy.views import View
from ding_like.spaces import space_from_dict
from ding_like.utils.errors import CheckpointError, MissingCodeError, did_you_mean
from ding_like.utils.registry import MODEL_REGISTRY, POLICY_REGISTRY, Registry
from ding_like.utils.storage import load_file, save_file
from ding_like.utils.streams import isolated_randomness

FORMAT_VERSION = 2


def acting_state(policy: Policy) -> dict[str, Any]:
    """Return a copy of all that acting uses, which later updates leave alone."""
    sample = {} if is_all_stock(policy) else {"sample": sample_outputs(policy)}
    return copy.deepcopy(View(policy).state_dict()) | sample


def save_checkpoint(path: Path, policy: Policy, state: Mapping[str, Any], **facts: object) -> None:
    """Save an `acting_state` of `policy`, with what is needed to rebuild the policy around it."""
    settings = policy.cfg | {"model": _model_recipe(policy), "import_names": []}
    settings["type"] = POLICY_REGISTRY.name_of(type(policy)) or _import_path(policy)
    recipe = {"policy": to_plain(settings), "model_class": type(policy.model).__name__}
    save_file(path, "checkpoint", FORMAT_VERSION, {**state, **recipe, "envs": policy.envs, **facts})


def _import_path(instance: object) -> str:
    return f"{type(instance).__module__}:{type(instance).__qualname__}"


def _model_recipe(policy: Policy) -> dict[str, Any]:
    """Return a `policy.model` section that rebuilds the model. Its `type` is None where that is not known."""
    config, model = policy.model_config, policy.model
    name = MODEL_REGISTRY.name_of(type(model))
    # A script may have built a built-in model from other arguments than the config's. An encoder can be passed later.
    arguments = stock_arguments(model)
    if arguments is not None and _is_plain(arguments | {"encoder": None}) and _is_as_built(model, arguments):
        return arguments | {"type": name}
    named = "type" in config and (not policy.model_was_given or config["type"] in (name, _import_path(model)))
    if arguments is None and named and _is_plain(config):
        return config | {"type": name or config["type"]}
    return {"type": None} | _interface(config)


def _is_plain(keywords: dict[str, Any]) -> bool:
    return not markers(to_plain(keywords))


def _is_as_built(model: nn.Module, arguments: dict[str, Any]) -> bool:
    """A layer without weights, swapped in after construction, would be lost and yet the weights would load."""
    with isolated_randomness():
        return repr(type(model)(**arguments)) == repr(model)


def _interface(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: config[key] for key in INTERFACE_KEYS if key in config}


def read_checkpoint(path: Path) -> dict[str, Any]:
    return load_file(path, "checkpoint", FORMAT_VERSION)


def rebuild_policy(
    content: Mapping[str, Any],
    model: nn.Module | None,
    trusted: Mapping[str, Any],
    functions: Mapping[str, Any] | None = None,
) -> Policy:
    """Return the policy of a checkpoint, on the CPU, with `functions` as its attributes.

    A checkpoint chooses only among registered classes. Import paths count only in `trusted`, a `policy` section
    that comes from the user or from a config.
    """
    settings: dict[str, Any] = dict(content["policy"]) | {"cuda": False, "import_names": []}
    # Acting needs no optimiser, and one of the user's would have to be imported.
    if ":" in str(settings["learn"].get("optimizer")):
        settings["learn"] = settings["learn"] | {"optimizer": "adam", "optimizer_kwargs": {}}
    kind = _find_class(POLICY_REGISTRY, settings["type"], trusted.get("type"))
    if kind is None:
        raise CheckpointError(
            f"The checkpoint's algorithm, {settings['type']}, is not registered. Register it in POLICY_REGISTRY and "
            "import its module, or load the run's folder."
        )
    keywords = settings["model"]
    with isolated_randomness():
        if model is None:
            model_class = _find_class(MODEL_REGISTRY, settings["model"]["type"], trusted.get("model", {}).get("type"))
            if model_class is None:
                raise MissingCodeError(
                    f"The checkpoint holds the weights of your own {content['model_class']}, which it cannot rebuild "
                    "alone. Pass an instance: load_policy(path, model=...).",
                    ["model"],
                )
            arguments = model_arguments(content, model_class, trusted.get("model", {}))
            # The user's own encoder may build a whole pretrained network, and keep only its first layers.
            with nullcontext() if needs_trust(arguments.get("encoder")) else _no_larger_than(content["model"]):
                model = model_class(**arguments)
        policy: Policy = kind(settings | {"model": _interface(keywords)}, model=model)
        for name, function in (functions or {}).items():
            if name not in (needed := content.get("functions", ())) and name not in dir(policy):
                raise CheckpointError(f"{kind.__name__} acts with no function '{name}'.{did_you_mean(name, needed)}")
            setattr(policy, name, function)
        View(policy).load_state_dict(content)
    if content.get("sample") and (outputs := differing_outputs(policy, content["sample"])):
        raise MissingCodeError(
            f"The rebuilt {kind.__name__} with {type(policy.model).__name__} gives another {outputs[0]} than the one "
            "that was saved, so its code, a model argument, a function, a hook or a global has changed. Undo that "
            "change. If the training script modified the policy, pass the modified parts as model= or functions=.",
            ["model", "functions"],
        )
    return policy


def saved_spaces(content: Mapping[str, Any]) -> SpacePair:
    spaces = content.get("spaces")
    return (space_from_dict(spaces["observation"]), space_from_dict(spaces["action"])) if spaces else ()


def model_arguments(content: Mapping[str, Any], model_class: object, trusted: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keywords that a checkpoint gives its model. Code and files are named only by the section `trusted`."""
    section = with_trusted_encoder(content["policy"]["model"], trusted)
    keywords = with_activations({key: value for key, value in section.items() if key not in ("type", "import_names")})
    if isinstance(model_class, type) and issubclass(model_class, StockModel):
        return encoder_to_rebuild(keywords, saved_spaces(content))
    return keywords


@contextmanager
def _no_larger_than(weights: Mapping[str, Any]) -> Iterator[None]:
    """Stop building a model that outgrows its saved weights. A parameter takes memory only once it is filled."""
    room = 2 * sum(weight.numel() for weight in weights.values() if isinstance(weight, Tensor)) + 10**7

    def count(_module: nn.Module, _name: str, weight: nn.Parameter | None) -> None:
        nonlocal room
        room -= 0 if weight is None or nn.parameter.is_lazy(weight) else weight.numel()
        if room < 0:
            raise CheckpointError("The checkpoint describes a far larger model than its weights. Use another copy.")

    with nn.modules.module.register_module_parameter_registration_hook(count):
        yield


def _find_class(registry: Registry, saved: str | None, trusted: str | None) -> Any:
    if saved and saved in registry:
        return registry.get(saved)
    return registry.resolve(trusted) if trusted and saved and ":" in trusted else None

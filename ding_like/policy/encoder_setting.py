"""`policy.model.encoder` between the user's object, the run's config and a checkpoint."""

import hashlib
import io
import logging
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from ding_like.config.checks.keywords import check_keywords, keyword_parameters
from ding_like.config.files.activations import activation_text
from ding_like.config.files.saving import markers
from ding_like.config.tree import SpacePair, leaves
from ding_like.model.module_data import NotStorableError, import_path, module_from_data, module_to_data
from ding_like.model.own_encoder import build_encoder, fitted
from ding_like.paths import anchored
from ding_like.policy.preprocessing import must_flatten
from ding_like.spaces import ObservationLayout, action_spec, network_layout
from ding_like.utils.copying import copy_model
from ding_like.utils.encoder_name import NOT_STORED, EncoderName, is_encoder_file
from ding_like.utils.errors import CheckpointError, ConfigError, MissingCodeError
from ding_like.utils.registry import ENCODER_REGISTRY, RUN_AS_A_FILE
from ding_like.utils.state import State
from ding_like.utils.storage import pack
from ding_like.utils.streams import isolated_randomness

_KEYWORDS = "encoder_kwargs"
ENCODER_KEYS = ("encoder", _KEYWORDS)
_HOW_TO_GIVE = "pass it as load_policy(path, encoder=...), or set policy.model.encoder=module:Class"


def with_named_encoder(section: Mapping[str, Any], env_spaces: SpacePair = ()) -> State:
    """Return a stock model's section with an `EncoderName` as its encoder, so that a saved config can rebuild it.

    A class or a function goes by its import path. Anything else is stored: a module as it is now, and of a factory
    one module that it has built. The encoder will be offered what reaches it of `env_spaces`.
    """
    section, choice = dict(section), section.get("encoder")
    if choice is None:
        return section
    space = choice.space if isinstance(choice, EncoderName) else None
    if env_spaces:
        layout = network_layout(ObservationLayout(env_spaces[0]), action_spec(env_spaces[1]))
        space = None if must_flatten(layout, section.get("obs_shape")) else _as_space(layout.leaves)
    if isinstance(choice, EncoderName) and choice.source is not None:
        return section | {"encoder": EncoderName(choice, choice.source, space, choice.stored)}

    if isinstance(choice, partial) and not choice.args:
        section[_KEYWORDS] = choice.keywords | dict(section.get(_KEYWORDS) or {})
        choice = choice.func
    keywords = section.get(_KEYWORDS) or {}
    found = _find(choice) if isinstance(choice, str) else EncoderName(_name_of(choice), choice)
    if found.stored is not None:
        return section | {"encoder": EncoderName(found, found.source, space, found.stored)}
    source = found.source
    if not callable(source):
        raise ConfigError(f"policy.model.encoder is {choice!r:.80}. Give a name, a class, a function or an nn.Module.")
    if found in ENCODER_REGISTRY:
        check_keywords(source, keywords, f"policy.model.{_KEYWORDS}", supplied=keyword_parameters(source)[0])
    if found and (_is_stock_name(found) or _is_plain(keywords)):
        return section | {"encoder": EncoderName(found, source, space)}
    if isinstance(source, nn.Module):
        return section | {"encoder": _stored(EncoderName("", copy_model(source).cpu(), space), section)}
    if section.get("obs_shape") is None:  # It cannot be built until the env is known.
        return section
    factory = partial(source, **section.pop(_KEYWORDS, None) or {})
    return section | {"encoder": _stored(EncoderName("", factory, space), section)}


def _name_of(source: object) -> str:
    registered = ENCODER_REGISTRY.name_of(source) if isinstance(source, type) else None
    return registered if registered and _is_stock_name(registered) else import_path(source) or ""


def _is_stock_name(name: str) -> bool:
    return name in ENCODER_REGISTRY and ENCODER_REGISTRY.get(name).__module__.startswith("ding_like.")


def _is_plain(keywords: Mapping[str, Any]) -> bool:
    """Whether a file gives these back as they are. It turns `nn.Tanh` into "tanh", which only stock classes read."""
    values = (value for _, value in leaves(dict(keywords)) if not isinstance(value, bool | int | float | str | None))
    return all("(" in (activation_text(value) or "") for value in values)


def _as_space(tree: Space | Mapping[str, Any]) -> Space:
    return tree if isinstance(tree, Space) else spaces.Dict([(name, _as_space(part)) for name, part in tree.items()])


def _find(text: str) -> EncoderName:
    """Return what a config's text names. A config is trusted, so this may import."""
    if text.startswith(NOT_STORED):
        raise ConfigError(
            f"The run's encoder, a {text[len(NOT_STORED) : -1]}, could not be stored. Use the script that made "
            "the run, or set policy.model.encoder=module:Class."
        )
    try:
        if not is_encoder_file(text):
            return EncoderName(text, ENCODER_REGISTRY.resolve(text))
        file = text if isinstance(text, EncoderName) and text.stored else EncoderName(text, stored=anchored(text))
        content = file.content()
        return EncoderName(Path(text).name, module_from_data(content["module"]), stored=content)
    except CheckpointError as error:
        raise ConfigError(f"policy.model.encoder: {error} Keep it beside its config, or {_HOW_TO_GIVE}.") from error
    except ConfigError as error:
        if not any(f"'{module}'" in str(error) for module in RUN_AS_A_FILE):
            raise ConfigError(f"policy.model.encoder: {error}") from error
        raise ConfigError(
            f"The encoder, {text}, needs a class from the script, notebook or .py config that trained it. {error} "
            f"Define or import that class there, {_HOW_TO_GIVE}."
        ) from error


def _stored(unnamed: EncoderName, section: Mapping[str, Any]) -> EncoderName:
    shape, source = section.get("obs_shape"), unnamed.source
    with isolated_randomness(0):
        module = build_encoder(unnamed, section.get(_KEYWORDS), shape or ())
        if module is not source:  # A factory may give a module that the user goes on to change.
            module = copy_model(module)
            # A resume builds every network from the stored module, and a snapshot would not put such draws right.
            if unsaved := _unsaved_tensors(module):
                again = build_encoder(unnamed, section.get(_KEYWORDS), shape or ())
                source = source if all(map(torch.equal, unsaved, _unsaved_tensors(again))) else module
        if shape is not None:
            fitted(module, shape)  # This refuses a module that does not fit, and gives lazy layers their weights.
    try:
        content = {"module": module_to_data(module)}
    except NotStorableError as error:
        _warn_of_not_storing(str(error))
        return EncoderName(f"{NOT_STORED}{type(module).__name__}>", source, unnamed.space)
    torch.save(pack(content), file := io.BytesIO())
    return EncoderName(
        f"encoder-{hashlib.sha256(file.getbuffer()).hexdigest()[:12]}.pt", source, unnamed.space, content
    )


def _unsaved_tensors(module: nn.Module) -> list[Tensor]:
    """Return the attributes and buffers that `state_dict` leaves out, but for results of the weights."""
    saved = set(map(id, module.state_dict(keep_vars=True).values()))
    held = [*module.buffers(), *(value for layer in module.modules() for value in vars(layer).values())]
    return [each for each in held if isinstance(each, Tensor) and not each.requires_grad and id(each) not in saved]


@cache  # One agent completes its config several times.
def _warn_of_not_storing(reason: str) -> None:
    logging.getLogger("ding_like").warning(
        "The run's folder cannot hold the encoder, as %s. To load or resume the run, you will have to give it again. "
        "A class at the top level of a module, given as the class, avoids that.",
        reason,
    )


def _is_lost(encoder: object) -> bool:
    """Whether this is the text of an encoder that could not be stored, without the object."""
    is_live = isinstance(encoder, EncoderName) and encoder.source is not None
    return isinstance(encoder, str) and encoder.startswith(NOT_STORED) and not is_live


def needs_trust(encoder: object) -> bool:
    """Whether a checkpoint's `encoder` could choose code or a file, or stands for an object that it lacks."""
    return isinstance(encoder, str) and (":" in encoder or is_encoder_file(encoder))


def with_trusted_encoder(saved: Mapping[str, Any], trusted: Mapping[str, Any]) -> State:
    """Return a checkpoint's model section with an encoder that may be built: a registered one, or that of `trusted`.

    Args:
        trusted: A model section that comes from the user or from a config.
    """
    theirs, ours = saved.get("encoder"), trusted.get("encoder")
    if ours is None or markers({"encoder": ours}) or _is_lost(ours):
        if not needs_trust(theirs):
            return dict(saved)
        raise MissingCodeError(
            f"The checkpoint holds the weights of your own encoder, {theirs}, which it cannot rebuild alone. Pass "
            "load_policy(path, encoder=...) or the whole model=..., or name a run's folder whose config has it.",
            ["encoder"],
        )
    if isinstance(ours, str) and ours == theirs and not needs_trust(ours):
        return dict(saved)
    is_built = isinstance(ours, nn.Module) or is_encoder_file(ours)
    keywords = None if is_built else trusted.get(_KEYWORDS, saved.get(_KEYWORDS))
    rest = {name: value for name, value in saved.items() if name != _KEYWORDS}
    return rest | {"encoder": ours} | ({_KEYWORDS: keywords} if keywords else {})


def encoder_to_rebuild(section: Mapping[str, Any], env_spaces: SpacePair) -> State:
    """`with_named_encoder` for a policy that is being loaded. An object serves as it is, and is not stored."""
    if (choice := section.get("encoder")) is None or isinstance(choice, str):
        return with_named_encoder(section, env_spaces)
    source: Callable[..., object] = choice
    return with_named_encoder({**section, "encoder": EncoderName(f"{NOT_STORED}encoder>", source)}, env_spaces)

"""Opening models by hub name or folder. No model's own code is ever run."""

import os
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

import torch

from ding_like.paths import anchored, utf8_name
from ding_like.utils.errors import ConfigError
from ding_like.utils.extras import import_extra

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

# Quoted, as importing transformers takes a second.
Model: TypeAlias = "PreTrainedModel"
Tokenizer: TypeAlias = "PreTrainedTokenizerBase"
Name = str | os.PathLike[str]
"""A hub name or a folder."""


def library(name: str) -> ModuleType:
    return import_extra(name, "llm", "A Hugging Face model")


def full_name(name: Name) -> str:
    """Return a folder's absolute path, which an adapter records as its base, or else the hub name."""
    path = anchored(name)
    return str(path) if path.is_dir() else os.fspath(name)


def pretrained(kind: str, name: Name, **options: object) -> Any:
    """`kind` is one of transformers' automatic classes."""
    loader = getattr(library("transformers"), kind)
    if str(name).startswith((".", "/", "~")) and not anchored(name).is_dir():
        raise ConfigError(f"There is no folder {name}. Name a model's folder, or give its name on the hub.")
    try:
        with utf8_name(full_name(name)) as readable:
            return loader.from_pretrained(readable, trust_remote_code=False, **options)
    except Exception as error:  # Each reader of a damaged file has an error class of its own.
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise ConfigError(f"Cannot open '{name}' with {kind}: {reason}. Check the hub name or the folder.") from error


def open_model(
    kind: str, model: "Name | Model", tokenizer: "Name | Tokenizer | None", dtype: torch.dtype
) -> tuple[Model, Tokenizer]:
    """Each is a name, a folder or the object itself. The tokenizer is by default the model's."""
    opened = _open_weights(kind, model, dtype) if isinstance(model, str | os.PathLike) else model
    if tokenizer is None and not (tokenizer := opened.name_or_path):
        raise ConfigError("This model does not know where it came from. Give its tokenizer too.")
    return opened.eval(), _open_tokenizer(tokenizer) if isinstance(tokenizer, str | os.PathLike) else tokenizer


def _open_weights(kind: str, name: Name, dtype: torch.dtype) -> Model:
    model, report = pretrained(kind, name, dtype=dtype, output_loading_info=True)
    model.name_or_path = full_name(name)  # It may have been read through a link that is gone.
    if missing := sorted(report["missing_keys"]):
        raise ConfigError(
            f"'{name}' has no weights for {missing[0]}, which would be random. Name a model trained as an {kind}."
        )
    return model


def _open_tokenizer(name: Name) -> Tokenizer:
    tokenizer = pretrained("AutoTokenizer", name)
    # Where it finds no files, transformers makes a tokenizer without words, to which all texts are alike.
    if len(tokenizer) - len(set(tokenizer.all_special_ids)) < 2:
        raise ConfigError(f"'{name}' has no tokenizer. Save the model's there, with tokenizer.save_pretrained.")
    return tokenizer


def longest_input(model: Model, tokenizer: Tokenizer) -> int:
    config = model.config.get_text_config()
    positions = getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", None) or 0
    limits = [tokenizer.model_max_length, positions if positions > 0 else 2**31]  # XLNet says -1 for no limit.
    for name, table in model.named_modules():
        # RoBERTa and similar models count positions from after the id of the padding.
        if name.endswith(".position_embeddings") and getattr(table, "padding_idx", None) is not None:
            limits.append(len(table.weight) - table.padding_idx - 1)
    return int(min(limits))

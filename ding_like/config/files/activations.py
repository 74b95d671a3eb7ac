"""torch's stock activations as text, so that a file can hold them with their arguments."""

import ast
import functools
from typing import Any

from ding_like.config.problems import show
from ding_like.utils.errors import ConfigError

_KINDS = ("ReLU", "Tanh", "ELU", "GELU", "SiLU", "Mish", "LeakyReLU", "SELU", "Sigmoid", "Softplus")
_NO_EFFECT = ("inplace", "training")


@functools.cache
def _calls() -> dict[str, type]:
    from torch import nn

    return {f"nn.{name}": getattr(nn, name) for name in _KINDS}


def activation_text(value: object) -> str | None:
    """Return "elu", or with other arguments than the defaults "nn.ELU(alpha=0.5)". Any other object gives None."""
    for call, kind in _calls().items():
        if value is kind or (type(value) is kind and _options(value) == _options(kind())):
            return kind.__name__.lower()
        if type(value) is kind and _fits(options := _options(value), kind):
            return f"{call}({', '.join(f'{name}={option!r}' for name, option in options.items())})"
    return None


def with_activations(keywords: dict[str, Any]) -> dict[str, Any]:
    """Return a model's keywords, with a module in place of each text such as "nn.ELU(0.5)"."""
    return {name: _as_modules(value, f"policy.model.{name}") for name, value in keywords.items()}


def _as_modules(value: object, where: str) -> Any:
    if type(value) is dict:
        return {name: _as_modules(item, f"{where}.{name}") for name, item in value.items()}
    if type(value) is list or type(value) is tuple:
        return type(value)(_as_modules(item, f"{where}.{index}") for index, item in enumerate(value))
    if not isinstance(value, str) or "(" not in value or (kind := _calls().get(value.partition("(")[0])) is None:
        return value
    try:
        call: Any = ast.parse(value, mode="eval").body  # Parsed, never run: the text may come from a checkpoint.
        named = {each.arg: ast.literal_eval(each.value) for each in call.keywords}
        module = kind(*map(ast.literal_eval, call.args), **named)
        if isinstance(call.func.value, ast.Name) and _fits(_options(module), kind):
            return module
    except (SyntaxError, AttributeError, TypeError, ValueError, MemoryError, RecursionError):
        pass
    raise ConfigError(f"{where} is {show(value)}. Give the activation's own arguments, as in nn.LeakyReLU(0.2).")


def _options(activation: object) -> dict[str, Any]:
    return {name: value for name, value in vars(activation).items() if name[0] != "_" and name not in _NO_EFFECT}


def _fits(options: dict[str, Any], kind: type) -> bool:
    """Whether `options` are those of `kind`, with text where it takes text and finite numbers elsewhere."""
    defaults = _options(kind())
    return options.keys() == defaults.keys() and all(
        type(value) is str if isinstance(defaults[name], str) else type(value) in (int, float) and value - value == 0
        for name, value in options.items()
    )

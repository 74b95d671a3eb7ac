"""What a stock model's class, or a user's subclass of it, gets beyond the keys that the user has set."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ding_like.config.checks.keywords import keyword_parameters
from ding_like.model.layers import StockModel
from ding_like.utils.errors import ConfigError
from ding_like.utils.registry import MODEL_REGISTRY
from ding_like.utils.state import State
from ding_like.utils.streams import isolated_randomness


def stock_family(name: object) -> type[StockModel] | None:
    """Return the class that a config's `policy.model.type` names, if it is a stock model or extends one."""
    with suppress(ConfigError):  # Whatever builds the model reports that.
        if isinstance(name, str) and isinstance(kind := MODEL_REGISTRY.resolve(name), type):
            return kind if issubclass(kind, StockModel) else None
    return None


def stock_parameters(kind: type[StockModel]) -> State:
    """Return the defaults of those keywords of its stock base that `kind` takes, by name or through `**kwargs`."""
    own, takes_any = keyword_parameters(kind)
    base = next((each for each in kind.__mro__ if vars(each).get("is_stock")), None)
    inherited = keyword_parameters(base)[0] if base else {}
    return {name: own.get(name, each).default for name, each in inherited.items() if takes_any or name in own}


def must_be_told(kind: type[StockModel], section: Mapping[str, Any], name: str, wanted: object) -> bool:
    """Whether `kind` takes the keyword `name`, and would not have the value `wanted` if built from `section`."""
    if name in section or "obs_shape" not in section or stock_parameters(kind).get(name, wanted) == wanted:
        return False
    if kind.is_stock:
        return True
    # A subclass may pass a value of its own beside `**kwargs`, which only a call shows.
    with suppress(Exception), isolated_randomness():
        return bool(kind(**{key: section[key] for key in section if key != "type"}).arguments[name] != wanted)
    return True


def implied_keywords(kind: type[StockModel], section: Mapping[str, Any], defaults: Mapping[str, Any]) -> State:
    """Return what a subclass needs of the algorithm's `defaults` to fit the env's actions, unless it sees to that."""
    if "action_space" not in defaults or not must_be_told(kind, section, "action_space", defaults["action_space"]):
        return {}
    takes = stock_parameters(kind)
    return {name: defaults[name] for name in ("action_space", "twin_critic") if name in defaults and name in takes}

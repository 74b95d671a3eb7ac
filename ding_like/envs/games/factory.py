"""Builds the games of a config."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ding_like.config.schema import EnvConfig
from ding_like.config.tree import copy_tree
from ding_like.envs.core.settings import check_role, section_for
from ding_like.envs.games.manager import GameManager
from ding_like.envs.gymnasium_ids import check_kwargs
from ding_like.envs.single.description import plain_arguments
from ding_like.utils.errors import ConfigError, did_you_mean
from ding_like.utils.extras import import_extra
from ding_like.utils.registry import ENV_REGISTRY, import_module, import_object


def create_game_manager(env_cfg: Mapping[str, Any], role: str) -> GameManager:
    """Build a config's games for the role "collector" or "evaluator". They are not yet seeded or launched."""
    check_role(role)
    if unread := [f"env.{key}" for key in env_cfg if key not in (*EnvConfig.model_fields, "use_mask")]:
        raise ConfigError(f"A game does not read {', '.join(unread)}. Its arguments go under env.kwargs.")
    name, build = _find_game(env_cfg)
    kwargs = dict(section_for(env_cfg, role).get("kwargs") or {})
    check_kwargs(name, build, kwargs, also=())
    env_fn = [lambda: build(**copy.deepcopy(kwargs))] * env_cfg.get(f"{role}_env_num", 1)
    games = GameManager(env_fn, env_cfg.get("manager"), env_cfg.get("use_mask", True))
    games.section = copy_tree(env_cfg)
    games.measure(env_cfg.get("info_keys"))
    games.description["kwargs"] |= plain_arguments(kwargs)
    return games


def _find_game(env_cfg: Mapping[str, Any]) -> tuple[str, Callable[..., Any]]:
    for module in env_cfg.get("import_names") or ():
        import_module(module)
    kind, env_id = env_cfg.get("type"), env_cfg.get("env_id")
    if kind and env_id:
        raise ConfigError(f"The config names two games: env.type={kind} and env.env_id={env_id}. Set one to null.")
    if not (name := kind or env_id):
        raise ConfigError("The config names no game. Set env.env_id to a PettingZoo id or to module:Name.")
    zoo = import_extra("pettingzoo", "games", name)
    if kind or ":" in name:
        if not callable(source := ENV_REGISTRY.resolve(name) if kind else import_object(name)):
            raise ConfigError(f"'{name}' is a {type(source).__name__}. Name a game's class, or what builds one.")
        return name, source
    for form, registry in (("parallel", zoo.parallel_registry), ("aec", zoo.aec_registry)):
        if name in registry:
            return name, partial(zoo.make, form, name)
    raise ConfigError(
        f"Unknown game '{name}'.{did_you_mean(name, zoo.aec_registry)} Name your own as module:Name; for an env with "
        "one player, set league=null."
    )


def probe_game_spaces(env_cfg: Mapping[str, Any]) -> tuple[Any, Any]:
    """Return the spaces of the first seat."""
    seat = create_game_manager(env_cfg, "collector").seats[0]
    return seat.observations.space, seat.actions.space

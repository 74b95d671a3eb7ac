"""Telling which form an env that a caller gives has."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import SyncVectorEnv, VectorEnv

from ding_like.envs.batched_env import BatchedEnv
from ding_like.envs.core.vec_env import VecEnv
from ding_like.envs.given.forms import Batched, Factory, Form, Instance, Manager, Named, Several, Vector
from ding_like.envs.given.naming import names_of_source, names_of_text
from ding_like.envs.given.sb3 import from_sb3
from ding_like.envs.gymnasium_ids import parameters_of
from ding_like.envs.single.adapter import is_sb3_vector
from ding_like.utils.errors import ConfigError
from ding_like.utils.objects import has_methods
from ding_like.utils.streams import isolated_randomness


def form_of(env: object) -> Form:
    if isinstance(env, str):
        return Named(names_of_text(env))
    if isinstance(env, EnvSpec):
        return Named(names_of_text(env.id)) if gymnasium.registry.get(env.id) == env else Factory(env, {})
    if isinstance(env, list | tuple) and env:
        return Several([form_of(each) for each in env])
    if (form := _form_of_built(env)) is not None:
        return form
    if not callable(env):
        raise ConfigError(
            f"{env!r:.100} is not an env. Give a Gymnasium id, an env, its class, a function that builds one, a list "
            "of those, or a vector env."
        )
    return _form_of_callable(env)


def _form_of_built(env: object) -> Form | None:
    if isinstance(env, VecEnv):
        return Manager(env)
    if isinstance(env, BatchedEnv):
        return Batched(env)
    if is_sb3_vector(env):
        inside = from_sb3(env)
        return Several([*map(Instance, inside)]) if isinstance(inside, list) else Vector(inside, env.unwrapped)  # type: ignore[attr-defined]
    if type(env) is SyncVectorEnv:  # Its envs are quicker stepped one by one, and keep their state through a resume.
        return Several([*map(Instance, env.envs)])
    if isinstance(env, VectorEnv):
        return Vector(env)
    return Instance(env) if has_methods(env, "reset", "step") and not isinstance(env, type) else None


def _form_of_callable(source: Callable[..., Any]) -> Form:
    """Only calling a function twice tells whether it builds envs, or hands out one that exists."""
    names = names_of_source(source)
    plain = Named(names) if names else Factory(source, {})
    function = source.func if isinstance(source, partial) else source
    if isinstance(function, type) or function is gymnasium.make or not _needs_no_arguments(source):
        return plain
    built: list[Any] = []
    # A fault shows again when a manager builds the env, and is then reported with its place.
    with suppress(Exception), isolated_randomness(0):
        built += [source()]
        built += [source()]
    forms = [_form_of_built(each) for each in built]
    if not forms or (first := forms[0]) is None:
        return plain
    is_shared = len(forms) == 2 and forms[1] is not None and {*map(id, first.held)} & {*map(id, forms[1].held)}
    if is_shared:
        return first
    if not isinstance(first, Instance):  # It gives a whole set of envs at each call.
        first.twin = forms[1] if len(forms) == 2 else None
        return first
    for env in built:
        if has_methods(env, "close"):
            env.close()
    return plain if names else Factory(source, {} if parameters_of(source) else first.names)


def _needs_no_arguments(source: Callable[..., Any]) -> bool:
    if "num_envs" in (parameters_of(source) or {}) and not isinstance(source, partial):
        return False
    try:
        inspect.signature(source).bind()
    except (TypeError, ValueError):
        return False
    return True

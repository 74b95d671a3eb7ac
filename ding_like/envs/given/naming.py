"""The keys of a config's `env` section that name an env which was given as an object."""

import sys
from collections.abc import Mapping
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from ding_like.config.checks.keywords import keyword_parameters
from ding_like.config.files.saving import markers, plain_env
from ding_like.config.tree import copy_tree
from ding_like.envs.single.description import arguments_of, plain_arguments
from ding_like.envs.single.user_code import assigned_in_episodes
from ding_like.utils.objects import instance_dict, module_of
from ding_like.utils.registry import ENV_REGISTRY, import_object

Names = dict[str, Any]
"""`env_id` or `type`, and perhaps `kwargs` and `import_names`. Empty if nothing names the env."""

_FOUND_UNASKED = ("gymnasium", "ale_py", "minatar")


def import_path(source: object) -> str | None:
    """Return `module:Name`, if another process finds this very class or function there."""
    module, name = module_of(source), getattr(source, "__qualname__", None)
    if name is None or module not in sys.modules or module in ("__main__", "__mp_main__"):
        return None
    found: object = sys.modules[module]
    for part in name.split("."):
        found = getattr(found, part, None)
    return f"{module}:{name}" if found is source else None


def names_of_text(text: str) -> Names:
    if text in ENV_REGISTRY and text not in gymnasium.registry:
        return {"type": text}
    spec = gymnasium.registry.get(text)
    return {"env_id": text} if spec is None else _names_of_spec(spec)


def _names_of_spec(spec: EnvSpec) -> Names:
    """The caller has imported the package that registers the id, which a command would not know to do."""
    entry = spec.entry_point or spec.vector_entry_point
    module = entry.partition(":")[0] if isinstance(entry, str) else module_of(entry)
    is_found = module is None or module.partition(".")[0] in (*_FOUND_UNASKED, "__main__")
    return {"env_id": spec.id} | ({} if is_found else {"import_names": [module]})


def names_of_source(source: object) -> Names:
    """Return the keys from which a config builds just what this class, function or partial does."""
    function, arguments, keywords = source, tuple[object, ...](), dict[str, Any]()
    if isinstance(source, partial):
        function, arguments, keywords = source.func, source.args, dict(source.keywords)
    if markers(plain_env(keywords)) or "num_envs" in keywords:
        return {}
    if function is gymnasium.make and len(arguments) == 1 and isinstance(arguments[0], str):
        return _with_kwargs(names_of_text(arguments[0]), keywords)
    path = import_path(function)
    return {} if path is None or arguments or "cfg" in keywords else _with_kwargs({"env_id": path}, keywords)


def names_of_built(env: object, limit: int | None) -> Names:
    """Return the keys that come nearest to the innermost layer of an env, with the time limit of the whole.

    They are a guess, which commands check against the description in the checkpoint before they trust it.
    """
    spec = getattr(env, "spec", None)
    kind: type = type(env)
    if isinstance(spec, EnvSpec) and (registered := gymnasium.registry.get(spec.id)) and registered.entry_point:
        entry = registered.entry_point
        creator = import_object(entry) if isinstance(entry, str) else entry
        if module_of(creator) == "__main__":
            return {}
        names, arguments, usual = _names_of_spec(registered), spec.kwargs, registered.max_episode_steps
        defaults = _defaults_of(creator) | registered.kwargs
    elif path := import_path(kind):
        names, arguments, usual, defaults = {"env_id": path}, arguments_of(env), None, _defaults_of(kind)
        # Only numbers: what a constructor puts in place of None may be a secret, or a handle.
        held = [each for each in instance_dict(env).items() if each[0] not in assigned_in_episodes(kind)]
        arguments |= {name: each for name, each in held if defaults.get(name, 0) is None and _is_numbers(each)}
    else:
        return {}
    given, plain = plain_arguments(arguments), plain_arguments(defaults)
    kwargs = {name: arguments[name] for name in given if name not in plain or plain[name] != given[name]}
    if markers(plain_env(kwargs)) or "cfg" in kwargs:
        return {}
    return _with_kwargs(names, kwargs | ({} if limit == usual else {"max_episode_steps": limit or -1}))


def _is_numbers(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_numbers, value))
    return isinstance(value, int | float) or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf")


def _defaults_of(creator: Any) -> dict[str, object]:
    parameters = keyword_parameters(creator)[0].items()
    return {name: each.default for name, each in parameters if each.default is not each.empty}


def _with_kwargs(names: Names, kwargs: Mapping[str, object]) -> Names:
    return names | ({"kwargs": copy_tree(kwargs)} if kwargs else {})

"""A run's env for another actor than its own, which may expect other wrappers around it."""

from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

from ding_like.envs import VecEnv, create_env_manager
from ding_like.envs.single.effects import REWARDS
from ding_like.recipes.trained.saved import SavedPolicy
from ding_like.recipes.trained.wrappers import changing_in, identities, split_entries, wrapper_names
from ding_like.utils.errors import ConfigError
from ding_like.utils.streams import isolated_randomness

Create = Callable[[Mapping[str, Any], str], VecEnv]
Wrappers = list[Mapping[str, Any]]


def section_for_function(
    section: dict[str, Any], faces: str | None, create: Create = create_env_manager, option: str = "--faces {}"
) -> dict[str, Any]:
    """A rule that reads degrees would act on scaled values without any error, so the user must say which it takes.

    `option` spells that choice in errors.
    """
    raw, wrapped = option.format("raw"), option.format("wrapped")
    if faces not in (None, "raw", "wrapped"):
        raise ConfigError(f"faces is {faces!r}. Choose 'raw' or 'wrapped'.")
    if faces == "wrapped" or not (present := _changing(section, create)):
        return section
    if faces is None:
        raise ConfigError(
            f"The env has {wrapper_names(present)}, which can change observations or actions. Say which env the "
            f"function is written for: {wrapped} for the one with these wrappers, or else {raw}."
        )
    hint = f"Write the function for the wrapped env, and use {wrapped}."
    return _rewrapped(section, present, [], [], hint, create)


def section_for_policy(section: dict[str, Any], saved: SavedPolicy) -> dict[str, Any]:
    """Put the wrappers that a policy learned behind, such as a frame stack, in the place of the section's own."""
    if not saved.env_record:
        return section
    present, wanted = _changing(section, create_env_manager), changing_in(saved.env_record["description"])
    if identities(present) == identities(wanted):
        return section
    entries = saved.with_arrays(split_entries(saved.config.get("env", {}))[1])
    return _rewrapped(section, present, wanted, entries, _score_it_alone(wanted), create_env_manager)


def section_like(section: dict[str, Any], theirs: Mapping[str, Any], create: Create) -> dict[str, Any]:
    """The same for a policy of which there is only its env section, `theirs`."""
    (others, own), entries = split_entries(section), split_entries(theirs)[1]
    if not own and not entries:
        return section
    present, wanted = _changing(section, create), _changing(section | {"env_wrapper": [*others, *entries]}, create)
    if identities(present) == identities(wanted):
        return section
    return _rewrapped(section, present, wanted, entries, _score_it_alone(wanted), create)


def _score_it_alone(wanted: Wrappers) -> str:
    return f"The baseline was trained with {wrapper_names(wanted) or 'no such wrapper'}, so score it on its own."


def _rewrapped(
    section: dict[str, Any], present: Wrappers, wanted: Wrappers, entries: list[Any], hint: str, create: Create
) -> dict[str, Any]:
    if paying := [each for each in (*present, *wanted) if REWARDS in each["changes"]]:
        raise ConfigError(f"With and without {wrapper_names(paying)}, returns may not be on one scale. {hint}")
    section = section | {"env_wrapper": [*split_entries(section)[0], *entries]}
    if identities(built := _changing(section, create)) != identities(wanted):
        names = wrapper_names(built or wanted)
        raise ConfigError(f"Only wrappers in a run's env.env_wrapper can be exchanged, and {names} is not. {hint}")
    return section


def _changing(section: dict[str, Any], create: Create) -> Wrappers:
    with isolated_randomness(), closing(create(section | {"evaluator_env_num": 1}, "evaluator")) as env:
        return changing_in(env.description)

"""The kinds of run, and what each needs of a config. Nothing here imports torch; each kind's `Recipe` does."""

from collections.abc import Mapping
from contextlib import suppress
from typing import ClassVar, Literal

from ding_like.config.classes import find_policy
from ding_like.config.language import LanguageRunConfig, is_language_run
from ding_like.config.offline import OfflineRunConfig
from ding_like.config.outlines import resolve_outline
from ding_like.config.schema import BaseRunConfig, RunConfig
from ding_like.utils.errors import ConfigError
from ding_like.utils.registry import Registry


class RunKind:
    """Subclass this and register it in `RUN_KINDS` to add a kind of run."""

    recipe: ClassVar[str]
    """The `Recipe` that builds the run, as `module:Class`."""
    Config: ClassVar[type[BaseRunConfig]] = RunConfig
    """The schema of the config's top level."""
    budget: ClassVar[Literal["max_env_step", "max_train_iter"]] = "max_env_step"
    """The key that gives the run's length, over which schedules run."""

    @classmethod
    def matches(cls, tree: Mapping[str, object]) -> bool:
        """Whether a config, which may be incomplete or invalid, asks for this kind."""
        raise NotImplementedError


RUN_KINDS = Registry("kind of run")


def kind_of(tree: Mapping[str, object]) -> type[RunKind]:
    """Return the kind that was registered last among those that match."""
    with suppress(ConfigError):  # Validation reports it.
        find_policy(dict(tree), resolve_outline)  # Imports `policy.import_names`, which may register a kind.
    kinds: list[type[RunKind]] = [RUN_KINDS.get(name) for name in RUN_KINDS]
    return next(kind for kind in reversed(kinds) if kind.matches(tree))


@RUN_KINDS.register("online")
class Online(RunKind):
    recipe = "ding_like.recipes.online:OnlineRecipe"

    @classmethod
    def matches(cls, tree: Mapping[str, object]) -> bool:
        return True


@RUN_KINDS.register("self_play")
class SelfPlay(RunKind):
    recipe = "ding_like.recipes.self_play:SelfPlayRecipe"

    @classmethod
    def matches(cls, tree: Mapping[str, object]) -> bool:
        return tree.get("league") is not None


@RUN_KINDS.register("offline")
class Offline(RunKind):
    recipe = "ding_like.recipes.offline:OfflineRecipe"
    Config = OfflineRunConfig
    budget = "max_train_iter"

    @classmethod
    def matches(cls, tree: Mapping[str, object]) -> bool:
        try:
            return bool(find_policy(dict(tree), resolve_outline).data_spec.offline)
        except ConfigError:
            return False


@RUN_KINDS.register("language")
class Language(RunKind):
    recipe = "ding_like.recipes.language.recipe:LanguageRecipe"
    Config = LanguageRunConfig

    @classmethod
    def matches(cls, tree: Mapping[str, object]) -> bool:
        return is_language_run(tree)

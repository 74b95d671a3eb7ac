"""`RunKind`: where the loading of a config depends on the kind of run."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

from ding_like import paths
from ding_like.config.files.sources import Given
from ding_like.config.outlines import PolicyClass
from ding_like.config.problems import Problems
from ding_like.config.schema import BaseRunConfig, RunConfig
from ding_like.config.tree import CompleteConfig, ConfigTree, SpacePair, copy_tree
from ding_like.utils.registry import ENV_TOOLS


class RunKind:
    """To add a kind of run, subclass this and register it in `RUN_KINDS`, in a module under `policy.import_names`.

    A subclass must give `recipe` and `matches`. Loading a config calls the methods in this order.
    """

    recipe: ClassVar[str]
    """The `Recipe` that builds the run, as `module:Class`."""
    Config: ClassVar[type[BaseRunConfig]] = RunConfig
    """The schema of the config's top level."""
    budget: ClassVar[Literal["max_env_step", "max_train_iter"]] = "max_env_step"
    """The key that gives the run's length, over which schedules run."""
    has_policy: ClassVar[bool] = True
    """Whether `policy` names a `Policy` and `env` a manager's envs, so that a script's own are checked against them."""

    @classmethod
    def matches(cls, tree: Mapping[str, object]) -> bool:
        """Whether a config, which may be incomplete or invalid, asks for this kind."""
        raise NotImplementedError

    @classmethod
    def load(cls, given: Given, overrides: Sequence[str], problems: Problems) -> CompleteConfig | None:
        """Return the complete config, if its `env` and `policy` are not the usual sections. That ends the loading."""
        return None

    @classmethod
    def check(cls, tree: dict[str, Any], policy_class: PolicyClass, problems: Problems) -> None:
        """Refuse the settings that this kind rules out. Those that it removes are not reported again as unknown."""

    @classmethod
    def prepare(cls, sections: dict[str, Any]) -> None:
        """Change the validated top-level sections, other than `env` and `policy`, before any env or data is opened."""

    @classmethod
    def env_spaces(cls, env: Mapping[str, Any]) -> SpacePair:
        """Return the observation and action spaces of the env that a complete section names."""
        return tuple(ENV_TOOLS.get("probe_spaces")(ConfigTree(copy_tree(env))))

    @classmethod
    def spaces_without_env(cls, cfg: Mapping[str, Any]) -> SpacePair:
        """Return the spaces of a config that names no env, or nothing if they cannot be known."""
        return ()

    @classmethod
    def finish(cls, cfg: dict[str, Any]) -> None:
        """Make the last changes to a complete, valid config."""


def anchored(path: str | None) -> str | None:
    """Return a file's absolute path, so that the run resumes from any folder. A Minari id stays as it is."""
    # os.path does not raise for a name that is too long.
    return os.path.normpath(full) if path and os.path.exists(full := paths.anchored(path)) else path  # noqa: PTH110

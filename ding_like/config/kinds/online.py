"""Runs that learn from an env, or from a game against themselves."""

from collections.abc import Mapping
from typing import Any

from ding_like.config.kinds.base import RunKind
from ding_like.config.outlines import PolicyClass, resolve_outline
from ding_like.config.problems import Problems
from ding_like.config.schema.offline import OFFLINE_SECTIONS
from ding_like.config.tree import ConfigTree, SpacePair, copy_tree, lookup
from ding_like.utils.registry import ENV_TOOLS, POLICY_REGISTRY


class Online(RunKind):
    recipe = "ding_like.recipes.online:OnlineRecipe"

    @classmethod
    def matches(cls, tree: Mapping[str, object]) -> bool:
        return True

    @classmethod
    def check(cls, tree: dict[str, Any], policy_class: PolicyClass, problems: Problems) -> None:
        foreign = [name for name in OFFLINE_SECTIONS if name not in cls.Config.model_fields]
        if given := [name for name in foreign if tree.pop(name, None) is not None]:
            names = [name for name in POLICY_REGISTRY if resolve_outline(POLICY_REGISTRY, name).data_spec.offline]
            problems.add(
                f"The section '{given[0]}' is for the offline algorithms ({', '.join(names)}), but "
                f"{policy_class.__name__} learns from an env. Take one of those, and continue from its run with "
                "init_from=RUN."
            )


class SelfPlay(Online):
    recipe = "ding_like.recipes.self_play:SelfPlayRecipe"

    @classmethod
    def matches(cls, tree: Mapping[str, object]) -> bool:
        return tree.get("league") is not None

    @classmethod
    def check(cls, tree: dict[str, Any], policy_class: PolicyClass, problems: Problems) -> None:
        if policy_class.data_spec.offline or lookup(tree, ("policy", "other", "her"), None):
            problems.add(
                "A league takes neither an offline algorithm nor policy.other.her. Use one such as ppo or rainbow."
            )
        if policy_class.data_spec.offline:
            for name in OFFLINE_SECTIONS:
                tree.pop(name, None)
        super().check(tree, policy_class, problems)

    @classmethod
    def env_spaces(cls, env: Mapping[str, Any]) -> SpacePair:
        return tuple(ENV_TOOLS.get("probe_game_spaces")(ConfigTree(copy_tree(env))))

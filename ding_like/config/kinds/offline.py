"""Runs that learn from a dataset."""

from collections.abc import Mapping
from typing import Any

from ding_like.config.classes import find_policy
from ding_like.config.kinds.base import RunKind, anchored
from ding_like.config.outlines import PolicyClass, resolve_outline
from ding_like.config.own_keys import without_own_keys
from ding_like.config.problems import Problems
from ding_like.config.run_folder.stored_data import keep_saved_reading
from ding_like.config.schema import EnvConfig
from ding_like.config.schema.offline import OFFLINE_SECTIONS, OfflineRunConfig
from ding_like.config.tree import SpacePair, copy_tree
from ding_like.utils.errors import ConfigError
from ding_like.utils.registry import ENV_TOOLS


class Offline(RunKind):
    recipe = "ding_like.recipes.offline:OfflineRecipe"
    Config = OfflineRunConfig
    budget = "max_train_iter"

    @classmethod
    def matches(cls, tree: Mapping[str, object]) -> bool:
        try:
            return bool(find_policy(tree, resolve_outline).data_spec.offline)
        except ConfigError:  # Its sections are not to be called unknown because the algorithm is.
            return any(name in tree for name in OFFLINE_SECTIONS)

    @classmethod
    def check(cls, tree: dict[str, Any], policy_class: PolicyClass, problems: Problems) -> None:
        if tree.pop("max_env_step", None) is not None:
            problems.add("An offline run takes no env steps, so max_env_step would never end it. Set max_train_iter.")
        if tree.get("simulator") is not None and "simulator" not in policy_class.data_spec.sources:
            name = policy_class.__name__
            problems.add(f"Only h2o uses a simulator, not {name}. To evaluate in it, name it under env.")
        if isinstance(env := tree.get("env"), Mapping) and without_own_keys(env).get("schedule"):
            problems.add("env.schedule changes the training envs, but an offline run has none. Remove it.")
        if tree.get("reward_model") is not None:
            problems.add("reward_model rewards exploring, which an offline run cannot do. Set it to null.")

    @classmethod
    def prepare(cls, sections: dict[str, Any]) -> None:
        if sections["runtime"]["resume"]:
            keep_saved_reading(sections)

    @classmethod
    def spaces_without_env(cls, cfg: Mapping[str, Any]) -> SpacePair:
        """They are the simulator's or the data's. A model that has its shapes needs neither opened."""
        model = cfg["policy"]["model"]
        if model.get("obs_shape") is not None and model.get("action_shape") is not None:
            return ()
        if names_an_env(cfg["simulator"]):
            return cls.env_spaces(simulator_section(cfg["env"], cfg["simulator"]))
        if cfg["data"]["path"] is None:
            return ()
        dataset = ENV_TOOLS.get("load_dataset")(**cfg["data"])
        return dataset.observation_space, dataset.action_space

    @classmethod
    def finish(cls, cfg: dict[str, Any]) -> None:
        cfg["data"]["path"] = anchored(cfg["data"]["path"])


def names_an_env(section: Mapping[str, Any] | None) -> bool:
    return bool(section and (section["env_id"] or section["type"]))


def simulator_section(env: Mapping[str, Any], simulator: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the complete env section of H2O's simulator."""
    if simulator is None:
        return copy_tree(env)
    if not names_an_env(simulator):
        return copy_tree(env) | {"kwargs": {**env["kwargs"], **simulator["kwargs"]}}
    ours = {name: value for name, value in without_own_keys(env).items() if name in EnvConfig.model_fields}
    return copy_tree(ours) | copy_tree(simulator)

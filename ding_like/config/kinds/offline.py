"""The sections that only an offline algorithm's config has."""

import os
from collections.abc import Mapping
from typing import Any

from pydantic import Field

from ding_like import paths
from ding_like.config.data_section import DataConfig
from ding_like.config.ope_section import OpeConfig
from ding_like.config.outlines import resolve_outline
from ding_like.config.problems import Problems
from ding_like.config.schema import EnvConfig, ModuleNames, RunConfig, Section
from ding_like.config.tree import copy_tree
from ding_like.utils.registry import ENV_TOOLS, POLICY_REGISTRY


class SimulatorConfig(Section):
    """H2O's simulator. Without `env_id` or `type`, it is the env with these `kwargs` laid over its own."""

    env_id: str | None = None
    """A Gymnasium id, or a class or factory as `module:name`."""
    type: str | None = None
    """A name in ENV_REGISTRY."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Its keyword arguments. Without `env_id` or `type`, the simulator is `env` with these changed."""
    import_names: ModuleNames = Field(default_factory=list)
    """Modules to import first, because they register the simulator."""


class OfflineRunConfig(RunConfig):
    data: DataConfig = DataConfig()
    """The dataset of an offline algorithm."""
    ope: OpeConfig = OpeConfig()
    """What judges an offline algorithm's checkpoints."""
    simulator: SimulatorConfig | None = None
    """H2O's simulator. Without it, `env` both simulates and evaluates."""


OFFLINE_SECTIONS = tuple(name for name in OfflineRunConfig.model_fields if name not in RunConfig.model_fields)


def names_an_env(section: Mapping[str, Any] | None) -> bool:
    return bool(section and (section["env_id"] or section["type"]))


def simulator_section(env: Mapping[str, Any], simulator: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the complete env section of H2O's simulator."""
    if simulator is None:
        return copy_tree(env)
    if not names_an_env(simulator):
        return copy_tree(env) | {"kwargs": {**env["kwargs"], **simulator["kwargs"]}}
    ours = {name: value for name, value in env.items() if name in EnvConfig.model_fields}
    return copy_tree(ours) | copy_tree(simulator)


def check_sections(top: dict[str, Any], policy_class: Any, problems: Problems) -> None:
    """Refuse, and remove, the top-level keys that belong to the other kind of run."""
    if policy_class is None:
        return
    if not policy_class.data_spec.offline:
        if given := [name for name in OFFLINE_SECTIONS if top.pop(name, None) is not None]:
            algorithms = {name: resolve_outline(POLICY_REGISTRY, name) for name in POLICY_REGISTRY}
            names = ", ".join(name for name, each in algorithms.items() if each.data_spec.offline)
            problems.add(
                f"The section '{given[0]}' is for the offline algorithms ({names}), but {policy_class.__name__} "
                "learns from an env. Take one of those, and continue from its run with init_from=RUN."
            )
        return
    if top.pop("max_env_step", None) is not None:
        problems.add("An offline run takes no env steps, so max_env_step would never end it. Set max_train_iter.")
    if top.get("simulator") is not None and "simulator" not in policy_class.data_spec.sources:
        problems.add(f"Only h2o uses a simulator, not {policy_class.__name__}. To evaluate in it, name it under env.")


def data_spaces(data: DataConfig) -> tuple[Any, ...]:
    if data.path is None:
        return ()
    dataset = ENV_TOOLS.get("load_dataset")(**data.model_dump())
    return dataset.observation_space, dataset.action_space


def anchored(path: str | None) -> str | None:
    """Return a file's absolute path, so that the run resumes from any folder. A Minari id stays as it is."""
    # os.path does not raise for a name that is too long.
    return os.path.normpath(full) if path and os.path.exists(full := paths.anchored(path)) else path  # noqa: PTH110

"""The sections that only an offline algorithm's config has."""

from typing import Any

from pydantic import Field

from ding_like.config.schema import RunConfig
from ding_like.config.schema.data import DataConfig
from ding_like.config.schema.fields import ModuleNames, Section
from ding_like.config.schema.ope import OpeConfig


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

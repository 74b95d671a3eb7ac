"""Batches, random streams, registries and errors."""

from typing import TYPE_CHECKING

from ding_like.lazy import lazy_exports

if TYPE_CHECKING:
    from ding_like.utils.batch import Batch
    from ding_like.utils.errors import (
        CheckpointError,
        ClusterError,
        ConfigError,
        DataError,
        DingError,
        EnvError,
        PipelineError,
        TrainingError,
    )
    from ding_like.utils.registry import (
        ENCODER_REGISTRY,
        ENV_MANAGER_REGISTRY,
        ENV_REGISTRY,
        MODEL_REGISTRY,
        POLICY_REGISTRY,
    )
    from ding_like.utils.streams import set_pkg_seed
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = [
    "ENCODER_REGISTRY",
    "ENV_MANAGER_REGISTRY",
    "ENV_REGISTRY",
    "MODEL_REGISTRY",
    "POLICY_REGISTRY",
    "Batch",
    "CheckpointError",
    "ClusterError",
    "ConfigError",
    "DataError",
    "DingError",
    "EnvError",
    "PipelineError",
    "TrainingError",
    "set_pkg_seed",
]

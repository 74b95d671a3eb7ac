"""The command line, and the pipelines that it and DI-engine's entry functions build from a config."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ding_like.entry.serial import (
        collect_demo_data,
        eval,
        serial_pipeline,
        serial_pipeline_offline,
        serial_pipeline_onpolicy,
        serial_pipeline_reward_model_offpolicy,
        serial_pipeline_reward_model_onpolicy,
    )

__all__ = [
    "collect_demo_data",
    "eval",
    "serial_pipeline",
    "serial_pipeline_offline",
    "serial_pipeline_onpolicy",
    "serial_pipeline_reward_model_offpolicy",
    "serial_pipeline_reward_model_onpolicy",
]


def __getattr__(name: str) -> Any:
    # Lazy, so that `ding-like --help` does not wait for torch.
    if name in __all__:
        from ding_like.entry import serial

        return getattr(serial, name)
    raise AttributeError(f"module 'ding_like.entry' has no attribute '{name}'")

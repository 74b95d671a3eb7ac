"""The command line. DI-engine's entry functions can be imported from here too."""

from typing import TYPE_CHECKING

from ding_like.lazy import lazy_exports

if TYPE_CHECKING:
    from ding_like.compat.serial import (
        collect_demo_data,
        eval,
        serial_pipeline,
        serial_pipeline_offline,
        serial_pipeline_onpolicy,
        serial_pipeline_reward_model_offpolicy,
        serial_pipeline_reward_model_onpolicy,
    )
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = [
    "collect_demo_data",
    "eval",
    "serial_pipeline",
    "serial_pipeline_offline",
    "serial_pipeline_onpolicy",
    "serial_pipeline_reward_model_offpolicy",
    "serial_pipeline_reward_model_onpolicy",
]

"""The sizes that DI-engine's `serial_pipeline` counts in samples, which may be sequences or episodes.

Its middleware scripts count them in steps, as we do. So a config is converted only where no script runs it.
"""

import logging
from typing import Any

from ding_like.config.tree import dotted, lookup, put

logger = logging.getLogger("ding_like")

_WARM_UP = ("policy", "random_collect_size")
_SIZES = (("policy", "other", "replay_buffer", "replay_buffer_size"), _WARM_UP)


def count_in_steps(cfg: dict[str, Any], create_config: dict[str, Any], steps: int | None) -> None:
    """Convert the sizes of a complete tree, with a notice. `steps` is the length of the replayed sequences, if any."""
    if lookup(create_config, ("collector", "type"), None) == "episode" and lookup(cfg, _WARM_UP, None):
        logger.warning("%s counts env steps here, not episodes. Multiply it by their length.", dotted(_WARM_UP))
    if steps is None:
        return
    for key in _SIZES:
        if sequences := lookup(cfg, key, None):
            put(cfg, key, sequences * steps)
            logger.warning(
                "As in DI-engine's serial_pipeline, %s counts sequences in this config: %d of %d steps make %d.",
                *(dotted(key), sequences, steps, sequences * steps),
            )
    if cfg["policy"]["type"] == "impala" and lookup(create_config, ("replay_buffer", "type"), None) != "naive":
        logger.warning("Sequences leave the buffer by age alone. DI-engine's IMPALA also drops them after 16 draws.")

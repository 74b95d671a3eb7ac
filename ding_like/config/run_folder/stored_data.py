"""A stored run goes on reading its data as it did when it began."""

import logging
from collections.abc import Mapping
from typing import Any

from ding_like.config.run_folder.finding import run_config
from ding_like.config.tree import lookup
from ding_like.paths import anchored
from ding_like.utils.errors import DingError
from ding_like.utils.registry import ENV_TOOLS

logger = logging.getLogger("ding_like")


def keep_saved_reading(cfg: dict[str, Any]) -> None:
    """Before a resume, give the `data` section, if there is one, the settings of `saved_reading`."""
    if data := cfg.get("data"):
        data.update(saved_reading(run_config(anchored(cfg["exp_name"])), data))


def saved_reading(saved: dict[str, Any], data: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings to lay over `data`, so that it gives the rows on which the run of `saved` has trained."""
    if not (own := saved.get("data")) or not data.get("path"):
        return {}
    kept = {"action_units": own.get("action_units", "auto")} if data.get("action_units", "auto") == "auto" else {}
    if own.get("reader_version", 1) != 1 or data.get("reader_version") == 1:
        return kept
    try:
        first = _load({**data, "reader_version": 1})
    except DingError:  # Whatever opens the data next reports this.
        return kept
    from gymnasium.spaces import Box

    could_be_unit = first.from_collector and isinstance(first.action_space, Box)
    if could_be_unit and kept and (first.declares_spaces or not lookup(saved, ("env", "act_scale"), False)):
        kept["action_units"] = "env"
    if difference := _difference(first.action_space, first.fingerprint, data):
        logger.warning("The run keeps data.reader_version=1, which it began with. %s", difference)
        kept["reader_version"] = 1
    return kept


def _load(data: Mapping[str, Any]) -> Any:
    return ENV_TOOLS.get("load_dataset")(**data)


def _difference(action_space: object, fingerprint: str, data: Mapping[str, Any]) -> str | None:
    try:
        latest = _load(data)
        latest.require_kept_rewards()
    except DingError as error:
        return f"A new run would stop at this: {error}"
    if latest.action_space != action_space:
        return f"A new run would act in {latest.action_space}, not in {action_space}."
    if latest.fingerprint != fingerprint:
        return "That misreads the steps or the vectors of its log, so a new run would learn from other transitions."
    return None

"""The config's `ope` section: how a run that has no env judges its policy."""

from typing import Literal

from ding_like.config.schema import Section


class OpeConfig(Section):
    method: Literal["auto", "env", "fqe", "model_based", "holdout", "none"] = "auto"
    """What picks the best checkpoint. `auto` takes the env if there is one; else FQE if the data has rewards; else the
    error on held-out actions if `data.holdout` is set."""

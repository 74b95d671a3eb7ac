"""The env type `lunarlander`."""

from collections.abc import Mapping
from typing import Any

from ding_like.envs import DingEnvWrapper
from ding_like.envs.gymnasium_ids import make_for_class


class LunarLanderEnv(DingEnvWrapper):
    """LunarLander-v3, or the version that `cfg.env_id` names; the retired v2 ids give v3.

    `cfg.action_clip` changes nothing, because the continuous lander always clips its actions.
    """

    def __init__(self, cfg: Mapping[str, Any] | None = None) -> None:
        cfg = dict(cfg or {})
        if (cfg.get("env_id") or "").startswith("LunarLander"):
            cfg["env_id"] = cfg["env_id"].replace("-v2", "-v3")
        super().__init__(make_for_class(cfg, "LunarLander-v3", own_keys=("action_clip",)), cfg)

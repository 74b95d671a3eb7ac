"""The env type `cartpole`."""

from collections.abc import Mapping
from typing import Any

from ding_like.envs import DingEnvWrapper
from ding_like.envs.gymnasium_ids import make_for_class


class CartPoleEnv(DingEnvWrapper):
    """CartPole-v0, whose episodes last at most 200 steps, unless `cfg.env_id` names another version."""

    def __init__(self, cfg: Mapping[str, Any] | None = None) -> None:
        super().__init__(make_for_class(cfg or {}, "CartPole-v0"), cfg)

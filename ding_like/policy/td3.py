"""Twin delayed DDPG (Fujimoto et al., 2018)."""

from typing import Any

from ding_like.config.algorithms.ddpg import TD3Config
from ding_like.policy.ddpg import DDPGPolicy
from ding_like.spaces import ActionSpec
from ding_like.utils.tree import Tree


class TD3Policy(DDPGPolicy):
    """DDPG with two critics, a delayed actor and smoothed targets."""

    Config = TD3Config

    @classmethod
    def model_defaults(cls, actions: ActionSpec | None) -> dict[str, Any]:
        return super().model_defaults(actions) | {"twin_critic": True}

    def check_model(self, obs: Tree) -> None:
        super().check_model(obs)
        critics = len(self.q_values(self.model, obs, self._action(self.model, obs)))
        if critics < 2 and self.settings.model.get("twin_critic") is not False:
            raise ValueError("TD3 needs two critics; set policy.model.twin_critic=true, or to false to go with one")

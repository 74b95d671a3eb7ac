"""Acting with a squashed Gaussian actor, as SAC and several offline algorithms do."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from ding_like.policy.actor_critic import ActorCriticPolicy
from ding_like.policy.optim import Adam
from ding_like.rl_utils.shapes import require_gaussian, require_shape
from ding_like.utils.tree import Tree, tree_leaves


class GaussianActor(ActorCriticPolicy):
    default_model = "continuous_qac"
    action_kinds: ClassVar[tuple[str, ...]] = ("continuous",)
    needs_bounded_actions = True
    model_form = (
        "The submodule actor(obs) must return (mu, sigma), each [B, A], and critic(obs, action) a value [B] or a list "
        "of them; the stock model needs action_space='reparameterization'."
    )

    optimizer_policy: Adam

    def gaussian(self, obs: Tree) -> tuple[Tensor, Tensor]:
        """Return the mean and the deviation before squashing, for preprocessed observations."""
        output = self.actor_output(self.model, obs, "logit")
        if isinstance(output, Tensor):
            raise ValueError("the actor returns one tensor")
        mu, sigma = (output["mu"], output["sigma"]) if isinstance(output, Mapping) else output
        return mu, sigma.expand_as(mu)

    def check_actor(self, obs: Tree) -> Tensor:
        mu, sigma = self.gaussian(obs)
        require_gaussian(mu, sigma, len(tree_leaves(obs)[0]), self.actions.size)
        return mu

    def check_model(self, obs: Tree) -> None:
        mu = self.check_actor(obs)
        for value in self.q_values(self.model, obs, mu):
            require_shape("each critic's value", value, len(mu))
        with torch.enable_grad():
            values = self.q_values(self.model, obs, mu.detach())
            self.check_ownership(self.gaussian(obs), values, self.optimizer_policy.trained)

    def greedy(self, obs: Tree) -> dict[str, Tensor]:
        return {"action": self.gaussian(self.preprocess(obs))[0].tanh()}

    def act(self, obs: Tree, noise: Tensor) -> dict[str, Tensor]:
        mu, sigma = self.gaussian(self.preprocess(obs))
        return {"action": (mu + sigma * noise).tanh()}

    def act_inputs(self, rows: int) -> tuple[np.ndarray, ...]:
        return (self.act_noise.standard_normal((rows, self.actions.size), np.float32),)

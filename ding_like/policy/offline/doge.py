"""DOGE (Li et al., 2023): TD3+BC with a learned distance from the data in place of the distance from one action."""

from typing import Any

import torch
from torch import Tensor

from ding_like.config.algorithms.td3_bc import DOGEConfig
from ding_like.policy.offline.base import repeat_rows
from ding_like.policy.offline.td3_bc import TD3BCPolicy
from ding_like.utils.tree import Tree

_REACH = 1.5  # The distance is also fitted beyond the bounds, so that it rises towards them.


class DOGEPolicy(TD3BCPolicy):
    """Lets the actor go wherever it is, on average, no farther from the data than the logged actions are."""

    Config = DOGEConfig
    parts = TD3BCPolicy.parts | {"distance": "warm_start"}
    metrics = (*TD3BCPolicy.metrics, "distance_loss", "lambda")

    def build(self) -> None:
        super().build()
        learn = self.settings.learn
        self.distance = self.scalar_network(self.settings.distance_hidden_size_list, takes_action=True)
        self.optimizer_distance = self.adam(self.distance.parameters(), learn.learning_rate_distance)
        # In float32, a step of lambda_lr times a small gap would round to nothing.
        self.multiplier = torch.nn.Parameter(torch.tensor(learn.initial_lambda, dtype=torch.float64), False)

    def more_noise(self, done: int, rows: int) -> tuple[Any, ...]:
        learn = self.settings.learn
        return (self.uniform_noise(learn.num_actions, rows),) if done < learn.train_d_steps else ()

    def before_actor(self, obs: Tree, logged: Tensor, *noise: Tensor) -> dict[str, Tensor]:
        if not noise:
            return {}
        drawn = _REACH * noise[0]
        target = torch.linalg.vector_norm(self.unit * (drawn - logged), dim=-1).flatten()
        loss = (self.distance(repeat_rows(obs, len(drawn)), drawn.flatten(0, 1)).squeeze(1) - target).square().mean()
        self.optimizer_distance.step(loss)
        return {"distance_loss": loss}

    def data_penalty(self, obs: Tree, action: Tensor, logged: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        with torch.no_grad():
            allowed = self.distance(obs, logged)
        gap = (self.distance(obs, action) - allowed).mean()
        step = self.settings.learn.lambda_lr * gap.detach().double()
        if self.data_parallel is not None:
            (step,) = self.data_parallel.average([step])
        self.multiplier.mul_(1 + step).clamp_(1, 100)
        weight = self.multiplier.float()
        return weight * gap, {"data_gap": gap, "lambda": weight}

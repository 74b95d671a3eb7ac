"""What a policy holds in place of its model until an env or a dataset gives the shapes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import torch
from torch import nn

from ding_like.utils.errors import ConfigError
from ding_like.utils.streams import global_random_state, isolated_randomness, set_global_random_state

NO_SHAPES = (
    "The policy has no model yet, as it does not know its spaces. Call policy.bind(observation_space, action_space) "
    "first, as a collector or an evaluator does. Or set env.env_id, or policy.model.obs_shape and action_shape."
)


class UnbuiltModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self._random_state = global_random_state()
        torch.rand(())  # The next policy that waits must not get the same weights.

    @contextmanager
    def first_draws(self) -> Iterator[None]:
        """Give the block the random numbers that a model would have got when the policy was made."""
        with isolated_randomness():
            set_global_random_state(self._random_state)
            yield

    def forward(self, *arguments: object, **keywords: object) -> NoReturn:
        raise ConfigError(NO_SHAPES)

    named_parameters = state_dict = load_state_dict = forward

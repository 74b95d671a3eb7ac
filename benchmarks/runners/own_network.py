"""A network such as a user would bring, for `time_to_solve.py`: a 1-D convolution, layer norm and dropout."""

from torch import nn


def _tower(inputs, outputs):
    return nn.Sequential(
        nn.Unflatten(1, (1, inputs)),
        nn.Conv1d(1, 8, kernel_size=3, padding=1),
        nn.Tanh(),
        nn.Flatten(),
        nn.Linear(8 * inputs, 64),
        nn.LayerNorm(64),
        nn.Tanh(),
        nn.Dropout(0.05),
        nn.Linear(64, outputs),
    )


class ConvActorCritic(nn.Module):
    def __init__(self, obs_shape, action_shape):
        super().__init__()
        self.actor, self.critic = _tower(obs_shape, action_shape), _tower(obs_shape, 1)

    def forward(self, obs):
        return self.actor(obs), self.critic(obs).squeeze(1)

from torch import nn


class Net(nn.Sequential):
    def __init__(self, obs_shape=4, action_shape=2, width=6):
        super().__init__(nn.Linear(obs_shape, width), nn.Tanh(), nn.Linear(width, action_shape))

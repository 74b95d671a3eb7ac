"""CartPole, as if it were a simulator that takes 5 ms a step."""

import time

import gymnasium

SECONDS = 0.005


class SlowCartPole(gymnasium.Wrapper):
    def __init__(self, config=None):
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action):
        time.sleep(SECONDS)
        return self.env.step(action)

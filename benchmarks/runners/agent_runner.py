"""What `ding-like train CONFIG key=value...` does, through an agent that is given its env as a function."""

import sys

import gymnasium

import ding_like

_, config, *overrides = sys.argv[1:]
ding_like.train(config, lambda: gymnasium.make("CartPole-v1"), overrides=overrides)

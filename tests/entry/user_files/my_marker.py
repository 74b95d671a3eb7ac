"""Importing this leaves a file behind."""

from pathlib import Path

import gymnasium

Path("imported").touch()


def make(*arguments, **keywords):
    return gymnasium.make("CartPole-v1")

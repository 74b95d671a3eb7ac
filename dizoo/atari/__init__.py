"""Atari games with the standard preprocessing. They need the `atari` extra."""

from dizoo.atari.atari_env import AtariEnv

__all__ = ["AtariEnv"]

"""Bit flipping, the smallest task that needs hindsight."""

from dizoo.bitflip.bitflip_env import BitFlipEnv

__all__ = ["BitFlipEnv"]

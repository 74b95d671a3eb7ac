"""Other names for settings: DI-engine's keys, and the keywords of Stable-Baselines3, d3rlpy and the Python API."""

from ding_like.config.spellings.keywords import overrides_from_keywords

__all__ = ["overrides_from_keywords"]

"""A house with a heat pump, solar panels and a battery."""

from dizoo.building.house import House

__all__ = ["House"]

"""Tasks that pay only at their goal, which random actions seldom reach."""

from dizoo.sparse.mountain_car import SparseMountainCar

__all__ = ["SparseMountainCar"]

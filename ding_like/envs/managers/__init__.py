"""Stepping many envs together, as columns."""

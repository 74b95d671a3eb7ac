"""Envs in worker processes."""

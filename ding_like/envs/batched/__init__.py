"""Envs that are written as functions of batched arrays."""

"""Holding a run to its config: each setting is applied, refused, or recorded as it ran."""

"""A small compiler from a traced step to plain C."""

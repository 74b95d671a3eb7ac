"""Environments, and short entry scripts to copy from."""

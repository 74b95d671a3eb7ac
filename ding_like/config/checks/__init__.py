"""Checking each section of a config, with errors in the user's own keys."""

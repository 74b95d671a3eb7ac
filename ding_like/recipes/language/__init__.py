"""Runs that train a language model."""

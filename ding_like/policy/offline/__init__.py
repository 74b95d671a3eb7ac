"""The algorithms that learn from a fixed dataset."""

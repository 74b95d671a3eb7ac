"""A trained policy: loading it from a run or a checkpoint, with its env and wrappers, and scoring it."""

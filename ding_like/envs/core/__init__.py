"""`VecEnv`, and what all its subclasses share: seeds, checks, timeouts and restoring."""

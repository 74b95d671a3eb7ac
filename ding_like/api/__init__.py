"""Training in one call. An agent builds a config and runs its recipe, as the command line does: it holds no loop."""

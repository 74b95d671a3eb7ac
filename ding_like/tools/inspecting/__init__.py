"""Looking at an env or a config before a run: `check`, `show` and the config reference."""

"""Reading configs from files, names and overrides, and writing them as YAML."""

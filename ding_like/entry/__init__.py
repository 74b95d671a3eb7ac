"""The command line, and the pipelines that it builds from a config."""

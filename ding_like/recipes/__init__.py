"""From a config to a running pipeline, and from a finished run back to its policy."""

"""Envs that a caller gives as Python objects, in place of a config's `env.env_id`."""

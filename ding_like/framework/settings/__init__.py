"""Making a run follow its config: each setting is applied, refused, or recorded as it ran."""

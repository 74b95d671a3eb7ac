"""A policy as one C99 file and its header, for `ding-like export --out policy.c`."""

"""Reading DI-engine's configs: its other spellings of our settings, and its keys for what we leave out.

A key that the policy's own schema or model has is never touched, so a user's algorithm may give it a meaning.
"""

from ding_like.config.tree import key_of  # noqa: F401

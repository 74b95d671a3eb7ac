"""Reading DI-engine's configs: its other spellings of our settings, and its keys for what we leave out.

A key that the policy's own schema or model has is never touched, so a user's algorithm may give it a meaning.
"""

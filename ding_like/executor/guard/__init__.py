"""Keeps a traced step from computing with a Python value that has changed since.

While the step is traced, `follower` watches its bytecode and tells `reads` of each lookup. `reads` makes a check of
each that reached an object which outlives the step, and `TraceGuard` runs those checks before every call. A check that
fails right after the trace shows a side effect. `roles` says which objects can be checked at all.
"""

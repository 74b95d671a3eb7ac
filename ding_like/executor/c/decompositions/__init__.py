"""Composite operations, spelt in simpler ones. Fusing joins the pieces again.

A function takes the arguments of its ATen operation, and serves the in-place form too. Its results need the right
elements in the right order, but neither the operation's shape nor its type. It returns NotImplemented to leave a case
to the table of operations, or else to torch. It is not called for an empty result.
"""

from ding_like.executor.c.decompositions import convolutions, elementwise, indexing, losses, moving, norms, reductions
from ding_like.executor.c.decompositions.common import DECOMPOSITIONS

__all__ = ["DECOMPOSITIONS", "convolutions", "elementwise", "indexing", "losses", "moving", "norms", "reductions"]

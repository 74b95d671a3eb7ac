"""Taking a plain function of tensors through the compiler's stages."""

import torch

from ding_like.executor.c.fusion import fuse
from ding_like.executor.c.lowering import lower
from ding_like.executor.c.program import Bound, Program
from ding_like.executor.c.simplify import simplify
from ding_like.executor.recorder import OperationLog


def graph_of(function, *arguments):
    arguments = [each.clone() for each in arguments]
    with OperationLog() as log:
        found = function(*arguments)
        results = [each.clone() for each in (found if isinstance(found, tuple) else [found])]
    return lower(log.operations, arguments, results)


def statements_of(function, *arguments):
    return simplify(graph_of(function, *arguments).statements)


def kernels_of(function, *arguments):
    return fuse(statements_of(function, *arguments))


def bound(function, *arguments):
    return Bound(Program(graph_of(function, *arguments)), arguments)


def numbers(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))

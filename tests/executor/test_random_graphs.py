"""Random graphs, compiled, against eager torch."""

import copy

import pytest
import torch

from tests.executor.comparing import Compiled
from tests.executor.random_graphs import RandomGraph


def disagreements(seeds, length=10):
    """Compile the graphs as one, run them twice on new inputs, and return the seeds of those that went wrong."""
    graphs = [RandomGraph(seed, length) for seed in seeds]

    def run_all(*tensors):
        return [result for at, graph in enumerate(graphs) for result in graph(*tensors[4 * at : 4 * at + 4])]

    ours, wrong = Compiled(run_all, *(tensor for graph in graphs for tensor in graph.draw_inputs())), {}
    for _ in range(2):
        inputs = [graph.draw_inputs() for graph in graphs]
        results, written = iter(ours(*(tensor for each in inputs for tensor in each))), iter(ours.inputs)
        for seed, graph, own in zip(seeds, graphs, copy.deepcopy(inputs), strict=True):
            expected = graph(*own)
            found = [*(next(results) for _ in expected), *(next(written) for _ in own)]
            try:
                torch.testing.assert_close(found, [*expected, *own], rtol=1e-5, atol=1e-5, equal_nan=True)
            except AssertionError as error:
                wrong[seed] = str(error)
    return wrong


@pytest.mark.parametrize("first", [0, *(pytest.param(first, marks=pytest.mark.slow) for first in range(50, 1000, 50))])
def test_random_graphs_match_eager(first):
    assert disagreements(range(first, first + 50)) == {}

import itertools

from hypothesis import given
from hypothesis import strategies as st

from ding_like.executor.c.memory import ALIGNMENT, plan
from tests.executor.c.graphs import kernels_of, numbers


def powers(count):
    def function(x):
        y = x
        for _ in range(count):
            y = y @ x
        return y

    return function


def test_a_longer_chain_needs_no_more_memory():
    short, long = (plan(kernels_of(powers(count), numbers(8, 8))) for count in (3, 30))
    assert short.size == long.size >= 2 * 8 * 8 * 4


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99), st.integers(1, 40)), min_size=2, max_size=12))
def test_buffers_that_are_alive_together_never_share_memory(choices):
    def function(x):
        made = [x]
        for first, second, rows in choices:
            made.append(made[first % len(made)].sum(0).expand(rows, 5) @ x + made[second % len(made)].sum(0))
        return made[-1]

    kernels = kernels_of(function, numbers(5, 5))
    arena, times = plan(kernels), {}
    for time, kernel in enumerate(kernels):
        for view in kernel.reads() + kernel.writes():
            times.setdefault(view.buffer, []).append(time)
    assert arena.starts.keys() == {buffer for buffer in times if buffer.is_temporary}
    assert all(start % ALIGNMENT == 0 and start + buffer.size <= arena.size for buffer, start in arena.starts.items())
    for (a, a_start), (b, b_start) in itertools.combinations(arena.starts.items(), 2):
        if times[a][0] <= times[b][-1] and times[b][0] <= times[a][-1]:
            assert a_start + a.size <= b_start or b_start + b.size <= a_start

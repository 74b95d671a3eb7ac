from hypothesis import given
from hypothesis import strategies as st

from ding_like.utils.interval import is_due


def test_strides_of_three_fire_ten_times_in_1002_steps():
    fired = [now for now in range(3, 1003, 3) if is_due(now, now - 3, 100)]
    assert fired == [102, 201, 300, 402, 501, 600, 702, 801, 900, 1002]


@given(st.integers(-1, 100), st.integers(0, 50), st.integers(1, 30))
def test_due_means_that_a_multiple_was_reached(last, stride, every):
    assert is_due(last + stride, last, every) == any(n % every == 0 for n in range(last + 1, last + stride + 1))

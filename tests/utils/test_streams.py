import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ding_like.utils import set_pkg_seed
from ding_like.utils.storage import pack, unpack
from ding_like.utils.streams import (
    derive_seed,
    global_random_state,
    isolated_randomness,
    random_stream,
    set_global_random_state,
)


def global_draws():
    return random.random(), np.random.random(), torch.rand(()).item()


@given(st.sets(st.tuples(st.integers(0, 12), st.sampled_from("ab"), st.sampled_from("ab"), st.integers(0, 12))))
def test_each_seed_role_name_and_rank_has_its_own_stream(keys):
    assert len({random_stream(*key).random() for key in keys}) == len(keys)
    assert all(0 <= derive_seed(*key) < 2**63 for key in keys)


def test_seeds_are_the_same_in_every_process_and_release():
    assert derive_seed(0, "learner", "replay") == derive_seed(np.int64(0), "learner", "replay") == 2592828134934563087


@pytest.mark.parametrize("seed", [0, np.int64(7), 2**62])
def test_one_seed_sets_all_three_global_generators(seed):
    draws = []
    for each in (seed, seed, seed + 1):
        set_pkg_seed(each)
        draws.append(global_draws())
    assert all(first == again != other for first, again, other in zip(*draws, strict=True))


def test_the_global_state_survives_packing():
    state = unpack(pack(global_random_state()))
    expected = global_draws()
    set_global_random_state(state)
    assert global_draws() == expected


def test_an_isolated_block_is_seeded_and_leaves_no_trace_even_if_it_raises():
    set_pkg_seed(5)
    inside = global_draws()
    set_pkg_seed(1)
    outside = global_draws()
    set_pkg_seed(1)
    with pytest.raises(ZeroDivisionError), isolated_randomness(5):
        assert global_draws() == inside
        raise ZeroDivisionError
    assert global_draws() == outside

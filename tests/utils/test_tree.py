import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from ding_like.utils.tree import to_arrays, to_tensors, tree_leaves, tree_map


@given(st.recursive(st.integers(), lambda branch: st.dictionaries(st.sampled_from("abc"), branch), max_leaves=8))
def test_map_keeps_the_structure_and_the_order_of_leaves(tree):
    negated = tree_map(lambda leaf: -leaf, tree)
    assert tree_leaves(negated) == [-leaf for leaf in tree_leaves(tree)]
    assert tree_map(lambda a, b: 2 * a + b, tree, negated) == tree


def test_map_pairs_leaves_by_key_not_by_order():
    assert tree_map(lambda a, b: a - b, {"x": 5, "y": 7}, {"y": 1, "x": 2}) == {"x": 3, "y": 6}


def test_conversions_share_memory_both_ways():
    array = np.zeros(2)
    tensors = to_tensors({"a": {"b": array}})
    tensors.a.b[0] = 1
    to_arrays(tensors)["a"]["b"][1] = 2
    assert array.tolist() == [1, 2]


def test_python_floats_become_float32_while_arrays_keep_their_type():
    tree = to_arrays({"a": [0.5], "b": np.zeros(1), "c": 3, "d": torch.ones(1, requires_grad=True)})
    assert [leaf.dtype for leaf in tree_leaves(tree)] == [np.float32, np.float64, np.int64, np.float32]

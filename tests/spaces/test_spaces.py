from collections import OrderedDict

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Tuple
from hypothesis import given
from hypothesis import strategies as st

from ding_like.spaces import (
    ObservationLayout,
    action_spec,
    as_gymnasium_space,
    space_from_dict,
    space_to_dict,
)
from ding_like.utils import ConfigError, TrainingError
from ding_like.utils.storage import load_file, save_file
from ding_like.utils.tree import to_tensors, tree_leaves, tree_map

NESTED = Dict(
    OrderedDict(
        z=Box(-1, 1, (2,), np.float64),
        a=Dict(grid=MultiDiscrete([[2, 3], [4, 5]], start=[[1, 0], [-2, 0]]), image=Box(0, 255, (2, 2), np.uint8)),
        pair=Tuple([Discrete(3, start=-1), MultiBinary([2, 2])]),
        open=Box(-np.inf, np.inf, (), np.int32),
    )
)


def test_nested_observations_follow_the_order_of_the_space_and_stay_raw():
    layout, raw = ObservationLayout(NESTED), NESTED.sample()
    raw["pair"] = (-1, raw["pair"][1])
    tree = layout.stack([raw, dict(reversed(raw.items()))])
    assert list(tree) == list(layout.leaves) == ["z", "a", "pair", "open"]
    assert [str(leaf.dtype) for leaf in tree_leaves(tree)] == ["float32", "int64", "uint8", "int64", "int8", "int32"]
    assert tree["pair"]["0"].tolist() == [-1, -1]
    assert tree["a"]["grid"].tolist() == [raw["a"]["grid"].tolist()] * 2
    assert layout.leaves["pair"]["0"] == Discrete(3, start=-1)
    assert layout.empty(5, 7)["a"]["grid"].shape == (5, 7, 2, 2)


def test_stack_takes_treevalues_of_tensors():
    layout = ObservationLayout(NESTED)
    tree = layout.stack([NESTED.sample()])
    row = to_tensors(tree_map(lambda leaf: leaf[0, ...], tree))
    np.testing.assert_equal(layout.stack([row]), tree)
    assert ObservationLayout(Box(0, 1, (1,))).stack([torch.ones(1, requires_grad=True)]).tolist() == [[1.0]]


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (Box(0, 1, (3,)), np.zeros(1, np.float32), r"obs.x has shape \(1,\)"),
        (Box(0, 1, (3,)), 0.5, r"obs.x has shape \(\)"),
        (Box(0, 1, (1,)), None, "obs.x is None"),
        (Box(0, 1, (2,)), [1, [2, 3]], "holds numbers"),
        (Box(0, 255, (1,), np.uint8), np.array([0.5]), "obs.x holds 0.5"),
        (Box(0, 255, (1,), np.uint8), np.array([300]), "obs.x holds 300"),
        (Discrete(3, start=-1), 2, "obs.x holds 2, which is outside"),
        (Discrete(3), np.nan, "obs.x holds nan"),
        (MultiDiscrete([2, 5]), [2, 2], "obs.x holds 2, which is outside"),
        (MultiBinary(2), np.array([0, 2], np.int8), "outside"),
        (Tuple([Discrete(2)] * 2), (0,), r"obs.x has the entries \['0'\]"),
        (Dict(y=Discrete(2)), {"y": 0, "mask": 1}, "mask"),
        (Dict(y=Discrete(2)), 3, "obs.x is a int"),
    ],
)
def test_an_observation_that_does_not_fit_is_refused_by_field(space, value, message):
    with pytest.raises(ValueError, match=message):
        ObservationLayout(Dict(x=space)).stack([{"x": value}])


def test_a_dict_observation_may_be_a_row_of_a_table():
    row = pytest.importorskip("pandas").Series({"b": 2, "a": 1})
    stacked = ObservationLayout(Dict(a=Discrete(3), b=Discrete(3))).stack([row])
    np.testing.assert_equal(stacked, {"a": [1], "b": [2]})


def test_unsupported_spaces_are_refused_by_name_and_path():
    with pytest.raises(ConfigError, match=r"obs\.a\.1 has a Sequence space"):
        ObservationLayout(Dict(a=Tuple([Discrete(2), Sequence(Discrete(2))])))
    with pytest.raises(ConfigError, match="Tuple action space"):
        action_spec(Tuple([Discrete(2), Discrete(2)]))


def test_discrete_actions_get_their_start():
    layout = action_spec(Discrete(3, start=-1))
    actions = layout.to_env(layout.sample(np.random.default_rng(0), 100))
    assert set(actions) == {-1, 0, 1}
    assert {type(action) for action in actions} == {int}
    for wrong in ([3], [-1], [0.5], [[0]]):
        with pytest.raises(ValueError, match="Actions must"):
            layout.to_env(np.array(wrong))


def test_box_actions_are_clipped_and_mapped_onto_the_bounds():
    layout = action_spec(Box(np.float32([0, -2]), np.float32([10, 6])))
    actions = np.float32([[-1, -1], [0, 0], [1, 1], [1.7, -9]])
    assert np.array(layout.to_env(actions)).tolist() == [[0, -2], [5, 2], [10, 6], [10, -2]]
    assert actions[3, 0] == np.float32(1.7)
    warm_up = layout.sample(np.random.default_rng(0), 500)
    assert (warm_up.shape, warm_up.dtype) == ((500, 2), np.float32)
    assert -1 <= warm_up.min() < -0.9 and 0.9 < warm_up.max() <= 1
    with pytest.raises(TrainingError, match="NaN"):
        layout.to_env(np.float32([[0, np.nan]]))


def test_missing_bounds_are_not_invented():
    layout = action_spec(Box(np.float32([-np.inf, 0, 0]), np.float32([np.inf, np.inf, 4])))
    assert not layout.bounded
    assert np.array(layout.to_env(np.float32([[7, -7, 0], [-7, 7, 7]]))).tolist() == [[7, 0, 2], [-7, 7, 4]]


@given(
    bounds=st.lists(st.floats(-1e4, 1e4), min_size=2, max_size=2).map(sorted),
    dtype=st.sampled_from([np.float16, np.float32, np.float64, np.int32]),
    shape=st.sampled_from([(), (1,), (2, 3)]),
    value=st.floats(width=32, allow_nan=False, allow_infinity=False),
)
def test_box_actions_are_always_inside_the_space(bounds, dtype, shape, value):
    space = Box(*(np.full(shape, bound).astype(dtype) for bound in bounds), shape, dtype)
    layout = action_spec(space)
    actions = np.full((2, layout.size), value, np.float32)
    for action in layout.to_env(actions):
        assert action.dtype == dtype and space.contains(action) and not np.shares_memory(action, actions)


def test_spaces_survive_a_checkpoint():
    save_file("spaces", "test", 1, space_to_dict(NESTED))
    loaded = space_from_dict(load_file("spaces", "test", 1))
    assert loaded == NESTED
    assert list(loaded.keys()) == ["z", "a", "pair", "open"]
    assert not action_spec(loaded["open"]).bounded


def test_spaces_of_the_old_gym_package_are_converted():
    def old(name, **members):
        return type(name, (), members)()

    box = old("Box", low=np.float32([0]), high=np.float32([2]), shape=(1,), dtype=np.float32)
    parts = [old("Discrete", n=4), old("MultiDiscrete", nvec=np.array([2, 3])), old("MultiBinary", n=2)]
    space = as_gymnasium_space(old("Dict", spaces={"z": box, "a": old("Tuple", spaces=parts)}))
    assert space == Dict(z=Box(0, 2, (1,)), a=Tuple([Discrete(4), MultiDiscrete([2, 3]), MultiBinary(2)]))
    assert list(space.keys()) == ["z", "a"]
    with pytest.raises(ConfigError, match="Graph"):
        as_gymnasium_space(old("Graph"))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_few_actions_are_scaled_to_the_same_bits_as_many(dtype):
    rng = np.random.default_rng(0)
    for _ in range(50):
        low = rng.normal(0, 10, entries := int(rng.integers(1, 5)))
        high = np.where(rng.random(entries) < 0.2, np.inf, low + rng.exponential(5, entries))
        layout = action_spec(Box(low.astype(dtype), high.astype(dtype), dtype=dtype))
        actions = rng.normal(size=(2, entries)).astype(np.float32)
        assert np.array(layout.to_env(actions)).tobytes() == layout.scale(actions).tobytes()
        actions[1, -1] = rng.choice([np.nan, np.inf, -np.inf])
        with pytest.raises(TrainingError, match="NaN or infinite"):
            layout.to_env(actions)


@pytest.mark.parametrize("rows", [1, 8, 300])
def test_just_the_values_that_are_not_finite_are_found_among_any_bits(rows):
    layout, rng = ObservationLayout(Box(-np.inf, np.inf, (3,))), np.random.default_rng(rows)
    largest = np.finfo(np.float32).max
    for _ in range(200):
        obs = rng.integers(2**32, size=(rows, 3), dtype=np.uint32).view(np.float32)
        obs[rng.integers(rows), rng.integers(3)] = rng.choice([np.nan, -np.nan, np.inf, -np.inf, largest, -largest, 0])
        bad_rows = np.flatnonzero(~np.isfinite(obs).all(1)).tolist()
        found = layout.find_non_finite(obs)
        assert (found and found[0]) == (bad_rows[0] if bad_rows else None)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.int64, np.float32])
def test_bits_of_any_type_are_stored_and_other_values_refused(dtype):
    layout = ObservationLayout(Dict({"action_mask": MultiBinary(3)}))
    assert layout.stack([{"action_mask": np.array([1, 0, 1], dtype)}])["action_mask"].tolist() == [[1, 0, 1]]
    for wrong in {bool: [], np.float32: [0.5, np.nan, 2]}.get(dtype, [2, -1]):
        with pytest.raises(ValueError, match=r"obs\.action_mask holds"):
            layout.stack([{"action_mask": np.array([1, wrong, 1], dtype)}])

import random
from collections import Counter, deque
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from ding_like.utils import Batch, CheckpointError
from ding_like.utils.files import atomic_write
from ding_like.utils.storage import load_file, pack, save_file, unpack
from tests.data.buffer.support import assert_same


def through_a_file(value, mmap=False):
    save_file("value.pt", "test", 1, {"value": value})
    return load_file("value.pt", "test", 1, mmap)["value"]


keys = (
    st.text(max_size=3) | st.integers(-(2**130), 2**130) | st.tuples(st.integers(), st.none()) | st.binary(max_size=2)
)
values = st.recursive(
    keys | st.none() | st.booleans() | st.floats(),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(keys, inner),
    max_leaves=6,
)


@given(values)
def test_plain_values_come_back_with_their_types(value):
    assert repr(through_a_file(value)) == repr(value)


@pytest.mark.parametrize(
    "value",
    [
        deque([1, (2,)], maxlen=3),
        Counter(a=2),
        {1, 2},
        np.float64(0.1),
        np.int8(3),
        np.bool_(True),
        {b"": b""},
    ],
    ids=repr,
)
def test_containers_and_scalars_come_back_with_their_types(value):
    assert repr(through_a_file(value)) == repr(value)


@given(
    hnp.arrays(st.sampled_from(["?", "u1", "u4", "u8", "i8", "f2", "f8"]), hnp.array_shapes(min_dims=0, min_side=0)),
    st.booleans(),
)
def test_arrays_come_back_bit_for_bit(array, mmap):
    arrays = {"plain": array, "transposed": array.T, "reversed": np.atleast_1d(array)[::-1]}
    assert_same(through_a_file(arrays, mmap), arrays)


def test_batches_and_tensors_come_back():
    batch = Batch(obs={"x": [1.0, 2.0]}, reward=[3, 4])
    loaded, tensor = through_a_file([batch, torch.ones(2, requires_grad=True)])
    assert_same(loaded.arrays, batch.arrays)
    assert (tensor.tolist(), tensor.requires_grad) == ([1, 1], False)


def test_a_view_is_neither_copied_nor_saved_with_its_base():
    array = np.zeros(1_000_000)
    assert np.shares_memory(unpack(pack(array[:10])), array)
    through_a_file(array[:10])
    assert Path("value.pt").stat().st_size < 10_000


@pytest.mark.parametrize(
    "make",
    [
        np.random.default_rng,
        lambda seed: np.random.Generator(np.random.MT19937(seed)),
        lambda seed: np.random.Generator(np.random.Philox(seed)),
        np.random.RandomState,
        random.Random,
        torch.Generator().manual_seed,
    ],
)
def test_generators_go_on_where_they_were(make):
    def draw(rng):
        return torch.rand((), generator=rng).item() if isinstance(rng, torch.Generator) else rng.random()

    rng = make(3)
    draw(rng)
    assert draw(through_a_file(rng)) == draw(rng)


@pytest.mark.parametrize("value", [object(), np.array(["text"]), {frozenset(): 1}])
def test_what_cannot_be_saved_is_named_by_its_path(value):
    with pytest.raises(CheckpointError, match=r"Cannot save test\.value\.inner"):
        through_a_file({"inner": value})
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (Path.unlink, "There is no test file"),
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"AAAA", b"AAAB", 1)), "wrong checksum"),
        (lambda path: save_file(path, "other", 1, {}), "not a ding_like test"),
        (lambda path: save_file(path, "test", 2, {}), "Upgrade"),
        (lambda path: torch.save({"where": Path()}, path), "could run code"),
    ],
)
def test_a_bad_file_is_refused(spoil, message):
    through_a_file(np.full(100, ord("A"), np.uint8))
    spoil(Path("value.pt"))
    with pytest.raises(CheckpointError, match=message):
        load_file("value.pt", "test", 1)


@pytest.mark.parametrize(("raised", "seen"), [(OSError, CheckpointError), (KeyboardInterrupt, KeyboardInterrupt)])
def test_an_interrupted_write_leaves_the_old_file_and_no_other(raised, seen):
    with atomic_write("new/file") as file:
        file.write(b"old")
    with pytest.raises(seen), atomic_write("new/file") as file:
        file.write(b"half")
        raise raised
    assert [path.read_bytes() for path in Path("new").iterdir()] == [b"old"]

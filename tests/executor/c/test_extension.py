"""The native copies give what NumPy's give, and decline whatever they cannot copy exactly."""

import sys
from collections import OrderedDict

import numpy as np
import pytest

from ding_like.executor.c import extension, program


@pytest.fixture(autouse=True)
def installed():
    program.driver()
    assert extension.words_match is not None


@pytest.mark.parametrize("seed", range(20))
def test_rows_land_where_a_slice_puts_them(seed):
    rng = np.random.default_rng(seed)
    count, stride, start = (int(each) for each in rng.integers((1, 1, 0), (5, 4, 6)))

    def pair(dtype):
        shape = tuple(rng.integers(0, 4, rng.integers(3)))
        return np.zeros((24, *shape), dtype), rng.integers(1, 9, (count, *shape)).astype(dtype)

    pairs = [pair(dtype) for dtype in (np.float32, bool, np.int64, np.uint8)]
    (a, b, c, d), (new_a, new_b, new_c, new_d) = zip(*pairs, strict=True)
    columns, rows = (a, {"b": b, "more": {"c": c, "d": d}}), (new_a, {"more": {"d": new_d, "c": new_c}, "b": new_b})
    assert extension.put_rows(columns, rows, start, stride, count)
    for column, new in pairs:
        expected = np.zeros_like(column)
        expected[start : start + count * stride : stride] = new
        assert np.array_equal(column, expected)


ROWS = np.ones((2, 3), np.float32)
MISFITS = {
    "type": {"b": ROWS.astype(np.int32)},
    "byte order": {"b": ROWS.astype(">f4")},
    "shape": {"b": np.ones((2, 2), np.float32)},
    "axes": {"b": ROWS[..., None]},
    "count": {"b": ROWS[:1]},
    "layout": {"b": np.asfortranarray(ROWS)},
    "scalar": {"b": np.ones((), np.float32)},
    "list": {"b": ROWS.tolist()},
    "subclass": {"b": np.ma.masked_array(ROWS)},
    "name": {"c": ROWS},
    "missing": {},
    "extra": {"b": ROWS, "c": ROWS},
}


@pytest.mark.parametrize("misfit", MISFITS)
def test_nothing_is_written_unless_every_column_fits(misfit):
    columns = {name: np.zeros((4, 3), np.float32) for name in "ab"}
    assert not extension.put_rows(columns, {"a": ROWS} | MISFITS[misfit], 0, 1, 2)
    assert not columns["a"].any()


def test_rows_past_the_end_read_only_columns_and_objects_are_declined():
    column, objects = np.zeros((4, 3), np.float32), np.full(2, None)
    for start, stride in [(3, 1), (1, 3), (-1, 1), (0, 0)]:
        assert not extension.put_rows(column, ROWS, start, stride, 2)
    column.flags.writeable = False
    assert not extension.put_rows(column, ROWS, 0, 1, 2)
    assert not extension.put_rows(objects, objects.copy(), 0, 1, 2)


def test_assigning_converts_and_refuses_as_numpy_does_and_keeps_no_reference():
    arrays = [np.zeros((2, 3), np.float32), np.zeros((2, 3), np.float32), np.zeros(())]
    values = [ROWS, np.arange(6).reshape(3, 2).T, np.float64(0.25)]
    before = sys.getrefcount(ROWS)
    extension.assign(arrays, (values[0], {"a": values[1], "b": OrderedDict(c=values[2])}))
    assert all(map(np.array_equal, arrays, values)) and sys.getrefcount(ROWS) == before
    with pytest.raises(ValueError, match="could not broadcast"):
        extension.assign(arrays[:1], (np.ones(4, np.float32),))

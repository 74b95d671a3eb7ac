import ctypes
import mmap
import sys
import time

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import as_strided

from ding_like.executor.c import products, toolchain
from ding_like.executor.c.flags import Target

pytestmark = pytest.mark.skipif(toolchain.find_compiler() is None, reason="needs a C compiler")

NO_AVX = "#undef __AVX512F__\n#undef __AVX__\n"
SIZES = [1, 1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 25, 31, 32, 33, 63, 64, 65, 100, 129, 257, 300, 520, 1030]


def multiply(left, right, bias, out, library=None, gate=None):
    strides = [stride // 4 for each in (left, right, out if bias is None else bias, out) for stride in each.strides]
    sizes = np.array([*out.shape, left.shape[2], *strides], np.int64)
    addresses = [None if each is None else each.ctypes.data for each in (sizes, left, right, bias, out, gate)]
    assert (library or products.library()).matmul((ctypes.c_void_p * 6)(*addresses)) == 0
    return out


def fenced(count, at_end):
    """NaNs that begin or end at a page which may be neither read nor written."""
    page = mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, (4 * count // page + 3) * page), np.float32).reshape(-1, page // 4)
    if sys.platform != "win32":
        for fence in (pages[0], pages[-1]):
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.ctypes.data), ctypes.c_size_t(page), 0) == 0
    memory = pages[1:-1].ravel()[slice(-count, None) if at_end else slice(count)]
    memory[:] = np.nan
    return memory


def operand(rng, shape, broadcast):
    """Small whole numbers, whose products are exact, in a random layout. Also returns the memory, gaps included."""
    strides, extent = np.zeros(3, int), rng.choice([1, 1, 1, 1, 2])
    for axis in [*rng.permutation([1, 2]), 0]:
        if rng.random() >= broadcast:
            strides[axis], extent = extent, extent * shape[axis] + rng.choice([0, 0, 3])
    memory = fenced(1 + strides @ (np.array(shape) - 1), rng.random() < 0.7)
    array = as_strided(memory, shape, 4 * strides)
    array[:] = rng.integers(-4, 5, shape)
    return array, memory


def check_random_products(library, count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        while np.prod(sizes := rng.choice(SIZES, 3)) > 4e5:
            pass
        batch, (m, n, k) = rng.choice([1, 1, 1, 3]), sizes
        left, right = (operand(rng, shape, 0.05)[0] for shape in [(batch, m, k), (batch, k, n)])
        bias = operand(rng, (batch, m, n), 0.4)[0] if rng.random() < 0.6 else None
        out, memory = operand(rng, (batch, m, n), 0)
        if rng.random() < 0.3:
            for each in (left, right):
                each[tuple(rng.integers(each.shape))] = rng.choice([np.nan, np.inf, -np.inf])
        with np.errstate(invalid="ignore"):
            wanted = (left[..., None] * right[:, None]).sum(2) + (0 if bias is None else bias)
        gate = [None, out, as_strided(fenced(memory.size, at_end=True), out.shape, out.strides)][rng.integers(3)]
        if gate is not None:
            gate[:] = rng.choice([-1, 0, 1, np.nan], out.shape)
            wanted[(wanted if gate is out else gate) <= 0] = 0
        case = f"{m} x {n} x {k}, strides {left.strides} {right.strides} {out.strides}"
        assert np.array_equal(multiply(left, right, bias, out, library, gate), wanted, equal_nan=True), case
        out[:] = np.nan
        assert np.isnan(memory).all(), f"{case}: a gap was written"


def test_any_sizes_and_strides_give_the_product_and_touch_no_other_memory():
    check_random_products(products.library(), 500)


@pytest.mark.slow
@pytest.mark.parametrize(
    "before",
    ["#define __AVX512F__ 1\n", NO_AVX, NO_AVX + "#define __aarch64__ 1\n"],
    ids=["AVX-512", "SSE2", "NEON"],
)
def test_the_same_with_the_tiles_of_other_processors(before):
    check_random_products(toolchain.load(before + products.SOURCE), 2000)


@pytest.fixture(scope="module")
def built():
    return toolchain.build(toolchain.require_compiler(), products.SOURCE, products.this_machine())


def random_operands(m, n, k):
    rng = np.random.default_rng(0)
    left, right, bias = (rng.standard_normal((1, *shape), np.float32) for shape in [(m, k), (n, k), (m, n)])
    return left, right.mT, bias


@pytest.mark.parametrize("sizes", [(130, 203, 300), (2000, 9, 300), (7, 2500, 300)])
def test_the_bits_depend_on_neither_threads_nor_addresses(sizes, built, tmp_path):
    left, right, bias = random_operands(*sizes)
    first = multiply(left, right, bias, np.empty_like(bias))
    np.testing.assert_allclose(first, bias + left.astype(float) @ right, atol=2e-4)
    for threads in (2, 3):
        torch.set_num_threads(threads)
        moved = fenced(bias.size + threads, at_end=False)[threads:].reshape(bias.shape)
        # A copy of the library that has never waited for a thread, and so is sure to use them.
        (file := tmp_path / f"{threads}.dll").write_bytes(built)
        library = ctypes.CDLL(str(file))
        np.testing.assert_array_equal(multiply(left.copy(), right, bias, moved, library), first)


def test_products_are_timed_only_on_request():
    left, right, bias = random_operands(64, 64, 64)
    ticks = ctypes.c_int64.in_dll(products.library(), "matmul_ticks")
    began = time.perf_counter()
    products.TIMER.start()
    multiply(left, right, bias, np.empty_like(bias))
    assert 0 < products.TIMER.stop() < time.perf_counter() - began
    before = ticks.value
    multiply(left, right, bias, np.empty_like(bias))
    assert ticks.value == before
    products.TIMER.start()
    assert products.TIMER.stop() == 0


@pytest.mark.parametrize(
    ("machine", "ours"),
    [
        (Target("linux", "x86_64", "AVX2"), [True, True, False]),
        (Target("darwin", "aarch64"), [True, False, False]),
        (Target("win32", "x86_64", "AVX2"), [True, False, False]),
    ],
)
def test_large_products_are_left_to_blas(machine, ours, monkeypatch):
    monkeypatch.setattr(products, "this_machine", lambda: machine)
    assert [products.is_ours(256, width, width) for width in (64, 512, 1024)] == ours

import ctypes
import math
import re
import subprocess

import numpy as np
import pytest
import torch

from ding_like.executor.c import toolchain
from ding_like.executor.c.flags import flags_for, this_machine
from ding_like.executor.c.products import PRELUDE

# The largest error allowed, in units in the last place.
OWN = {"exp": 1.5, "expm1": 2.5, "log": 1, "log1p": 2, "tanh": 7, "erf": 1.5, "sin": 3, "cos": 3, "tan": 3}
LIBM = ["sqrt", "fabs", "floor", "ceil", "trunc", "rint", "atan", "asin", "acos"]
BLOCK = 1024
NO_FMA = "#undef __FMA__\n"

pytestmark = pytest.mark.skipif(toolchain.find_compiler() is None, reason="needs a C compiler")


def loop(name, kind="f32", arguments="x[i]"):
    head = f"EXPORT void run_{name}_{kind}({kind} *restrict out, const {kind} *restrict x, const {kind} *restrict y)"
    return f"{head} {{ for (int i = 0; i < {BLOCK}; i++) out[i] = {name}_{kind}({arguments}); }}\n"


LOOPS = "".join(
    [loop(name, kind) for name in [*OWN, *LIBM] for kind in ("f32", "f64")]
    + [loop(name, kind, "x[i], y[i]") for name in ("atan2", "pow", "fmod") for kind in ("f32", "f64")]
)


def run(name, x, y=None, before=""):
    function = getattr(toolchain.load(before + PRELUDE + LOOPS), f"run_{name}_f{8 * x.itemsize}")
    blocks = [np.resize(each, (len(x) // BLOCK + 1, BLOCK)) for each in (x, x, x if y is None else y)]
    for rows in zip(*blocks, strict=True):
        function(*(ctypes.c_void_p(row.ctypes.data) for row in rows))
    return blocks[0].ravel()[: len(x)]


def exact(name, *arguments):
    with np.errstate(all="ignore"):
        wide = [each.astype(np.float64) for each in arguments]
        return torch.from_numpy(wide[0]).erf().numpy() if name == "erf" else getattr(np, name)(*wide)


def floats(step):
    """Every `step`th float32, and the neighbours of those at which some function changes its ways."""
    edges = [0, 2**-149, 2**-126, 2**-24, 0.5**0.5, 1, 2**0.5, 4, 8, 87.33655, 88.72284, 103.97208, 128, 2**24, np.inf]
    nearest_to_zeros = [*(np.arange(1, 200) * math.pi / 2), 16367173 * 2.0**72]
    near = np.array([*edges, *nearest_to_zeros], np.float32).view(np.uint32)[:, None] + np.arange(-4, 5)
    bits = np.concatenate([np.arange(0, 2**32, step), near.ravel(), near.ravel() + 2**31])
    return bits.astype(np.uint32).view(np.float32)


def check(name, x, before=""):
    got, wanted = run(name, x, before=before), exact(name, x)
    with np.errstate(all="ignore"):
        rounded = wanted.astype(np.float32)
        finite, number = np.isfinite(rounded), ~np.isnan(rounded)
        error = np.abs(got - wanted)[finite] / np.spacing(np.abs(rounded[finite]))
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(got[number]), np.signbit(rounded[number]))
    assert error.max() <= OWN[name], f"at {x[finite][error.argmax()]!r}"


@pytest.mark.parametrize("name", OWN)
def test_a_function_is_close_to_float64_over_the_whole_range(name):
    check(name, floats(16411))


@pytest.mark.slow
@pytest.mark.parametrize("before", ["", NO_FMA], ids=["as it is", "without fused instructions"])
@pytest.mark.parametrize("name", OWN)
def test_the_same_for_many_more_numbers(name, before):
    check(name, floats(1531), before)


@pytest.mark.parametrize("name", ["tanh", "erf", "sin", "cos"])
def test_a_bounded_function_keeps_its_bounds(name):
    where_tanh_levels_off = np.arange(*np.array([7.25, 8.25], np.float32).view(np.int32), dtype=np.int32)
    x = np.concatenate([np.linspace(-12, 12, 200_000, dtype=np.float32), where_tanh_levels_off.view(np.float32)])
    assert np.abs(run(name, x)).max() == 1


def test_values_that_must_be_exact():
    zero, one, far = (np.array([value], np.float32) for value in (0, 1, 9.1))
    assert [run("exp", zero), run("cos", zero), run("log", one), run("tanh", far), run("erf", far)] == [1, 1, 0, 1, 1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_name_is_the_function_that_it_says(dtype):
    x, y = np.array([[-2.5, -0.7, 0.3, 0.5, 1.5, 3.2], [2, 0.4, -1.5, 3, 0.7, -2]], dtype)
    close = {"rtol": 8 * np.finfo(dtype).eps}
    for name in [*OWN, *LIBM]:
        np.testing.assert_allclose(run(name, x), exact(name, x), err_msg=name, **close)
    for name in ("atan2", "pow", "fmod"):
        np.testing.assert_allclose(run(name, x, y), exact(name, x, y), err_msg=name, **close)


def compile_text(source, *options):
    command = [*toolchain.require_compiler().command, *options, "-x", "c", "-", "-S", "-o", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.skipif(not this_machine().vectors, reason="reads x86 assembly")
def test_the_compiler_vectorises_each_function():
    flags = flags_for(toolchain.require_compiler().family, this_machine())
    assembly = compile_text(PRELUDE + "".join(map(loop, OWN)), *flags)
    bodies = dict(re.findall(r"^_?run_(\w+)_f32:(.*?)\sretq?\s", assembly, re.MULTILINE | re.DOTALL))
    assert [name for name in OWN if not re.search(r"vfmadd\d+p[sd].*[yz]mm", bodies[name])] == []


@pytest.mark.parametrize("before", ["", "#undef __GNUC__\n", "#include <math.h>\n", "#include <tgmath.h>\n"])
def test_the_prelude_is_strict_c99(before):
    assembly = compile_text(before + PRELUDE + loop("tanh"), "-std=c99", "-pedantic-errors")
    assert "run_tanh_f32" in assembly

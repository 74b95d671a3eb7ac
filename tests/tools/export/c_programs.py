"""Building exported C as a user would, with every warning an error."""

import ctypes
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

STRICT = ["-pedantic", "-Wall", "-Wextra", "-Wshadow", "-Werror"]
LAST = {"action_mask": 1, "state": 2}
C99 = ["-std=c99", *STRICT]


def tool(name):
    return shutil.which(name) or pytest.skip(f"needs {name}")


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:3000]
    return done.stdout


def compiled(file, result):
    """Return the function of `export --json`'s result, for batches. Its scratch memory has a fence behind it."""
    if shutil.which("clang"):
        run("clang", *C99, "-fsyntax-only", file)
    with tempfile.TemporaryDirectory() as folder:
        run(tool("gcc"), *C99, "-O2", "-shared", "-fPIC", file, "-o", Path(folder, "policy.so"), "-lm")
        function = ctypes.CDLL(str(Path(folder, "policy.so")))[result["function"]]
    size, port = result["scratch_bytes"], result["outputs"]["action"]

    def act(inputs):
        arrays = {name: np.array(inputs[name]) for name in sorted(result["inputs"], key=lambda name: LAST.get(name, 0))}
        arrays["action"] = np.zeros((len(next(iter(arrays.values()))), *port["shape"]), port["dtype"])
        for row in range(len(arrays["action"])):
            scratch = np.full(size + 4096, 255, np.uint8)
            function(*(ctypes.c_void_p(each.ctypes.data) for each in (scratch, *(a[row:] for a in arrays.values()))))
            assert (scratch[size:] == 255).all()
        assert all(np.array_equal(arrays[name], inputs[name], equal_nan=True) for name in inputs if name != "state")
        return {"action": arrays["action"], "next_state": arrays.get("state")}

    return act

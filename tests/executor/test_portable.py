"""Real steps, built by other compilers and for other machines, against what this machine computes."""

import contextlib
import ctypes
import mmap
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

from ding_like.config import load_config
from ding_like.executor.c import products, program, toolchain
from ding_like.executor.c.flags import Target, flags_for, runtime_for, this_machine
from ding_like.recipes import train
from tests.compiled_configs import CONFIGS
from tests.executor.compilers import needs_compiler, use_compiler

pytestmark = [needs_compiler, pytest.mark.slow]
BATCHED = ["env.env_id=null", "env.type=batched_cartpole", "policy.model.activation=tanh"]
RUNS = [("dqn", []), ("sac", []), ("ppo", BATCHED)]


def trained(algorithm, overrides):
    settings = ["runtime.executor=compiled", "runtime.progress=false", "max_env_step=96", *overrides]
    policy = train(load_config(CONFIGS[algorithm], settings))
    assert len(policy.executor.is_compiled) >= 2 and all(policy.executor.is_compiled.values())
    return policy


class Image:
    """A step with its memory as a run left it, and what one more call makes of that here."""

    def __init__(self, bound, arguments):
        self.program, self._tensors = bound.program, [*arguments, *bound.results]
        for result in bound.results:  # They still hold the answers to these very inputs.
            result.zero_()
        self._blocks, self._starts, size = {}, {}, 0
        for storage, _ in bound._homes.values():
            if storage.data_ptr() not in self._blocks:
                self._blocks[storage.data_ptr()] = torch.empty(0, dtype=torch.uint8).set_(storage).numpy()
                self._starts[storage.data_ptr()], size = size, size + (storage.nbytes() // 64 + 1) * 64
        memory = np.zeros(size, np.uint8)
        for address, block in self._blocks.items():
            memory[self._starts[address] :][: len(block)] = block
        functions, words, table = list(self.program.functions.values()), iter(bound.table.tolist()), []
        while function := next(words):
            table += [functions.index(function), count := next(words)]
            table += [self._offset(next(words)) for _ in range(count)]
        self.content = np.array([len(table), size, *table], np.int64).tobytes() + memory.tobytes()
        bound()
        self.expected = [tensor.detach().clone() for tensor in self._tensors]

    def _offset(self, address):
        if not address:
            return -1
        block = max(each for each in self._blocks if each <= address)
        return self._starts[block] + address - block

    def assert_gives(self, memory):
        for address, block in self._blocks.items():
            block[:] = np.frombuffer(memory, np.uint8, len(block), self._starts[address])
        for found, expected in zip(self._tensors, self.expected, strict=True):
            # An update that was left out would be off by the learning rate, 3e-4 or more.
            torch.testing.assert_close(found.detach(), expected, rtol=1e-4, atol=1e-5, equal_nan=True)


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    steps, tie = {}, program.Bound.__init__

    def noting(bound, compiled, arguments):
        tie(bound, compiled, arguments)
        steps[compiled.source] = bound, arguments  # The run's own comes after those of its copies.

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(program.Bound, "__init__", noting)
        for algorithm, overrides in RUNS:
            with contextlib.chdir(tmp_path_factory.mktemp(algorithm)):
                trained(algorithm, overrides)
    assert len(steps) >= 2 * len(RUNS)
    return [Image(*step) for step in steps.values()]


def assert_runs_alike(images, compiler, family, target, more_flags=(), emulator=()):
    """Link each step into a program of its own, with the flags that a run on `target` would use."""
    flags = [flag for flag in flags_for(family, target) if flag not in ("-shared", "-nostdlib")] + [*more_flags]
    variables = os.environ | dict.fromkeys(("ZIG_LOCAL_CACHE_DIR", "ZIG_GLOBAL_CACHE_DIR"), str(Path("zig").absolute()))
    for name, source in [("matmul", products.SOURCE), ("driver", program.DRIVER)]:
        Path(f"{name}.c").write_text(source)
        subprocess.run([*compiler, *flags, "-c", f"{name}.c", "-o", f"{name}.o"], check=True, env=variables)
    for image in images:
        Path("step.c").write_text(image.program.source)
        files = [Path(__file__).with_name("run_image.c"), "step.c", "matmul.o", "driver.o", "-lm"]
        names = f"-DFUNCTIONS={','.join(image.program.functions)}"
        subprocess.run([*compiler, *flags, names, *files, "-o", "step"], check=True, env=variables)
        done = subprocess.run([*emulator, "./step"], input=image.content, stdout=subprocess.PIPE, check=True)
        image.assert_gives(done.stdout)


def require(*programs):
    if missing := [name for name in programs if not shutil.which(name)]:
        pytest.skip(f"needs {' and '.join(missing)}")


@pytest.mark.parametrize("name", ["gcc", "clang", "zig"])
@pytest.mark.parametrize(("algorithm", "overrides"), RUNS, ids=[algorithm for algorithm, _ in RUNS])
def test_each_compiler_trains_to_the_same_weights(name, algorithm, overrides, monkeypatch):
    expected = trained(algorithm, [*overrides, "exp_name=usual"]).model.state_dict()
    compiler = use_compiler(monkeypatch, name)
    policy = trained(algorithm, [*overrides, "exp_name=other"])
    assert policy.executor.built_with.startswith(compiler.version)
    torch.testing.assert_close(policy.model.state_dict(), expected, rtol=0, atol=3e-5)


def test_on_aarch64_with_zig(images, monkeypatch):
    require("qemu-aarch64")
    zig, static = use_compiler(monkeypatch, "zig").command, ["-target", "aarch64-linux-musl"]
    assert_runs_alike(images, zig, "zig", Target("linux", "aarch64"), static, ["qemu-aarch64", "-cpu", "cortex-a53"])


def test_on_aarch64_with_gcc(images):
    require("qemu-aarch64", gcc := "aarch64-linux-gnu-gcc")
    emulator = ["qemu-aarch64", "-cpu", "cortex-a53"]
    assert_runs_alike(images, [gcc], "gcc", Target("linux", "aarch64"), ["-static"], emulator)


on_x86 = pytest.mark.skipif(this_machine()[:2] != ("linux", "x86_64"), reason="needs Linux on x86-64")


@on_x86
@pytest.mark.parametrize(("vectors", "processor"), [("", "Nehalem"), ("AVX2", "Haswell")])
def test_on_the_oldest_x86_of_each_kind(images, vectors, processor):
    require("gcc", "qemu-x86_64")
    target = Target("linux", "x86_64", vectors)
    assert_runs_alike(images, ["gcc"], "gcc", target, emulator=["qemu-x86_64", "-cpu", processor])


@on_x86
def test_the_code_for_avx512_is_right_when_split_into_narrower_vectors(images):
    """Qemu cannot emulate AVX-512. On a processor that has it, every other test runs the real instructions."""
    require("clang")
    assert_runs_alike(images, ["clang"], "clang", this_machine(), ["-D__AVX512F__"])


@on_x86
@pytest.mark.parametrize("name", ["gcc", "clang", "zig"])
def test_avx512_is_used(images, name, monkeypatch):
    require("objdump")
    compiler = use_compiler(monkeypatch, name)
    for source in (products.SOURCE, max((image.program.source for image in images), key=len)):
        Path("library").write_bytes(toolchain.build(compiler, source, Target("linux", "x86_64", "AVX512")))
        assert "%zmm" in subprocess.check_output(["objdump", "-d", "library"], text=True)


@pytest.mark.parametrize(
    ("target", "magic", "system_library"),
    [
        (Target("darwin", "aarch64"), b"\xcf\xfa\xed\xfe\x0c", b"libSystem"),
        (Target("darwin", "x86_64", "AVX2"), b"\xcf\xfa\xed\xfe\x07", b"libSystem"),
        (Target("win32", "x86_64", "AVX2"), b"MZ", b"ucrtbase.dll"),
    ],
    ids=["macos-arm", "macos-intel", "windows"],
)
def test_libraries_link_for_other_systems(images, target, magic, system_library, monkeypatch):
    zig = use_compiler(monkeypatch, "zig")
    for source in (products.SOURCE, *(image.program.source for image in images)):
        assert toolchain.build(zig, source, target).startswith(magic)
    driver = toolchain.build(zig, program.DRIVER, target)
    assert b"run_step" in driver and system_library in driver


@on_x86
def test_the_stack_probe_for_windows_touches_each_page_and_keeps_the_registers():
    """It is plain x86-64, so it runs here: on a stack of fresh pages, which exist only once they are touched."""
    caller = r"""
    long probe(char *top, long bytes) {
      long kept = 7;
      __asm__ volatile("xchg %2, %%rsp; call ___chkstk_ms; xchg %2, %%rsp" : "+a"(bytes), "+c"(kept), "+r"(top));
      return bytes + kept;
    }"""
    local = '__asm__(".hidden ___chkstk_ms");'  # Or the call would go through the loader, on the same stack.
    probe = toolchain.load(caller + local + runtime_for("zig", Target("win32", "x86_64"))).probe
    pages, resident = mmap.mmap(-1, 32 * 4096), (ctypes.c_ubyte * 32)()
    bottom = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    assert probe(ctypes.c_void_p(bottom + 32 * 4096 - 100), ctypes.c_long(10 * 4096 + 4000)) == 10 * 4096 + 4007
    assert ctypes.CDLL(None).mincore(ctypes.c_void_p(bottom), ctypes.c_size_t(len(pages)), resident) == 0
    assert [page for page in range(32) if resident[page] & 1] == list(range(20, 32))

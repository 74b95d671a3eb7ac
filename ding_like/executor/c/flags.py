"""What to tell each compiler for each machine."""

import functools
import platform
import sys
from typing import NamedTuple

import torch

# No product is joined with a sum unless the source asks for it, so the vectoriser cannot change a bit.
_ARITHMETIC = ("-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-fno-strict-aliasing", "-fwrapv")
_PLAIN = ("-w", "-g0", "-fno-stack-protector", "-shared")
# With these passes gcc's loops run as fast as at -O2 or -O3, and compile in two thirds of the time. Without
# -fexpensive-optimizations it would not clear the upper halves of the vector registers after a loop.
_GCC = (
    *("-O1", "-ftree-vectorize", "-fvect-cost-model=dynamic", "-fexpensive-optimizations", "-falign-loops"),
    *("-fno-tree-slp-vectorize", "-fno-tree-dominator-opts", "-fno-dse", "-fno-cprop-registers"),
)
_OPTIMISE = {
    "gcc": _GCC,
    "clang": ("-O2", "-fno-unroll-loops"),
    "zig": ("-O2", "-fno-unroll-loops"),
}
_AVX2 = ("-mavx2", "-mfma")
# NEON needs no flag: every aarch64 processor has it.
_VECTORS = {
    "AVX2": _AVX2,
    "AVX512": (*_AVX2, "-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq", "-mprefer-vector-width=512"),
}
_ZIG_SYSTEMS = {"linux": "linux-gnu", "darwin": "macos", "win32": "windows-gnu"}
# A DLL needs an entry point. And Windows grows a stack a page at a time, so a function with a large frame first calls
# a helper, with the size in rax, to touch each page.
_WINDOWS_RUNTIME = r"""
int DllMainCRTStartup(void *library, unsigned reason, void *reserved) { return 1; }
#ifdef __x86_64__
__asm__(".text\n.globl ___chkstk_ms\n___chkstk_ms: push %rax\npush %rcx\nmov %rsp, %rcx\n"
        "1: sub $4096, %rcx\ntest %rcx, (%rcx)\nsub $4096, %rax\nja 1b\npop %rcx\npop %rax\nret");
#endif
"""


class Target(NamedTuple):
    """All that a library depends on. Machines that agree in this can share a cache."""

    system: str
    """As in `sys.platform`."""
    processor: str
    """Such as "x86_64" or "aarch64"."""
    vectors: str = ""
    """"AVX2", "AVX512", or empty for what every such processor has."""


@functools.cache
def this_machine() -> Target:
    processor, vectors = platform.machine().lower(), torch.backends.cpu.get_cpu_capability()
    processor = {"amd64": "x86_64", "arm64": "aarch64"}.get(processor, processor)
    return Target(sys.platform, processor, vectors if vectors in _VECTORS else "")


def flags_for(family: str, target: Target) -> list[str]:
    """`family` is "gcc", "clang", "zig", or empty for flags that suit both of the first two."""
    flags = [*_OPTIMISE.get(family, ("-O2",)), *_ARITHMETIC, *_PLAIN]
    if family == "zig":  # Left alone, it would use every instruction of the processor that it runs on.
        flags += ["-target", f"{target.processor}-{_ZIG_SYSTEMS.get(target.system, 'native')}", "-mcpu=baseline", "-s"]
    return [*flags, *_VECTORS.get(target.vectors, ()), *_linking(family, target.system)]


def runtime_for(family: str, target: Target) -> str:
    """Return C text that stands in for what `flags_for` leaves out of the link."""
    return _WINDOWS_RUNTIME if (family, target.system) == ("zig", "win32") else ""


def _linking(family: str, system: str) -> list[str]:
    """Zig would first build its own runtime libraries, which takes from seconds to minutes."""
    if system == "win32":  # A DLL must name the library of each function that it calls.
        return ["-nostdlib", "-lucrtbase"] if family == "zig" else []
    if system == "darwin":  # Apple's linker insists on libSystem, which zig always adds.
        return ["-fPIC", "-nostdlib"] if family == "zig" else ["-fPIC"]
    # The process has the C and maths libraries already, so their development files need not be installed.
    # Without -Bsymbolic, a simulator's global of the same name as one of ours would be used in its place.
    return ["-fPIC", "-nostdlib", "-Wl,-Bsymbolic"]

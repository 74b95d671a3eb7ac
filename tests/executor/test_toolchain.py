"""Which compiler is found, and what is said when none works."""

import ctypes
import functools
import os
from pathlib import Path

import numpy as np
import pytest

from ding_like.executor.c import toolchain
from ding_like.executor.recorder import NotCompilableError
from tests.executor.compilers import REAL, as_a_new_process, needs_compiler, returning, use_compiler

BROKEN = "echo 'No developer tools were found.'; exit 1"


@needs_compiler
def test_the_order_is_cc_variable_cc_gcc_clang_zig(machine, monkeypatch):
    monkeypatch.setattr(toolchain, "zig_command", lambda: [str(machine.bin / "wheel")])
    for name in ("wheel", "clang", "gcc", "cc"):
        program = machine.install(name)
        as_a_new_process()
        assert toolchain.find_compiler().command == (program,)
    monkeypatch.setenv("CC", "clang -DONE=1")
    assert toolchain.load(returning("ONE")).number() == 1 and machine.calls()[-1] == "clang"
    monkeypatch.setenv("CC", machine.install("my compiler"))
    assert toolchain.find_compiler().command == (os.environ["CC"],)


@needs_compiler
@pytest.mark.parametrize(
    "script", [BROKEN, "echo 'for another processor' > step.out", "true"], ids=["fails", "foreign", "silent"]
)
def test_a_cc_that_does_not_work_hides_no_other(machine, script):
    machine.install("cc", script)
    machine.install("clang")
    assert machine.start() == 1 and machine.calls() == ["cc", "clang", "clang"]
    assert machine.start() == 1 and machine.calls() == []


@needs_compiler
def test_a_compiler_that_was_mended_is_tried_again(machine, tmp_path):
    machine.install("cc", f"test -e {tmp_path}/mended || exit 1\n{REAL}")
    assert toolchain.find_compiler() is None
    (tmp_path / "mended").touch()
    assert machine.start() == 1


@needs_compiler
def test_a_warm_cache_is_no_substitute_for_a_compiler(machine):
    program = Path(machine.install("cc"))
    machine.start()
    program.unlink()
    with pytest.raises(NotCompilableError, match=r'^no C compiler was found; .*pip install "ding_like\[compiler\]"$'):
        machine.start()


@needs_compiler
def test_the_message_leads_to_the_output_of_a_broken_compiler(machine):
    machine.install("cc", BROKEN)
    with pytest.raises(NotCompilableError, match=r"no working C compiler.*ding_like\[compiler\]") as refusal:
        machine.start()
    (log,) = machine.cache.glob("*.log")
    assert str(log) in str(refusal.value) and "No developer tools" in log.read_text()
    machine.cache.chmod(0o777)
    with pytest.raises(NotCompilableError, match="cc failed: No developer tools"):
        machine.start()


@needs_compiler
@pytest.mark.parametrize("named", ["no-such-compiler", "broken --flag", "'open quote", "''"])
def test_a_wrong_cc_variable_is_named(machine, monkeypatch, named):
    machine.install("cc")
    machine.install("broken", BROKEN)
    monkeypatch.setenv("CC", named)
    with pytest.raises(NotCompilableError, match=f"^CC={named} is no working C compiler.*unset CC"):
        machine.start()


@needs_compiler
def test_bad_source_leaves_a_log_and_no_entry(machine):
    machine.install("cc")
    with pytest.raises(NotCompilableError, match="its output is in") as refusal:
        machine.start("undeclared")
    assert "undeclared" in Path(str(refusal.value).partition("its output is in ")[2]).read_text()
    assert len(list(machine.cache.glob("*.bin"))) == 1  # The one that showed that the compiler works.


ARITHMETIC = """
double cos(double);
void compute(const float *restrict x, float *restrict y) {
  for (int i = 0; i < 37; i++) y[i] = x[i] != x[i] ? -1 : x[i] * x[i] - 1.00048828125f;
  y[37] = cos(x[37]);
}
"""


@pytest.mark.parametrize("name", ["gcc", "clang", "zig"])
def test_each_compiler_keeps_to_ieee_arithmetic_and_finds_libm(name, monkeypatch):
    assert use_compiler(monkeypatch, name).family in (name, "clang")  # Apple's gcc is clang.
    x, y = np.full(38, 1 + 2**-12, np.float32), np.empty(38, np.float32)
    x[[3, 36]], x[37] = np.nan, np.pi
    toolchain.load(ARITHMETIC).compute(*(ctypes.c_void_p(each.ctypes.data) for each in (x, y)))
    # The square is 1 + 2^-11 + 2^-24, whose last term survives only if the product is joined with the difference.
    assert y.tolist() == [-1 if i in (3, 36, 37) else 0 for i in range(38)]


@pytest.mark.parametrize("name", ["gcc", "clang", "zig"])
def test_a_library_that_an_env_has_loaded_globally_replaces_none_of_our_names(name, monkeypatch):
    use_compiler(monkeypatch, name)
    source = "int shared_name = {0}; int shared_function(void) {{ return {0}; }}"
    with monkeypatch.context() as patch:
        patch.setattr(ctypes, "CDLL", functools.partial(ctypes.CDLL, mode=ctypes.RTLD_GLOBAL))
        toolchain.load(source.format(100))
    assert toolchain.load(source.format(1) + returning("shared_name + shared_function()")).number() == 2


def test_zig_writes_nowhere_but_in_our_cache(monkeypatch, tmp_path):
    use_compiler(monkeypatch, "zig")
    for variable in ("HOME", "XDG_CACHE_HOME", "ZIG_GLOBAL_CACHE_DIR"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.setenv("DING_LIKE_CACHE", str(tmp_path / "ours"))
    monkeypatch.delenv("CC")
    monkeypatch.setenv("PATH", str(tmp_path))  # No assembler or linker either.
    assert toolchain.find_compiler().family == "zig" and toolchain.load(returning(41)).number() == 41
    assert [path.name for path in tmp_path.iterdir()] == ["ours"]
    assert all(path.is_file() for path in (tmp_path / "ours").iterdir())

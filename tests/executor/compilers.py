"""Real compilers, and scripts that stand in for them."""

import shlex
import shutil
import tempfile
from pathlib import Path

import pytest

from ding_like.executor.c import cache, toolchain

needs_compiler = pytest.mark.skipif(
    not shutil.which("cc") or not shutil.which("sh"), reason="needs a C compiler named cc, and a shell"
)
REAL = f'PATH=/usr/bin:/bin:{Path(shutil.which("cc") or ".").parent} exec {shutil.which("cc")} "$@"'
"""The line with which a script hands over to the real compiler."""


def use_compiler(monkeypatch, name):
    """Put gcc, clang or zig into `CC` and return it, or skip the test."""
    command = toolchain.zig_command() if name == "zig" else shutil.which(name) and [name]
    if not command:
        pytest.skip("needs pip install 'ding_like[compiler]'" if name == "zig" else f"needs {name}")
    monkeypatch.setenv("CC", shlex.join(command))
    return toolchain.require_compiler()


def returning(number):
    return f"int number(void) {{ return {number}; }}"


def as_a_new_process():
    for remembered in (toolchain._first_working, toolchain._load, cache._warn):
        remembered.cache_clear()


class Machine:
    """An empty cache and temporary folder, and no compilers but the scripts that a test installs."""

    def __init__(self, root, monkeypatch):
        self.cache, self.temporary, self.bin, self._calls = (root / name for name in ("cache", "tmp", "bin", "calls"))
        self.temporary.mkdir()
        self.bin.mkdir()
        self._calls.touch()
        monkeypatch.setenv("DING_LIKE_CACHE", str(self.cache))
        monkeypatch.setenv("PATH", str(self.bin))
        monkeypatch.delenv("CC", raising=False)
        monkeypatch.setattr(tempfile, "tempdir", str(self.temporary))
        monkeypatch.setattr(toolchain, "zig_command", lambda: None)

    def install(self, name, script=REAL):
        (program := self.bin / name).write_text(
            f"#!/bin/sh\nPATH=/usr/bin:/bin\necho '{name}' >> {self._calls}\n{script}\n"
        )
        program.chmod(0o755)
        return str(program)

    def calls(self):
        """Return the compilers that have run since this was last asked."""
        names = self._calls.read_text().splitlines()
        self._calls.write_text("")
        return names

    def start(self, number=1):
        as_a_new_process()
        return toolchain.load(returning(number)).number()

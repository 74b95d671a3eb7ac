"""The C format: tracing one row, writing the two files, and compiling them for the check."""

import ctypes
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ding_like.executor.c import toolchain
from ding_like.executor.c.flags import this_machine
from ding_like.executor.recorder import NotCompilableError, Operation, OperationLog
from ding_like.executor.substitutes import plain_torch
from ding_like.executor.tracing import RefuseHostReads
from ding_like.tools.export.c.files import Files, Port, ports_of
from ding_like.tools.export.c.lowering import loops_of
from ding_like.tools.export.c.memory import Memory
from ding_like.tools.export.c.text import identifier
from ding_like.tools.export.check import random_inputs
from ding_like.tools.export.graph import Actor, Arrays, Interface, refusing_to_trace
from ding_like.utils.errors import ConfigError

# A header of the same name would hide the C library's from the files that include it.
_TAKEN_NAMES = re.compile(
    "assert|complex|ctype|errno|features|fenv|float|inttypes|iso646|limits|locale|math|setjmp|signal|strings?|tgmath|"
    "threads|time|uchar|unistd|wchar|wctype|std(align|arg|atomic|bool|def|int|io|lib|noreturn)"
)
# The compiler's own <stdint.h> then serves, on a machine that lacks the C library's headers.
_FREESTANDING = "#undef __STDC_HOSTED__\n#define __STDC_HOSTED__ 0\n"


class C:
    def __init__(self, out: Path) -> None:
        # C has no way to escape a character in an #include.
        if not re.fullmatch(r"[\w .+=,@()-]+", out.stem):
            raise ConfigError(f"C cannot include a header named {out.stem + '.h'!r}. Choose a name such as policy.c.")
        if _TAKEN_NAMES.fullmatch(out.stem.lower()):
            raise ConfigError(f"{out.stem}.h would hide the C library's header. Choose a name such as policy.c.")
        try:
            self._compiler = toolchain.require_compiler()
        except NotCompilableError as reason:
            raise ConfigError(f"The C file is compiled and checked before it is written, but {reason}.") from reason
        self.paths, name = [out, out.with_suffix(".h")], identifier(out.stem)
        self._prefix = name if name[:1].isalpha() else identifier(f"policy {name}")

    def serialise(self, interface: Interface, facts: dict[str, str]) -> list[bytes]:
        try:
            self._ports = ports = ports_of(interface)
            loops, views = loops_of(*_traced(interface, ports))
            memory = Memory(loops, {port.argument: view for port, view in zip(ports, views, strict=True)}, self._prefix)
            self._files = Files(self.paths[1].name, self._prefix, ports, loops, memory)
        except NotCompilableError as reason:
            raise ConfigError(
                f"The policy cannot be written as C, because {reason}. Export to a .pt2 file, which takes any torch "
                "operation."
            ) from reason
        return [self._files.source().encode(), self._files.header(facts).encode()]

    def load(self, files: list[bytes]) -> Callable[[Arrays], Arrays]:
        act = self._library(*files)[f"{self._prefix}_act"]
        act.restype, act.argtypes = ctypes.c_int, [ctypes.c_void_p] * (1 + len(self._ports))
        scratch = np.full(self._files.sizes["scratch_bytes"] // 8 + 1, -1, np.int64)  # As floats, these are NaN.

        def run(inputs: Arrays) -> Arrays:
            rows, action = len(next(iter(inputs.values()))), self._ports[-1]
            given = inputs | {"action": np.zeros((rows, *action.shape))}
            arrays = {port.name: np.array(given[port.name], port.dtype, order="C") for port in self._ports}
            for row in range(rows):
                act(scratch.ctypes.data, *(array[row:].ctypes.data for array in arrays.values()))
            return {"action": arrays["action"]} | ({"next_state": arrays["state"]} if "state" in arrays else {})

        return run

    def describe(self, interface: Interface) -> dict[str, Any]:
        own = {"header": str(self.paths[1]), "function": f"{self._prefix}_act", **self._files.sizes}
        return interface.describe(batched=False) | own

    def _library(self, source: bytes, header: bytes) -> ctypes.CDLL:
        """Compile the files, but not through the cache, where the weights would stay."""
        text = _FREESTANDING + source.replace(f'#include "{self.paths[1].name}"'.encode(), header, 1).decode()
        try:
            return toolchain.open_library(toolchain.build(self._compiler, text, this_machine()))
        except (subprocess.CalledProcessError, OSError) as failure:
            output = failure.output if isinstance(failure, subprocess.CalledProcessError) else b""
            lines = (output.decode(errors="replace") or str(failure)).strip().splitlines()
            detail = next((line for line in lines if "error" in line), lines[0])
            raise ConfigError(
                f"{self._compiler.command[0]} could not build the C file for its check ({detail}). Name another "
                "compiler in CC."
            ) from failure


def _traced(interface: Interface, ports: list[Port]) -> tuple[list[Operation], list[torch.Tensor], torch.Tensor]:
    """Return the operations that fill `action` and replace `state`, the inputs, and the action."""
    interface.policy.eval().requires_grad_(False)
    example, actor = random_inputs(interface), Actor(interface)
    inputs = {port.name: torch.tensor(example[port.name]) for port in ports[:-1]}
    with refusing_to_trace(interface.policy), torch.no_grad(), OperationLog() as log, RefuseHostReads(), plain_torch():
        output = actor({name: tensor.clone() for name, tensor in inputs.items()})  # The caller's arrays are const.
        action = output["action"].clone(memory_format=torch.contiguous_format)
        if "state" in inputs:
            inputs["state"].copy_(output["next_state"])
    return log.operations, list(inputs.values()), action

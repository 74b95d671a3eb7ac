"""The text of the header and of the source."""

import math
import re
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces

from ding_like.executor.c.fusion import Loop
from ding_like.executor.recorder import NotCompilableError
from ding_like.spaces import MASK
from ding_like.tools.export.c.loops import loop_lines
from ding_like.tools.export.c.memory import Memory, member_for, size_of
from ding_like.tools.export.c.text import TYPES, block, identifier, literals, quoted, string
from ding_like.tools.export.graph import Interface
from ding_like.utils.tree import tree_leaves

_UNARY = "exp exp2 expm1 log log2 log10 log1p sqrt erf erfc fabs floor ceil trunc rint"
_ANGULAR = "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
_LIBM = dict.fromkeys(f"{_UNARY} {_ANGULAR}".split(), 1) | dict.fromkeys(
    ("atan2", "pow", "fmod", "hypot", "copysign"), 2
)
"""The functions that the table of operations may call, with their numbers of arguments."""
_SPECIAL_NUMBERS = """\
#ifndef __GNUC__
#include <math.h>
#elif !defined(INFINITY)
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#endif"""
_MOST_BOUNDS_LISTED = 32
_FACES = {
    "raw": "It acts in the env without the wrappers that it was trained with, as it holds them itself.",
    "wrapped": "It acts in the env inside the wrappers that it was trained with. Apply those around it.",
}


class Port(NamedTuple):
    """An argument of the C function."""

    name: str
    """As in the other formats."""
    argument: str
    dtype: np.dtype
    shape: tuple[int, ...]
    notes: list[str]

    @property
    def is_input(self) -> bool:
        return self.name not in ("state", "action")


def ports_of(interface: Interface) -> list[Port]:
    """Return the observation's leaves, then the mask, the state and the action."""
    names, fields = tree_leaves(interface.names), tree_leaves(interface.observations.fields)
    notes = {name: _values_of(field.space) for name, field in zip(names, fields, strict=True)}
    if MASK in notes:
        notes[MASK] = ["Nonzero where a choice is legal. Allow at least one."]
    if interface.columns:
        notes[names[0]] = [f"[{place}] {quoted(str(column))}" for place, column in enumerate(interface.columns)]
    notes["state"] = ["Zero it when an episode starts. Each call replaces it with the next state."]
    notes["action"] = _values_of(interface.action_space)
    ports: list[Port] = []
    action = np.empty((1, *interface.action_space.shape), interface.action_space.dtype)
    arrays, last = interface.blank(1) | {"action": action}, {MASK: 1, "state": 2, "action": 3}
    for name, like in sorted(arrays.items(), key=lambda item: last.get(item[0], 0)):
        if torch.from_numpy(like).dtype not in TYPES or not like.size:
            raise NotCompilableError(f"C has no array for {name}, which is {like.dtype} {list(like.shape[1:])}")
        argument, used = identifier(name), {port.argument.lower() for port in ports}
        choices = (argument, *(f"{argument}_{number}" for number in range(2, len(ports) + 2)))
        argument = next(choice for choice in choices if choice.lower() not in used)  # Its macro is in capitals.
        ports.append(Port(name, argument, like.dtype, like.shape[1:], notes[name]))
    return ports


def _values_of(space: Any) -> list[str]:
    if isinstance(space, spaces.MultiBinary):
        return ["Each 0 or 1."]
    if isinstance(space, spaces.Box):
        low, high = np.ravel(space.low), np.ravel(space.high)
    else:
        low = np.ravel(space.start)
        high = low + np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1
    ranges = [f"{a!s} to {b!s}" if max(-float(a), b) < 1e38 else "any value" for a, b in zip(low, high, strict=True)]
    if len(set(ranges)) == 1:
        return [f"{'Each: ' if len(ranges) > 1 else ''}{ranges[0]}".capitalize() + "."]
    return [f"[{place}] {each}" for place, each in enumerate(ranges) if len(ranges) <= _MOST_BOUNDS_LISTED]


class Files:
    def __init__(self, header_name: str, prefix: str, ports: Sequence[Port], loops: Sequence[Loop], memory: Memory):
        self.header_name, self.prefix, self.ports, self.memory = header_name, prefix, ports, memory
        self.macro = prefix.upper()
        steps = [line for loop in loops for line in loop_lines(loop, memory.cell)]
        words = set(re.findall(r"\w+", "\n".join(steps)))
        unused = [f"(void){name};" for name in ("scratch", *(port.argument for port in ports)) if name not in words]
        tables = [line for name, values in memory.tables.items() for line in _table(name, values)]
        read = [port for port in ports if port.is_input and port.dtype.kind == "f" and port.argument in words]
        checks = [line for port in read for line in self._refusing_non_finite(port)]
        self.definitions = "\n".join([*tables, *block(self._signature(), [*unused, *checks, *steps, "return 0;"])])
        self.functions = _declarations("\n".join(steps))
        self.checksum = f"0x{zlib.crc32(self.definitions.encode()):08x}u"

    @property
    def sizes(self) -> dict[str, int]:
        constants = sum(table.nbytes for table in self.memory.tables.values())
        return {"constant_bytes": constants, "scratch_bytes": self.memory.scratch_bytes}

    def header(self, facts: Mapping[str, str]) -> str:
        prefix, macro, sizes = self.prefix, self.macro, self.sizes
        about = [
            f"A trained policy, written by `ding-like export`. Call {prefix}_act once for each step.",
            *([_FACES[facts["faces"]]] if "faces" in facts else []),
            "",
            "It is C99, and needs at most libm. Do not compile it with -ffast-math.",
            f"It has {sizes['constant_bytes']:,} bytes of constants, uses no heap, and writes only to its arguments.",
        ]
        texts = [
            f"#define {macro}_{key.upper()} {string(facts[key])}" for key in ("algorithm", "faces") if key in facts
        ]
        members = sorted(self.memory.scratch.items() or [("uint8_t", 1)], key=lambda member: -size_of(member[0]))
        return _joined(
            _comment(about),
            [f"#ifndef {macro}_H_INCLUDED", f"#define {macro}_H_INCLUDED"],
            ["#include <stdint.h>"],
            ["#ifdef __cplusplus", 'extern "C" {', "#endif"],
            [
                f"#define {macro}_FORMAT {string(facts['format'])}",
                f"#define {macro}_FORMAT_VERSION {facts['version']}",
                *texts,
                f"#define {macro}_CHECKSUM {self.checksum} /* Tells one exported policy from another. */",
            ],
            *map(self._described, self.ports),
            [
                f"/* Working memory, {sizes['scratch_bytes']:,} bytes. It needs no setting up, and keeps no state. */",
                f"typedef struct {prefix}_scratch {{",
                *(f"  {kind} {member_for(kind)}[{count}];" for kind, count in members),
                f"}} {prefix}_scratch;",
            ],
            [
                *_comment(
                    [
                        "Writes the action for one observation. Give raw values: any normalising happens inside.",
                        "Returns 0. If an input holds NaN or infinity it returns 1, and writes nothing.",
                        "The arrays must not overlap. Calls that run at the same time each need their own scratch.",
                    ]
                ),
                f"{self._signature()};",
            ],
            ["#ifdef __cplusplus", "}", "#endif"],
            ["#endif"],
        )

    def source(self) -> str:
        has_special_numbers = "INFINITY" in self.definitions or "NAN" in self.definitions
        return _joined(
            _comment(["A trained policy, written by `ding-like export`. Its header says how to call it."]),
            [f'#include "{self.header_name}"'],
            [
                f"#if {self.macro}_CHECKSUM != {self.checksum}",
                '#error "The header is from another export. Keep the two files together."',
                "#endif",
            ],
            ["/* From libm. They are declared here, so that no header of a C library is needed. */", *self.functions]
            * bool(self.functions),
            [_SPECIAL_NUMBERS] * has_special_numbers,
            [self.definitions],
        )

    def _size(self, port: Port) -> str:
        return f"{self.macro}_{port.argument.upper()}_SIZE"

    def _refusing_non_finite(self, port: Port) -> list[str]:
        """A failed sensor must neither drive an actuator nor spoil the recurrent state."""
        value = f"{port.argument}[i]"
        return block(f"for (int32_t i = 0; i < {self._size(port)}; i++)", [f"if (!({value} * 0 >= 0)) return 1;"])

    def _described(self, port: Port) -> list[str]:
        role = "Input" if port.is_input else "Output" if port.name == "action" else "Input and output"
        name = port.argument if port.argument == port.name else f"{port.argument}, for {quoted(port.name)}"
        layout = " in row-major order" * (len(port.shape) > 1)
        form = f"{_type_of(port.dtype)}{''.join(f'[{size}]' for size in port.shape or (1,))}{layout}"
        head = f"{role} {name}: {form}."
        lines = [f"{head} {port.notes[0]}"] if len(port.notes) == 1 else [head, *(f"  {each}" for each in port.notes)]
        return [*_comment(lines), f"#define {self._size(port)} {math.prod(port.shape)}"]

    def _signature(self) -> str:
        arrays = [
            f"{'const ' * port.is_input}{_type_of(port.dtype)} {port.argument}[{self._size(port)}]"
            for port in self.ports
        ]
        return f"int {self.prefix}_act(\n    " + ",\n    ".join([f"{self.prefix}_scratch *scratch", *arrays]) + ")"


def _type_of(dtype: np.dtype) -> str:
    return TYPES[getattr(torch, dtype.name)]


def _table(name: str, values: np.ndarray) -> list[str]:
    spelt = literals(values)
    rows = ["  " + ", ".join(spelt[start : start + 7]) + "," for start in range(0, len(spelt), 7)]
    return [f"static const {_type_of(values.dtype)} {name}[{len(spelt)}] = {{", *rows, "};", ""]


def _declarations(code: str) -> list[str]:
    lines = []
    for name in sorted(set(re.findall(r"(\w+)\(", code))):
        kind, plain = ("double", name) if name in _LIBM else ("float", name.removesuffix("f"))
        if plain not in _LIBM:
            raise NotCompilableError(f"it has no C for the operation {plain}")
        lines.append(f"{kind} {name}({', '.join([kind] * _LIBM[plain])});")
    return lines


def _comment(lines: list[str]) -> list[str]:
    if len(lines) == 1:
        return [f"/* {lines[0]} */"]
    return [f"/* {lines[0]}", *(f" * {line}".rstrip() for line in lines[1:]), " */"]


def _joined(*paragraphs: list[str]) -> str:
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines) + "\n"

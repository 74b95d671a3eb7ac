"""Keeping `assert tensor` and `if tensor: raise` in a trace, as checks that the compiled step makes at each call.

These are the only branches on a tensor that can be traced, since a step that goes on has always taken the same side.
"""

import dis
import itertools
import types
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

from ding_like.executor.guard.roles import is_library

_PADDING = ("EXTENDED_ARG", "TO_BOOL")


def assume(condition: Tensor, frame: types.FrameType) -> bool | None:
    """Return the truth that `frame` needs in order not to raise, and record a check of it. None says there is none."""
    needed = _truth_that_goes_on(frame)
    if needed is None or any(_has_try(each.f_code) for each in _users_frames(frame)):
        return None
    place = f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
    message = f"The check at {place} has failed. With runtime.executor=eager it raises its own error."
    torch._assert_async(condition.bool() if needed else condition.logical_not(), message)
    return needed


def _truth_that_goes_on(frame: types.FrameType) -> bool | None:
    code = frame.f_code
    coming = _from(code, frame.f_lasti)
    if (jump := next(coming)).opname == "COMPARE_OP" and jump.argrepr.startswith("bool("):  # From Python 3.13.
        jump = next(coming)
    if not (jump.opname.startswith("POP_JUMP") and jump.opname.endswith(("TRUE", "FALSE"))):
        return None
    jumps_if = jump.opname.endswith("TRUE")
    if _only_raises(code, jump.offset + 1):
        return jumps_if
    return not jumps_if if _only_raises(code, jump.argval) else None


def _from(code: types.CodeType, offset: int) -> Iterator[dis.Instruction]:
    return (each for each in dis.get_instructions(code) if each.offset >= offset and each.opname not in _PADDING)


def _only_raises(code: types.CodeType, offset: int) -> bool:
    ends = ("RAISE", "RERAISE", "RETURN", "YIELD")
    last = next(each for each in _from(code, offset) if each.opcode in dis.hasjrel or each.opname.startswith(ends))
    return last.opname == "RAISE_VARARGS"


def _users_frames(frame: types.FrameType | None) -> Iterator[types.FrameType]:
    """Yield those between this one and the start of the step."""
    while frame is not None and (module := frame.f_globals.get("__name__")) != "ding_like.executor.guard.follower":
        if not is_library(module):
            yield frame
        frame = frame.f_back


def _has_try(code: types.CodeType) -> bool:
    """It might catch the error, which compiled code cannot. The handler of a `with` does not count."""
    pairs = itertools.pairwise(each.opname for each in dis.get_instructions(code))
    return any(first == "PUSH_EXC_INFO" and second != "WITH_EXCEPT_START" for first, second in pairs)

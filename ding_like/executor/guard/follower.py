"""Following a step's bytecode as it runs, to learn on which object each lookup is made.

Python shows a tracer the variables of a frame, but not its stack. So the top of that is mirrored here, from the
variables and the results of the lookups. An instruction without a rule lets all that the mirror holds escape, which
costs some needless checks but misses none. A new version of Python therefore needs no new rule to be safe.
"""

import dis
import functools
import gc
import operator
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

from ding_like.executor.eager import Owner
from ding_like.executor.guard.attributes import FRESH, UNKNOWN, Unseen
from ding_like.executor.guard.calls import Calls, are_scalars, attempt
from ding_like.executor.guard.checks import MISSING
from ding_like.executor.guard.reads import Reads
from ding_like.executor.guard.roles import Role, is_followed, is_library, role_of

_NULL = Unseen()
"""What Python puts beside a function that is no method."""
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "%": operator.mod, "//": operator.floordiv}
_APART = {"importlib", "_frozen_importlib", "warnings", "_py_warnings", "torch._library.simple_registry"}
_APART |= {"ding_like.executor.assertions"}
_RULES: dict[str, Callable[["_Frame", dis.Instruction], None]] = {}


def follow(reads: Reads, owner: Owner, method: str, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """Call a method, and tell `reads` what it looks up. That may stop it with a `Refusal`."""
    follower, tracer, collects = _Follower(reads), sys.gettrace(), gc.isenabled()
    attributes = follower.calls.attributes
    for root in (owner, *keywords.values()):
        reads.meet(root, type(root).__name__)
    reads.operators()
    if type(found := attributes.get(owner, method)) is not types.MethodType:
        reads.escape(found)
    gc.disable()  # It would run the finalisers of unrelated objects within the step.
    sys._getframe().f_trace_opcodes = True  # Python 3.12 reports instructions only if some frame has asked already.
    sys.settrace(follower.enter)
    try:
        result = getattr(owner, method)(*arguments, **keywords)
        was_followed = sys.gettrace() == follower.enter
    finally:
        sys.settrace(tracer)
        if collects:
            gc.enable()
    if not was_followed:
        reads.refuse("something else, such as a debugger, has taken over tracing")
    attributes.search_for_getters()
    return result


class _Follower:
    def __init__(self, reads: Reads) -> None:
        self.reads, self.calls, self._is_muted = reads, Calls(reads), False

    def enter(self, frame: types.FrameType, _event: str, _argument: object) -> Any:
        if self._is_muted:
            return None
        module, code = str(frame.f_globals.get("__name__")), frame.f_code
        if _is_apart(frame, module):
            self._is_muted, frame.f_trace_lines = True, False
            return self._unmute
        if not is_followed(module):
            return None
        if module == "logging" and code.co_name == "_log":
            self.reads.refuse("the model writes to a log, which a traced step would not do again")
        self.reads.enter(code, frame.f_locals)
        frame.f_trace = mirror = _Frame(self.calls, frame)
        frame.f_trace_opcodes, frame.f_trace_lines = True, False
        return mirror

    def _unmute(self, _frame: types.FrameType, event: str, _argument: object) -> Any:
        self._is_muted = event != "return"
        return self._unmute


def _is_apart(frame: types.FrameType, module: str) -> bool:
    """Whether neither this call nor any within it is part of the step."""
    code = frame.f_code
    if module.partition(".")[0] in _APART or module in _APART:
        return True
    if not is_followed(module):  # Recording an operation, or looking one up.
        return code.co_name in ("__torch_dispatch__", "__getattr__")
    # A signal's handler is given the frame that it interrupts.
    return code.co_argcount > 1 and any(value is frame.f_back for value in frame.f_locals.values())


@functools.lru_cache(maxsize=2048)
def _instructions(code: types.CodeType) -> dict[int, dis.Instruction]:
    """By offset. A prefix stands for its instruction, since some versions report only the prefix."""
    found: dict[int, dis.Instruction] = {}
    for instruction in reversed(list(dis.get_instructions(code))):
        found[instruction.offset] = (
            found[instruction.offset + 2] if instruction.opname == "EXTENDED_ARG" else instruction
        )
    return found


def _rule(names: str) -> Callable[[Any], Any]:
    def register(method: Callable[..., None]) -> Any:
        _RULES.update(dict.fromkeys(names.split(), method))
        return method

    return register


class _Frame:
    """The mirror of one frame's stack. Below what it holds, all is UNKNOWN."""

    def __init__(self, calls: Calls, frame: types.FrameType) -> None:
        self.calls, self.reads, self.attributes, self.frame = calls, calls.reads, calls.attributes, frame
        self.instructions = _instructions(frame.f_code)
        self.stack: list[Any] = []
        self.awaited: tuple[int, list[types.CodeType]] | None = None
        """The place on the stack for what one of these functions is about to return."""
        self._prefixed: dis.Instruction | None = None

    def __call__(self, frame: types.FrameType, event: str, argument: object) -> Any:
        try:
            if event == "opcode":
                self._step(self.instructions[frame.f_lasti])
            elif event != "line":
                self._forget()
                if event == "return":
                    self._hand_back(argument)
        except Exception as error:
            self.reads.refuse(f"{frame.f_code.co_qualname} cannot be followed ({type(error).__name__}: {error})")
        return self

    def _step(self, instruction: dis.Instruction) -> None:
        is_repeat = instruction is self._prefixed
        self._prefixed = instruction if instruction.offset != self.frame.f_lasti else None
        if not is_repeat:
            self.awaited = None
            _RULES.get(instruction.opname, _Frame._forget)(self, instruction)

    def _forget(self, _instruction: dis.Instruction | None = None) -> None:
        self.calls.lose(self.stack)
        self.stack, self.awaited = [], None

    def _hand_back(self, value: object) -> None:
        caller = self.frame.f_back and self.frame.f_back.f_trace
        if type(caller) is _Frame and caller.awaited and self.frame.f_code in caller.awaited[1]:
            # A function that raises reports None. Then the caller fails too, or has a default, or asks `__getattr__`.
            last = self.instructions.get(self.frame.f_lasti)
            has_returned = last is not None and last.opname.startswith("RETURN_")
            caller.stack[caller.awaited[0]] = value if has_returned else UNKNOWN
        else:
            self.calls.lose([value])

    def push(self, value: object) -> None:
        if type(value) is Unseen and value not in (FRESH, _NULL):
            self.awaited = (len(self.stack), value.codes) if value.codes else self.awaited
            value = UNKNOWN
        self.stack.append(UNKNOWN if value is MISSING else value)

    def pop(self, count: int) -> list[Any]:
        start = len(self.stack) - count
        values, self.stack[max(start, 0) :] = self.stack[max(start, 0) :], []
        return [UNKNOWN] * -start + values

    def operands(self, instruction: dis.Instruction) -> list[Any]:
        """Pop those of an instruction that has one result."""
        return self.pop(1 - dis.stack_effect(instruction.opcode, instruction.arg))

    def push_callable(self, value: object, with_null: object) -> None:
        """Versions differ in the order of the two, which a call does not mind."""
        if with_null:
            self.push(_NULL)
        self.push(value)

    @_rule("NOP RESUME NOT_TAKEN PRECALL KW_NAMES JUMP_FORWARD JUMP_BACKWARD MAKE_CELL COPY_FREE_VARS DELETE_FAST")
    def _nothing(self, _instruction: dis.Instruction) -> None:
        pass

    @_rule("POP_TOP STORE_FAST STORE_DEREF RETURN_VALUE POP_JUMP_IF_NONE POP_JUMP_IF_NOT_NONE")
    @_rule("POP_JUMP_FORWARD_IF_NONE POP_JUMP_FORWARD_IF_NOT_NONE")
    def _drop(self, _instruction: dis.Instruction) -> None:
        self.pop(1)

    @_rule("STORE_FAST_STORE_FAST")
    def _drop_two(self, _instruction: dis.Instruction) -> None:
        self.pop(2)

    @_rule("PUSH_NULL")
    def _null(self, _instruction: dis.Instruction) -> None:
        self.push(_NULL)

    @_rule("COPY SWAP")
    def _shuffle(self, instruction: dis.Instruction) -> None:
        values = self.pop(instruction.argval)
        self.stack += [*values, values[0]] if instruction.opname == "COPY" else [values[-1], *values[1:-1], values[0]]

    @_rule("LOAD_CONST LOAD_SMALL_INT")
    def _constant(self, instruction: dis.Instruction) -> None:
        self.push(instruction.argval)

    @_rule("LOAD_FAST LOAD_FAST_CHECK LOAD_FAST_BORROW LOAD_FAST_LOAD_FAST LOAD_FAST_BORROW_LOAD_FAST_BORROW")
    @_rule("LOAD_DEREF LOAD_CLOSURE")
    def _variable(self, instruction: dis.Instruction) -> None:
        code, variables, names = self.frame.f_code, self.frame.f_locals, instruction.argval
        for name in names if isinstance(names, tuple) else [names]:
            is_cell = instruction.opname != "LOAD_DEREF" and name in (*code.co_cellvars, *code.co_freevars)
            self.push(UNKNOWN if is_cell else variables.get(name, UNKNOWN))  # A cell goes into a new closure.

    @_rule("STORE_FAST_LOAD_FAST")
    def _store_and_load(self, instruction: dis.Instruction) -> None:
        (stored, loaded), (value,) = instruction.argval, self.pop(1)
        self.push(value if stored == loaded else self.frame.f_locals.get(loaded, UNKNOWN))

    @_rule("LOAD_GLOBAL LOAD_NAME")
    def _global(self, instruction: dis.Instruction) -> None:
        name, frame = instruction.argval, self.frame
        if instruction.opname == "LOAD_NAME" and name in frame.f_locals:  # In the body of a class.
            value = frame.f_locals[name]
        elif name not in frame.f_globals and is_library(frame.f_globals.get("__name__")):
            self.reads.meet(value := frame.f_builtins.get(name, MISSING), name)
        elif (value := self.reads.entry(frame.f_globals, name, name)) is MISSING:
            value = self.reads.entry(frame.f_builtins, name, name)
        self.push_callable(value, dis.stack_effect(instruction.opcode, instruction.arg) - 1)

    @_rule("STORE_GLOBAL DELETE_GLOBAL")
    def _write_global(self, instruction: dis.Instruction) -> None:
        self.reads.entry(self.frame.f_globals, instruction.argval, instruction.argval)
        self._forget()

    @_rule("IMPORT_NAME")
    def _import(self, instruction: dis.Instruction) -> None:
        level, names = self.pop(2)
        self.push(attempt(__import__, instruction.argval, self.frame.f_globals, None, names, level))

    @_rule("LOAD_ATTR LOAD_METHOD IMPORT_FROM")
    def _attribute(self, instruction: dis.Instruction) -> None:
        (holder,) = self.pop(1)
        if instruction.argval == "backward":
            self.reads.gradients()
        if dis.stack_effect(instruction.opcode, instruction.arg):
            self.push(holder if instruction.opname == "IMPORT_FROM" else _NULL)
        self.push(self.attributes.get(holder, instruction.argval))

    @_rule("LOAD_SUPER_ATTR")
    def _super_attribute(self, instruction: dis.Instruction) -> None:
        parent = self.calls.super_of(self.pop(3)[1:], self.frame)
        self.push_callable(self.attributes.get(parent, instruction.argval), (instruction.arg or 0) & 1)

    @_rule("STORE_ATTR DELETE_ATTR")
    def _write_attribute(self, instruction: dis.Instruction) -> None:
        self.attributes.prepare_write(*self.pop(1), instruction.argval)  # type: ignore[call-arg]
        self._forget()

    @_rule("STORE_SUBSCR DELETE_SUBSCR")
    def _write_item(self, _instruction: dis.Instruction) -> None:
        self.calls.prepare_write(*self.pop(2))
        self._forget()

    @_rule("CALL CALL_KW")
    def _call(self, instruction: dis.Instruction) -> None:
        has_names = instruction.opname == "CALL_KW"
        first, second, *arguments = self.pop(instruction.argval + 2 + has_names)
        self._invoke(first, second, arguments[:-1] if has_names else arguments)

    @_rule("CALL_FUNCTION_EX")
    def _call_unpacking(self, instruction: dis.Instruction) -> None:
        first, second, arguments, *keywords = self.operands(instruction)
        self.calls.lose(keywords)
        if type(arguments) is not tuple:
            arguments = [self.calls.lose([arguments]), UNKNOWN]
        self._invoke(first, second, arguments)

    def _invoke(self, first: object, second: object, arguments: list[Any]) -> None:
        function, *before = [each for each in (first, second) if each is not _NULL]
        if function is UNKNOWN:  # It may be the other's NULL.
            self.push(self.calls.lose([*before, *arguments]))
        else:
            self.push(self.calls.call(function, [*before, *arguments], self.frame))

    @_rule("BINARY_SUBSCR BINARY_OP")
    def _binary(self, instruction: dis.Instruction) -> None:
        operands = self.pop(2)
        if instruction.opname == "BINARY_SUBSCR" or instruction.argrepr == "[]":
            self.push(self.calls.item(*operands))
        elif instruction.argrepr in _ARITHMETIC and are_scalars(operands):  # A key or a name may come of it.
            self.push(attempt(_ARITHMETIC[instruction.argrepr], *operands))
        else:
            self._compute(operands)

    @_rule("COMPARE_OP UNARY_NEGATIVE UNARY_INVERT")
    def _compare(self, instruction: dis.Instruction) -> None:
        self._compute(self.operands(instruction))

    def _compute(self, operands: list[Any]) -> None:
        self.calls.lose(operands)
        self.attributes.expose([each for each in operands if type(each) is types.SimpleNamespace], set())
        is_fresh = all(each is FRESH or role_of(type(each)) in (Role.TENSOR, Role.CONSTANT) for each in operands)
        self.push(FRESH if is_fresh else UNKNOWN)

    @_rule("FORMAT_VALUE FORMAT_SIMPLE BUILD_STRING")
    def _format(self, instruction: dis.Instruction) -> None:
        parts = self.operands(instruction)
        self.attributes.expose(parts, set())
        is_plain = are_scalars(parts) and not (instruction.opname == "FORMAT_VALUE" and instruction.arg)
        self.push("".join(map(format, parts)) if is_plain else UNKNOWN)

    @_rule("MATCH_CLASS CONVERT_VALUE FORMAT_WITH_SPEC")
    def _expose(self, _instruction: dis.Instruction) -> None:
        self.attributes.expose(self.stack[-3:], set())
        self._forget()

    @_rule("CONTAINS_OP")
    def _contains(self, _instruction: dis.Instruction) -> None:
        self.push(self.calls.contains(*reversed(self.pop(2))))

    @_rule("IS_OP")
    def _identity(self, _instruction: dis.Instruction) -> None:
        self.pop(2)
        self.push(FRESH)

    @_rule("TO_BOOL UNARY_NOT POP_JUMP_IF_TRUE POP_JUMP_IF_FALSE POP_JUMP_FORWARD_IF_TRUE POP_JUMP_FORWARD_IF_FALSE")
    def _truth(self, instruction: dis.Instruction) -> None:
        self.calls.size(*self.pop(1))
        if not instruction.opname.startswith("POP"):
            self.push(FRESH)

    @_rule("BUILD_TUPLE BUILD_LIST BUILD_SET BUILD_MAP BUILD_CONST_KEY_MAP BUILD_SLICE GET_ITER MAKE_FUNCTION")
    @_rule("LIST_EXTEND LIST_APPEND LIST_TO_TUPLE DICT_MERGE DICT_UPDATE CALL_INTRINSIC_1 SET_FUNCTION_ATTRIBUTE")
    def _build(self, instruction: dis.Instruction) -> None:
        self.push(self.calls.lose(self.operands(instruction)))

    @_rule("BINARY_SLICE")
    def _slice(self, _instruction: dis.Instruction) -> None:
        holder, *bounds = self.pop(3)
        self.push(self.calls.item(holder, self.calls.lose(bounds)))

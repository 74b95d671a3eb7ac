"""Recording a loop over time steps as one step and a count, forward and backward.

The step runs once, on tensors of its own. Whatever must outlive a step, such as an output or a value that the backward
pass needs, has a stack [T, ...] outside the loop, and at step t that tensor's memory is row t of its stack.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from ding_like.executor.recorder import NotCompilableError, Operation, Recorder, tensors_in
from ding_like.utils.loops import Step

_FEWEST_STEPS = 3


@dataclass(eq=False)
class Repetition:
    """The function of an `Operation` that repeats others. Memory without a stack is the same at each step."""

    steps: range
    operations: list[Operation] = field(default_factory=list)
    stacks: dict[UntypedStorage, Tensor] = field(default_factory=dict)

    def made(self) -> set[UntypedStorage]:
        """Return the memory that its operations allocate."""
        return {memory for each in self.operations for memory in _memories(each.result) - _inputs_of(each)}

    def shared(self) -> list[tuple[Tensor, Tensor]]:
        """Return each memory that outlives a step, as a tensor in it and the rows that it is at successive steps."""
        made, pairs = self.made(), {}
        for tensor in tensors_in([(each.args, list(each.kwargs.values()), each.result) for each in self.operations]):
            memory = tensor.untyped_storage()
            if memory in self.stacks:
                pairs[memory] = tensor, self.stacks[memory]
            elif memory not in made:
                pairs[memory] = tensor, _whole(tensor, len(self.steps))
        return list(pairs.values())


class LoopRecorder(Recorder):
    """Its `operations` hold each `loop_over` as a `Repetition`. Its source shows only one step of it."""

    _is_in_loop = False

    def record_loop(self, step: Step, sequences: Sequence[Tensor], state: Tensor) -> tuple[Tensor, Tensor] | None:
        """Return what `loop_over` does, or None if it must unroll this loop."""
        if self._is_in_loop or len(sequences[0]) < _FEWEST_STEPS:
            return None
        loop = _Loop(self, step, sequences, state)
        if loop.weights is None or (loop.next_state.shape, loop.next_state.dtype) != (state.shape, state.dtype):
            return None
        outputs, states = _Differentiable.apply(loop, state, *sequences, *loop.weights)
        return outputs.flatten(0, 1), states

    @contextmanager
    def diverted(self, operations: list[Operation]) -> Iterator[None]:
        """Within this, operations go to the given list."""
        outer, self.operations = (self.operations, self._is_in_loop), operations
        self._is_in_loop = True
        try:
            yield
        finally:
            self.operations, self._is_in_loop = outer


class _Loop:
    def __init__(self, recorder: LoopRecorder, step: Step, sequences: Sequence[Tensor], state: Tensor) -> None:
        self.recorder, self.count = recorder, len(sequences[0])
        self.ahead = Repetition(range(self.count))
        self.inputs = [self._like(each[0]).requires_grad_(each.requires_grad) for each in sequences]
        self.state = self._like(state).requires_grad_(torch.is_grad_enabled() and state.is_floating_point())
        first_node = torch.autograd._get_sequence_nr()
        with recorder.diverted(self.ahead.operations):
            self.output, self.next_state = step(*self.inputs, self.state)
        self.weights = _other_leaves([self.output, self.next_state], [*self.inputs, self.state], first_node)

    def forward(self, state: Tensor, *sequences: Tensor) -> tuple[Tensor, Tensor]:
        ahead, states = self.ahead, self._like(state.expand(self.count + 1, *state.shape))
        states[0] = state
        ahead.stacks[self.state.untyped_storage()] = states[:-1]
        for inputs, sequence in zip(self.inputs, sequences, strict=True):
            ahead.stacks[inputs.untyped_storage()] = _with_dense_rows(sequence)
        next_state = self._row_of(ahead, states[1:])
        with self.recorder.diverted(ahead.operations):
            next_state.copy_(self.next_state)
        outputs = self._at_each_step(ahead, self.output)
        self.recorder.operations.append(Operation(ahead, (), {}, None))
        # The caller may write into them, but the backward pass reads the stacks. Needless copies are dropped later.
        return outputs.clone(memory_format=torch.contiguous_format), states[1:].clone()

    def backward(self, of_outputs: Tensor | None, of_states: Tensor | None) -> list[Tensor | None]:
        """Return the gradients of the first state, the sequences and the weights."""
        back, weights = Repetition(self.ahead.steps[::-1]), self.weights or []
        carried = torch.zeros_like(self.state)
        of_output, of_state = (None if each is None else self._row_of(back, each) for each in (of_outputs, of_states))
        with self.recorder.diverted(back.operations):
            ends = [
                (self.output, of_output),
                (self.next_state, carried.clone() if of_state is None else carried + of_state),
            ]
            of_state, *grads = _gradients(ends, [self.state, *self.inputs, *weights])
            carried.copy_(torch.zeros_like(carried) if of_state is None else of_state)
        self._share_forward_values(back)
        of_inputs, of_weights = grads[: len(self.inputs)], grads[len(self.inputs) :]
        stacked = [None if grad is None else self._at_each_step(back, grad) for grad in of_inputs]
        totals = [None if grad is None else self._total(back, grad) for grad in of_weights]
        self.recorder.operations.append(Operation(back, (), {}, None))
        return [carried, *stacked, *(None if total is None else total() for total in totals)]

    def _share_forward_values(self, back: Repetition) -> None:
        varying = self.ahead.made() | self.ahead.stacks.keys()
        for operation in back.operations:
            for tensor in tensors_in([operation.args, list(operation.kwargs.values())]):
                if (memory := tensor.untyped_storage()) in varying:
                    self._at_each_step(self.ahead, tensor)
                    back.stacks[memory] = self.ahead.stacks[memory]

    def _total(self, back: Repetition, grad: Tensor) -> Callable[[], Tensor]:
        """Return a function that gives, after the loop, the sum of a gradient over all steps."""
        if (product := _product_behind(grad, back.operations)) is None:
            total = torch.zeros_like(grad)
            with self.recorder.diverted(back.operations):
                total.add_(grad)
            return lambda: total
        # One product over the rows of all steps. That of a single step is then dead work.
        left, right = (self._at_each_step(back, factor) for factor in product.args)
        place = grad.shape, grad.stride(), grad.storage_offset()
        return lambda: left.transpose(1, 2).flatten(0, 1).t().mm(right.flatten(0, 1)).as_strided(*place)

    def _like(self, tensor: Tensor) -> Tensor:
        """Return new memory. Its values serve only the trace, which might fail on others."""
        new = torch.empty(tensor.shape, dtype=tensor.dtype)
        with self.recorder.diverted([]):
            return new.copy_(tensor.detach())

    def _row_of(self, repetition: Repetition, stack: Tensor) -> Tensor:
        row = self._like(stack[0])
        repetition.stacks[row.untyped_storage()] = _with_dense_rows(stack)
        return row

    def _at_each_step(self, repetition: Repetition, tensor: Tensor) -> Tensor:
        """Return the values [T, ...] that a tensor of the step has at the end of each."""
        memory, tensor = tensor.untyped_storage(), tensor.detach()
        if memory not in repetition.stacks:
            if memory not in repetition.made():
                return tensor.expand(self.count, *tensor.shape)
            repetition.stacks[memory] = self._like(_whole(tensor, self.count))
        if (stack := repetition.stacks[memory]).dtype != tensor.dtype:
            raise NotCompilableError("a recurrent step views one tensor as two types")
        offset = stack.storage_offset() + tensor.storage_offset()
        return stack.as_strided((self.count, *tensor.shape), (stack.stride(0), *tensor.stride()), offset)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, loop: _Loop, state: Tensor, *others: Tensor) -> tuple[Tensor, Tensor]:
        ctx.loop = loop
        ctx.set_materialize_grads(False)
        return loop.forward(state.detach(), *(each.detach() for each in others[: len(loop.inputs)]))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        if torch.is_grad_enabled():
            raise NotCompilableError("the step takes a second derivative through a recurrent layer")
        return None, *ctx.loop.backward(*grads)


def _other_leaves(ends: list[Tensor], known: list[Tensor], first_node: int) -> list[Tensor] | None:
    """Return the weights that `ends` depend on, or None if a gradient must reach a value from before the step."""
    nodes: list[Any] = [torch.autograd.graph.get_gradient_edge(end).node for end in ends if end.requires_grad]
    seen, leaves = set(), []
    for node in nodes:
        if node is None or node in seen:
            continue
        seen.add(node)
        if hasattr(node, "variable"):
            leaves.append(node.variable)
        elif node._sequence_nr() < first_node:
            return None
        nodes += [earlier for earlier, _ in node.next_functions]
    return [leaf for leaf in leaves if not any(leaf is each for each in known)]


def _gradients(ends: list[tuple[Tensor, Tensor | None]], leaves: list[Tensor]) -> list[Tensor | None]:
    """`ends` are pairs of a value and its gradient."""
    pairs = [(end, grad) for end, grad in ends if end.requires_grad and grad is not None]
    wanted = [leaf for leaf in leaves if leaf.requires_grad]
    if not pairs:
        return [None] * len(leaves)
    values, grads = zip(*pairs, strict=True)
    # What `torch.autograd.grad` ends in. Its check of the gradients' shapes would import SymPy.
    engine = torch.autograd.Variable._execution_engine
    found = iter(engine.run_backward(values, grads, True, False, tuple(wanted), True, accumulate_grad=False))
    return [next(found) if leaf.requires_grad else None for leaf in leaves]


def _product_behind(grad: Tensor, operations: list[Operation]) -> Operation | None:
    """Return the matrix product whose result `grad` is, if neither that nor a factor is written to afterwards."""
    rewritten: set[UntypedStorage] = set()
    for operation in reversed(operations):
        if grad.untyped_storage() in _memories(operation.result):
            is_plain = operation.func is torch.ops.aten.mm.default and not rewritten & _inputs_of(operation)
            return operation if is_plain else None
        rewritten |= _memories(operation.result)
    return None


def _whole(tensor: Tensor, count: int) -> Tensor:
    """Return all of a tensor's memory, `count` times over."""
    return tensor.as_strided((count, tensor.untyped_storage().nbytes() // tensor.element_size()), (0, 1), 0)


def _with_dense_rows(stack: Tensor) -> Tensor:
    return stack if stack[0].is_contiguous() else stack.contiguous()


def _memories(value: object) -> set[UntypedStorage]:
    return {tensor.untyped_storage() for tensor in tensors_in(value)}


def _inputs_of(operation: Operation) -> set[UntypedStorage]:
    return _memories([operation.args, list(operation.kwargs.values())])

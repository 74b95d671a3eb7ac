"""Running a step on its owner to see what it reads, and taking back what it changes."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ding_like.executor.eager import Call, Owner
from ding_like.executor.guard import checks
from ding_like.executor.guard.follower import follow
from ding_like.executor.guard.reads import Reads, Refusal
from ding_like.executor.guard.trace_guard import TraceGuard
from ding_like.executor.recorder import NotCompilableError
from ding_like.utils.tree import Tree

_SETTINGS = {
    "torch's default dtype": torch.get_default_dtype,
    "autocast": torch._C._is_any_autocast_enabled,
    "inference mode": torch.is_inference_mode_enabled,
}


class Trial:
    """One run of a step. `undo` takes back its changes to Python objects."""

    guard: TraceGuard
    results: list[Tensor]

    def __init__(self, owner: Owner, call: Call, state: Sequence[Tensor]) -> None:
        self._owner, self._call, self.reads = owner, call, Reads(state)
        self._device = owner.device.type
        self._left: dict[int, Tensor] = {}
        """By `id`, the values in which the run left the tensors that it changed."""

    def run(self, tensors: list[Tree]) -> dict[str, Any]:
        call = self._call
        # On a GPU, the backward pass would call hooks from a thread that is not followed.
        with torch.set_grad_enabled(call.training), torch.autograd.set_multithreading_enabled(False):
            return follow(self.reads, self._owner, call.method, tensors, call.constants)

    def tensors_on_device(self) -> list[Tensor]:
        """Return the lasting tensors known so far that a traced step can read in place."""
        return [each.tensor for each in self.reads.saved.values() if each.device == self._device]

    @contextlib.contextmanager
    def keeping_tensors(self) -> Iterator[None]:
        """Put them back after the block, which calls `run`, and make the guard."""
        reads = self.reads
        try:
            yield
            self._note_tensors_elsewhere()
        except (Refusal, Exception):
            if reads.refusal is None:
                raise
            raise NotCompilableError(reads.refusal) from None
        finally:
            moved = [each.tensor for each in reads.saved.values() if each.has_moved()]
            self._left = {key: each.alias.clone() for key, each in reads.saved.items() if each.has_changed()}
            for each in reads.saved.values():
                each.restore()
        if moved:
            name = reads.name_of(moved[0]) if reads.is_lasting(moved[0]) else "a tensor"
            raise NotCompilableError(f"the model changes the memory or requires_grad of {name}; write into it in place")
        settings = [checks.Setting(name, read, value=read()) for name, read in _SETTINGS.items()]
        tensors = [checks.Tensors("the memory or requires_grad of a tensor", reads.tensors)] if reads.tensors else []
        self.guard = TraceGuard([*reads.checks.values(), *settings, *tensors])

    def _note_tensors_elsewhere(self) -> None:
        """A step on a GPU takes the values of the host's tensors as constants."""
        for tensor in self.reads.tensors:
            if tensor.is_cpu and self._device != "cpu":
                self.reads.meet(values := tensor.detach().numpy(), self.reads.name_of(tensor))
                self.reads.escape(values)

    def changed(self) -> str | None:
        """Name a Python value that the run has changed, if there is one."""
        grown = (check for check in self.guard.checks if isinstance(check, checks.Cache) and check.has_grown())
        return next((check.name for check in (grown if self.guard.all_hold() else self.guard.broken())), None)

    def undo(self) -> None:
        for check in TraceGuard(list(self.reads.checks.values())[::-1]).broken():
            check.restore()

    def did_the_same_as(self, first: "Trial") -> bool:
        """Whether both gave the same results, and left the tensors alike."""
        if (self._left.keys(), len(self.results)) != (first._left.keys(), len(first.results)):
            return False
        ours, theirs = ([*each.results, *(each._left[key] for key in self._left)] for each in (self, first))
        return all(map(checks.are_equal, ours, theirs))

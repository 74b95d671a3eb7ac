"""Calling one method with one set of shapes: reuse a trace whose guard holds, trace again, or run eagerly."""

import logging
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from ding_like.executor.allowance import Allowance
from ding_like.executor.comparison import compare_with_eager
from ding_like.executor.eager import Call, Executor, Owner, set_mode
from ding_like.executor.guard.trace_guard import TraceGuard
from ding_like.executor.recorder import NotCompilableError
from ding_like.executor.tracing import Step, Trace, digest_of, trace
from ding_like.utils.stopwatch import compiling
from ding_like.utils.tree import tree_map

logger = logging.getLogger("ding_like")
_MOST_VARIANTS = 8
_NEVER: Callable[[], bool] = bool


class Tracer(Executor):
    """What all the entries of one executor share."""

    traces = True

    def __init__(self, eager_calls: int = 0) -> None:
        super().__init__()
        self.eager_calls, self.calls = eager_calls, 0
        """`calls` counts up to `eager_calls`."""
        self.is_compiled: dict[str, bool] = {}
        """For each step tried so far, whether it last ran traced."""
        self.switches_modes = False
        """Switching between training and evaluation takes microseconds, so it is left out until some step minds."""
        self._reasons_given: set[str] = set()

    def trace(self, owner: Owner, call: Call) -> Trace:
        return trace(owner, call)

    def prepare(self, owner: Owner, call: Call, traced: Trace) -> Step:
        """Return a step that does what the trace did, on the same state, or raise NotCompilableError."""
        raise NotImplementedError

    def explain(self, message: str) -> None:
        if message not in self._reasons_given:
            self._reasons_given.add(message)
            logger.warning(message)


class _Variant(NamedTuple):
    guard: TraceGuard
    step: Step
    settings: list[Tensor]


class Entry:
    """Takes the leaves of the inputs, and returns the outputs. It may be held for as long as the shapes stay."""

    def __init__(self, executor: Tracer, owner: Owner, call: Call, name: str, allowance: Allowance) -> None:
        self.executor, self.owner, self.name, self.allowance = executor, owner, name, allowance
        self._call = call._replace(inputs=tuple(tree_map(lambda _: None, tree) for tree in call.inputs))
        self._variants: list[_Variant | None] = [None] * len(allowance.digests)
        """One for each of those digests. After a resume they are traced again as they come up."""
        self._latest: _Variant | None = None
        self.holds = _NEVER
        """Whether `step` is right at this moment."""
        self.step = Step()
        self._may_have_missed_a_trace = bool(allowance.digests)

    def __call__(self, leaves: list[Any]) -> dict[str, Any]:
        if self.executor.switches_modes:
            set_mode(self.owner, self._call.training)
        if self.holds():
            self.allowance.calls += 1
            return self.step(leaves)
        return (self.ready(leaves) or self._eagerly)(leaves)

    def ready(self, leaves: list[Any], calls: int = 1) -> Step | None:
        """Return the step that is right at this moment, and count its calls. None means that it must run eagerly."""
        executor, allowance = self.executor, self.allowance
        if allowance.calls < allowance.eager_until or executor.calls < executor.eager_calls:
            return None
        if executor.switches_modes:
            set_mode(self.owner, self._call.training)
        if not self.holds():
            found = next((each for each in self._variants if each and each.guard.holds()), None)
            if found is None:
                with compiling():
                    found = self._new_variant(self._call_with(leaves))
            executor.is_compiled[self.name] = found is not None
            if found is None:
                self.holds = _NEVER
                return None
            self._latest, self.holds, self.step = found, found.guard.holds, found.step
        allowance.calls += calls
        return self.step

    def note_writes(self) -> None:
        """Call this before saving. Settings that are written in place, not replaced, cannot name their trace."""
        for place, variant in enumerate(self._variants):
            form, _, contents = self.allowance.digests[place].partition(" ")
            if variant and contents != digest_of(variant.settings):
                self.allowance.digests[place] = form

    def _eagerly(self, leaves: list[Any]) -> dict[str, Any]:
        if self.executor.calls >= self.executor.eager_calls:
            self.allowance.calls += 1
        else:
            self.executor.calls += 1
        return Executor.run(self.executor, self.owner, *self._call_with(leaves))

    def _call_with(self, leaves: list[Any]) -> Call:
        method, form, constants, training = self._call
        take = iter(leaves).__next__
        return Call(method, tuple([tree_map(lambda _: take(), tree) for tree in form]), constants, training)

    def _new_variant(self, call: Call) -> _Variant | None:
        executor, allowance, variants = self.executor, self.allowance, self._variants
        if all(variants) and not allowance.has_credit:
            return self._pause_for_changes()
        try:
            traced = executor.trace(self.owner, call)
        except NotCompilableError as reason:
            allowance.pause()  # The cause may pass, as a switch for debugging does.
            return self._explain(reason)
        executor.switches_modes |= traced.depends_on_mode
        settings, form = [each.detach() for each in traced.settings], traced.digest()
        digest = f"{form} {digest_of(settings)}"
        places = [place for place, known in enumerate(allowance.digests) if known in (digest, form)]
        place = next((each for each in places if not variants[each]), None)
        if place is None and not allowance.has_credit:
            return self._pause_for_changes()
        try:
            variant = _Variant(traced.guard, executor.prepare(self.owner, call, traced), settings)
            if not places:
                compare_with_eager(variant.step, traced, self.owner, call)
        except NotCompilableError as reason:
            allowance.eager_until = sys.maxsize
            return self._explain(reason)
        if place is not None:
            variants[place] = variant
            return variant
        self._may_have_missed_a_trace &= bool(places) and not allowance.is_paid_off
        allowance.pay()
        allowance.digests = [*allowance.digests, digest][-_MOST_VARIANTS:]
        self._variants = [*variants, variant][-_MOST_VARIANTS:]
        return variant

    def _pause_for_changes(self) -> Any:
        self.allowance.pause()
        broken = next(self._latest.guard.broken(), None) if self._latest else None
        self.executor.explain(
            f"Running {self._call.method} eagerly while {broken.name if broken else 'a value that it reads'} keeps "
            "changing. To stay fast, keep such a value in a tensor, and write into that in place."
        )
        # Only the process that held an object can tell that an equal one has replaced it.
        if self._may_have_missed_a_trace and len(set(self.allowance.digests)) < len(self.allowance.digests):
            self.executor.inexact.append(f"{self._call.method} may have switched to eager at a different call")

    def _explain(self, reason: NotCompilableError) -> Any:
        executor = self.executor
        was_traced = executor.is_compiled.get(self.name) and self._latest is None
        inexact = f" It ran {executor.name} before, so this resume is inexact." if was_traced else ""
        executor.explain(f"Running eagerly, because {reason}.{inexact}")
        if was_traced:
            executor.inexact.append(f"{self._call.method} ran {executor.name} before, but now runs eagerly")

"""What the executors that trace share: one prepared step per method and shape, checked against the eager one."""

import logging
import sys
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn

from ding_like.executor.eager import Call, Executor, leaves_of
from ding_like.executor.recorder import NotCompilableError
from ding_like.executor.tracing import copy_of, first_line
from ding_like.executor.watch import Watch, policy_in
from ding_like.utils.stopwatch import compiling
from ding_like.utils.streams import isolated_randomness
from ding_like.utils.tree import Tree, tree_leaves, tree_map

logger = logging.getLogger("ding_like")

Step = Callable[[list[Any]], dict[str, Any]]
"""Takes the leaves of the inputs, updates its owner's tensors in place, and returns the outputs."""

# Each new shape costs a compilation, so a method whose batch size keeps changing runs its later shapes eagerly.
_MAX_VARIANTS = 4
_ACTS_BETWEEN_LOOKS, _CALLS_BETWEEN_THOROUGH_LOOKS = 31, 31 * 32
_FORM = attrgetter("shape", "dtype")


class TracingExecutor(Executor):
    """Prepares each step at its first call, after `eager_calls` calls in all, and runs it eagerly if that fails."""

    traces = True

    def __init__(self, eager_calls: int = 0) -> None:
        super().__init__()
        self.eager_calls, self.calls = eager_calls, 0
        self.is_compiled: dict[str, bool] = {}
        """For each step met so far, whether it runs traced. A resumed run repeats these decisions."""
        self._reasons_given: set[str] = set()
        self.forget()

    def prepare(self, owner: Any, call: Call, is_new: bool) -> Callable[[nn.Module], Step]:
        """Return what ties the prepared step to `owner` or to a copy, or raise NotCompilableError.

        `is_new` is false for a step that the run used before it was resumed.
        """
        raise NotImplementedError

    def forget(self) -> None:
        self._steps: dict[tuple[Any, ...], tuple[Step, Watch] | None] = {}

    def run(
        self, owner: Any, method: str, inputs: tuple[Tree, ...], constants: dict[str, Any], training: bool
    ) -> dict[str, Any]:
        step, leaves = self.step_for(owner, method, inputs, constants, training)
        return super().run(owner, method, inputs, constants, training) if step is None else step(leaves)

    def step_for(
        self, owner: Any, method: str, inputs: tuple[Tree, ...], constants: dict[str, Any], training: bool
    ) -> tuple[Step | None, list[Any]]:
        """Count a call. Return the step that is right for it now and the inputs' leaves, or None to run eagerly."""
        self.calls = calls = self.calls + 1
        if calls > self.eager_calls:
            names: list[str] = []
            leaves = leaves_of(inputs, names)
            key = (method, *constants.items(), *names, *map(_FORM, leaves))
            try:
                prepared = self._steps[key]
            except KeyError:
                with compiling():
                    prepared = self._first_call(owner, key, Call(method, inputs, constants, training))
            if prepared is not None:
                step, watch = prepared
                unwatched = method == "act" and calls % _ACTS_BETWEEN_LOOKS
                if unwatched or not (changed := watch.changed(thorough=calls % _CALLS_BETWEEN_THOROUGH_LOOKS == 0)):
                    return step, leaves
                logger.warning(
                    "Running eagerly from here on, because %s was changed after tracing. To stay fast, write into "
                    "parameters and registered buffers in place.",
                    changed,
                )
                self.eager_calls = sys.maxsize
        return None, []

    def _first_call(self, owner: Any, key: tuple[Any, ...], call: Call) -> tuple[Step, Watch] | None:
        name = " ".join(map(str, key))
        earlier = self.is_compiled.get(name)
        if earlier is None and sum(known.startswith(f"{call.method} ") for known in self.is_compiled) >= _MAX_VARIANTS:
            self._explain(
                f"Running further shapes of {call.method} eagerly, because its batch size or phase keeps changing."
            )
            return None
        step = None
        if earlier is not False:
            try:
                tie = self.prepare(owner, call, is_new=earlier is None)
                if earlier is None:
                    _compare_with_eager(tie, owner, call)
                step = tie(owner), Watch(owner, _attributes_read(owner, call))
            except NotCompilableError as reason:
                inexact = f" It ran {self.name} before, so this resume is inexact." if earlier else ""
                self._explain(f"Running eagerly, because {reason}.{inexact}")
                if earlier:
                    self.inexact.append(f"{call.method} ran {self.name} before, but now runs eagerly")
        self._steps[key], self.is_compiled[name] = step, step is not None
        return step

    def _explain(self, message: str) -> None:
        if message not in self._reasons_given:
            self._reasons_given.add(message)
            logger.warning(message)

    def state_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "eager_calls": self.eager_calls,
            "calls": self.calls,
            "steps": dict(self.is_compiled),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.eager_calls, self.calls, self.is_compiled = state["eager_calls"], state["calls"], dict(state["steps"])
        self.forget()

    def __getstate__(self) -> dict[str, Any]:
        """A copy of a policy must not drive the original's tensors."""
        return vars(self) | {"_steps": {}}


def _attributes_read(owner: nn.Module, call: Call) -> set[str]:
    """Return the names that the step looks up on its policy. Others, such as counters, may change freely."""
    names: set[str] = set()
    scratch = copy_of(owner)
    policy = policy_in(scratch)

    def noting(self: Any, name: str) -> Any:
        names.add(name)
        return object.__getattribute__(self, name)

    policy.__class__ = type(type(policy).__name__, (type(policy),), {"__getattribute__": noting})
    with isolated_randomness():
        Executor().run(scratch, *call)
    return names - {"training"}


def _compare_with_eager(tie: Callable[[nn.Module], Step], owner: nn.Module, call: Call) -> None:
    ours, reference = copy_of(owner), copy_of(owner)
    with isolated_randomness():
        expected, generator = Executor().run(reference, *call), torch.get_rng_state()
    try:
        with isolated_randomness():
            output, draws_alike = tie(ours)(call.leaves), torch.equal(torch.get_rng_state(), generator)
    except NotCompilableError:
        raise
    except Exception as error:
        raise NotCompilableError(f"the traced {call.method} failed ({first_line(error)})") from error
    pairs = tree_leaves(tree_map(lambda *pair: pair, expected, output))
    pairs += zip(reference.buffers(), ours.buffers(), strict=True)
    agree = draws_alike and all(_is_near(torch.as_tensor(a), torch.as_tensor(b), 1e-3, 1e-5) for a, b in pairs)
    # Adam turns rounding noise in a gradient near zero into a whole step, so weights are compared in bulk.
    before, wanted, found = (
        torch.cat([p.detach().flatten() for p in each.parameters()]) for each in (owner, reference, ours)
    )
    moved, differs = (wanted - before).abs() > 0, (found - wanted).abs() > 0.1 * (wanted - before).abs() + 1e-7
    if not agree or differs.sum() > 0.25 * moved.sum():
        raise NotCompilableError(f"the traced {call.method} does not give the same results as the eager one")


def _is_near(expected: Tensor, found: Tensor, relative: float, absolute: float) -> bool:
    expected, found = expected.double(), found.double()
    finite = expected.isfinite()
    if not torch.equal(finite, found.isfinite()):
        return False
    return bool((expected - found)[finite].norm() <= relative * expected[finite].norm() + absolute)

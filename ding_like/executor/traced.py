"""What the executors that trace share: an entry for each method, phase and set of shapes."""

import dataclasses
import sys
from operator import attrgetter
from typing import Any

from ding_like.executor.allowance import Allowance
from ding_like.executor.eager import Call, Executor, Held, Owner, leaves_of
from ding_like.executor.entry import Entry, Tracer
from ding_like.executor.tracing import Step
from ding_like.utils.tree import Tree

# A method's first shapes are traced at once, later ones when they have come often, and the last never.
_SHAPES_AT_ONCE, _MOST_SHAPES = 4, 64
_ACTS_FOR_A_TRACE, _UPDATES_FOR_A_TRACE = 2000, 500
_FORM = attrgetter("shape", "dtype")


class TracingExecutor(Tracer):
    """Traces each step at its first call, after `eager_calls` calls in all, and again when what it read has changed."""

    def __init__(self, eager_calls: int = 0) -> None:
        super().__init__(eager_calls)
        self._allowances: dict[str, Allowance] = {}
        self.forget()

    def forget(self) -> None:
        self._entries: dict[tuple[Any, ...], Entry] = {}

    def run(
        self, owner: Owner, method: str, inputs: tuple[Tree, ...], constants: dict[str, Any], training: bool
    ) -> dict[str, Any]:
        entry, leaves = self.entry(owner, method, inputs, constants, training)
        return entry(leaves)

    def hold(self, owner: Owner, method: str, constants: dict[str, Any], training: bool) -> Held:
        entry: Entry
        known: object = None

        def run(inputs: tuple[Tree, ...], lends: bool) -> dict[str, Any]:
            nonlocal entry, known
            if known is not self._entries:  # The first call, or the first since `forget`.
                entry, known = self.entry(owner, method, inputs, constants, training)[0], self._entries
            if lends and not self.switches_modes and entry.holds():
                entry.allowance.calls += 1
                return entry.step.lend(inputs)
            return entry(leaves_of(inputs))

        return run

    def another(self) -> Executor:
        other = type(self)()
        other._reasons_given = self._reasons_given  # One reason is given once.
        return other

    def step_for(
        self,
        owner: Owner,
        method: str,
        inputs: tuple[Tree, ...],
        constants: dict[str, Any],
        training: bool,
        calls: int = 1,
    ) -> Step | None:
        """Return the step for that many calls in a row, or None if they must go through `run`."""
        entry, leaves = self.entry(owner, method, inputs, constants, training)
        return entry.ready(leaves, calls)

    def entry(
        self, owner: Owner, method: str, inputs: tuple[Tree, ...], constants: dict[str, Any], training: bool
    ) -> tuple[Entry, list[Any]]:
        """Return what runs such calls, and the leaves of these inputs."""
        key: list[Any] = [id(owner), training, method]
        if constants:
            key += [(name, value, type(value)) for name, value in constants.items()]  # As a key, 1 is 1.0 and True.
        leaves = leaves_of(inputs, key)
        key += map(_FORM, leaves)
        if (entry := self._entries.get(tuple(key))) is None:
            entry = self._new_entry(tuple(key), owner, Call(method, inputs, dict(constants), training))
        return entry, leaves

    def _new_entry(self, key: tuple[Any, ...], owner: Owner, call: Call) -> Entry:
        name = " ".join(map(str, (call.method, *call.constants.items(), *key[3 + len(call.constants) :])))
        while any(entry.name == name for entry in self._entries.values()):  # Another owner's.
            name += "'"
        if name not in self._allowances:
            allowance = Allowance(_UPDATES_FOR_A_TRACE if call.training else _ACTS_FOR_A_TRACE)
            shapes = sum(known.startswith(f"{call.method} ") for known in self._allowances)
            if self.is_compiled.get(name) is False or shapes >= _MOST_SHAPES:  # Older states say only the first.
                allowance.eager_until = sys.maxsize
            elif shapes >= _SHAPES_AT_ONCE:
                allowance.pause()
                self.explain(
                    f"Running {call.method} eagerly for new batch sizes or kinds of update, because they keep "
                    "changing. Those that occur often will still be compiled."
                )
            if shapes >= _MOST_SHAPES:
                return Entry(self, owner, call, name, allowance)
            self._allowances[name] = allowance
        self._entries[key] = Entry(self, owner, call, name, self._allowances[name])
        return self._entries[key]

    def state_dict(self) -> dict[str, Any]:
        for entry in self._entries.values():
            entry.note_writes()
        return {
            "name": self.name,
            "eager_calls": self.eager_calls,
            "calls": self.calls,
            "steps": dict(self.is_compiled),
            "switches_modes": self.switches_modes,
            "allowances": {name: dataclasses.asdict(each) for name, each in self._allowances.items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.eager_calls, self.calls, self.is_compiled = state["eager_calls"], state["calls"], dict(state["steps"])
        self.switches_modes = state.get("switches_modes", False)
        self._allowances = {name: Allowance(**each) for name, each in state.get("allowances", {}).items()}
        self.forget()

    def __getstate__(self) -> dict[str, Any]:
        """A copy of a policy must not drive the original's tensors."""
        return vars(self) | {"_entries": {}}

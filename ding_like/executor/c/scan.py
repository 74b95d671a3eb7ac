"""Running a compiled step many times in one native call."""

import ctypes
from collections.abc import Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from ding_like.executor.c import extension
from ding_like.executor.c.program import Bound, driver
from ding_like.executor.eager import Rows

# Python answers signals between calls.
_SECONDS_PER_CALL = 0.1


class Plan(NamedTuple):
    """A `Scan` of driver.c, the arrays that it fills, and the others that it points into."""

    scan: np.ndarray
    outputs: list[Any]
    alive: list[np.ndarray]


class NativeScan:
    """Loops over a step, whose inputs and results are the given arrays. The carry's inputs come first."""

    def __init__(self, step: Bound, inputs: Sequence[np.ndarray], results: Sequence[np.ndarray]) -> None:
        self._step, self._table, self._results = step, extension.address(step.table), results
        self._inputs_at = [(extension.address(array), array.nbytes) for array in inputs]
        self._results_at = [extension.address(array) for array in results]
        self._run_scan, self._run_turns = _Paced("run_scan"), _Paced("run_turns")

    def __call__(
        self, steps: int, leaves: Sequence[Any], carried: Sequence[int], limits: np.ndarray | None
    ) -> list[Any]:
        """Return each result at the steps that ran.

        The results at the places in `carried` feed the first inputs, and come back as None. `leaves` feed the other
        inputs. `limits` has an entry, or NaN, for each scalar in the last result.
        """
        plan = self.plan(steps, leaves, carried, limits)
        if (done := self._run_scan(plan.scan, steps)) < 0:
            self._step.raise_failure()
        return [None if output is None else output[:done] for output in plan.outputs]

    def plan(
        self,
        steps: int,
        leaves: Sequence[Any],
        carried: Sequence[int],
        limits: np.ndarray | None,
        writes: Sequence[tuple[np.ndarray, np.ndarray]] = (),
    ) -> Plan:
        """Each of `writes` is an array, and the contents that it gets before each step."""
        alive: list[np.ndarray] = [] if limits is None else [limits]
        moves: list[int] = []  # These and `scan` are the structures of driver.c.
        targets = [*self._inputs_at[len(carried) :], *((extension.address(array), array.nbytes) for array, _ in writes)]
        leaves = [*leaves, *(contents for _, contents in writes)]
        for (to, size), leaf in zip(targets, leaves, strict=True):
            alive.append(source := _with_dense_rows(leaf.table if isinstance(leaf, Rows) else leaf))
            moves += to, 0, extension.address(source), source.strides[0]
            if isinstance(leaf, Rows):
                alive.append(index := np.ascontiguousarray(leaf.index, np.int64))
                rows = index.size // steps
                moves += size // max(rows, 1), extension.address(index), rows, len(source)
            else:
                moves += size, 0, 0, 0
        outputs = [
            None if place in carried else np.empty((steps, *result.shape), result.dtype)
            for place, result in enumerate(self._results)
        ]
        for output, result, start in zip(outputs, self._results, self._results_at, strict=True):
            if output is not None:
                moves += extension.address(output), result.nbytes, start, 0, result.nbytes, 0, 0, 0
        for (to, size), place in zip(self._inputs_at, carried, strict=False):
            moves += to, 0, self._results_at[place], 0, size, 0, 0, 0
        alive.append(all_moves := np.array(moves, np.int64))
        checks = (0, 0, 0) if limits is None else (len(limits), self._results_at[-1], extension.address(limits))
        scan = np.array([self._table, len(leaves), len(outputs), extension.address(all_moves), *checks], np.int64)
        return Plan(scan, outputs, alive)


def run_turns(loops: Sequence[NativeScan], plans: Sequence[Plan], turns: Sequence[tuple[int, int]]) -> int:
    """Run one step of one plan for each pair of their numbers in `turns`, and return how many ran."""
    scans = [extension.address(plan.scan) for plan in plans]
    table = np.array([(scans[which], step) for which, step in turns], np.int64)
    if (done := loops[0]._run_turns(table, len(turns))) < 0:
        loops[turns[-done - 1][0]]._step.raise_failure()
    return done


class _Paced:
    """A loop of driver.c, run in pieces of about `_SECONDS_PER_CALL`."""

    def __init__(self, name: str) -> None:
        self._steps_per_call, self._loop = 1, driver()[name]
        self._loop.restype, self._loop.argtypes = ctypes.c_int64, [ctypes.c_void_p, *[ctypes.c_int64] * 2]

    def __call__(self, table: np.ndarray, steps: int) -> int:
        """Return how many steps ran, or a negative number if one failed."""
        first, address = 0, extension.address(table)
        while first < steps:
            end, began = min(steps, first + self._steps_per_call), perf_counter()
            if stopped := self._loop(address, first, end):
                return stopped
            self._steps_per_call = 1 + int((end - first) * _SECONDS_PER_CALL / (perf_counter() - began + 1e-6))
            first = end
        return steps


def _with_dense_rows(array: np.ndarray) -> np.ndarray:
    return array if array.flags.c_contiguous or array[:1].flags.c_contiguous else np.ascontiguousarray(array)

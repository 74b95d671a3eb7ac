"""Trace a method, with its backward pass and optimiser, into one graph whose inputs include all state."""

import hashlib
import traceback
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ding_like.executor.eager import Call, Owner, leaves_of, set_mode, stays_on_device
from ding_like.executor.guard.roles import is_library
from ding_like.executor.guard.trace_guard import TraceGuard
from ding_like.executor.loops import LoopRecorder
from ding_like.executor.recorder import NotCompilableError, Operation, Recorder
from ding_like.executor.substitutes import plain_torch
from ding_like.executor.trial import Trial
from ding_like.utils.objects import module_of
from ding_like.utils.streams import global_random_state, isolated_randomness
from ding_like.utils.tree import Columns, Tree, tree_leaves, tree_map

_READS_ON_HOST = frozenset({"item", "tolist", "numpy", "__array__", "__bool__", "__float__", "__int__", "__index__"})
_READS_ON_HOST |= {"__dlpack__", "__complex__"}
_MAKE_TENSORS = frozenset({"tensor", "as_tensor", "asarray", "new_tensor", "new"})
_LARGEST_SETTING = 64


class Step:
    """A trace, ready to run. It takes the leaves of the inputs, and updates its owner's tensors in place."""

    def __call__(self, leaves: list[Any]) -> dict[str, Any]:
        raise NotImplementedError

    def lend(self, inputs: tuple[Tree, ...]) -> dict[str, Any]:
        """The same for whole inputs, but the next call may overwrite the outputs and their dict."""
        return self(leaves_of(inputs))


@dataclass
class Trace:
    source: str
    constants: dict[str, Tensor]
    """The tensors that the step makes from Python's or NumPy's values."""
    state: list[Tensor]
    """The graph's first arguments: the very parameters, buffers and other lasting tensors that it uses."""
    inputs: list[Tensor]
    """Examples of the others, which are the leaves of the inputs."""
    results: list[Tensor]
    """Examples of the graph's results."""
    outputs: Columns
    """For each output, its place among the graph's results."""
    scalars: list[str]
    """The scalar outputs, which the graph's last result holds as one vector."""
    on_device: bool
    """Whether the inputs were tensors, so that the outputs stay tensors."""
    operations: list[Operation]
    """What the source does, apart from taking views, on the tensors of `arguments` and `results`."""
    guard: TraceGuard
    depends_on_mode: bool
    """Whether `train` and `eval` may change what the step does."""
    settings: list[Tensor]
    """The small ones of `state` that are neither parameters nor buffers. Users assign these as they do numbers."""

    @property
    def arguments(self) -> list[Tensor]:
        return [*(tensor.detach() for tensor in self.state), *self.inputs]

    def outputs_from(self, results: list[Any]) -> dict[str, Any]:
        """Return the method's outputs, given the graph's results as arrays or tensors."""
        output = {}
        for key, place in self.outputs.items():
            output[key] = results[place] if type(place) is int else tree_map(results.__getitem__, place)
        if self.scalars:
            output.update(zip(self.scalars, results[-1].tolist(), strict=True))
        return output

    def digest(self) -> str:
        """Name the trace, whatever its `settings` hold, so that a resumed run knows it again."""
        forms = [(each.shape, each.stride(), each.dtype, each.requires_grad) for each in (*self.state, *self.inputs)]
        return digest_of(self.constants.values(), f"{self.source} {forms} {self.guard.numbers()}")


def digest_of(tensors: Iterable[Tensor], text: str = "") -> str:
    digest = hashlib.sha256(text.encode())
    for tensor in tensors:
        digest.update(tensor.detach().cpu().flatten().clone().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()[:16]


def state_of(owner: Owner) -> list[Tensor]:
    return [*owner.parameters(), *owner.buffers()]


def trace(owner: Owner, call: Call, for_c: bool = False) -> Trace:
    """Run the step on `owner` itself, and leave that as it was, but for caches that the step fills at its first call.

    A change to a Python value was such a cache if a second run changes none, and has the same results.
    A trace `for_c` may draw from torch's generator, and only its `operations` are complete: they hold loops.
    """
    set_mode(owner, call.training)
    trials: list[Trial] = []
    try:
        for _ in range(2):
            trials.append(trial := Trial(owner, call, state_of(owner)))
            traced = _record(trial, owner, call, for_c)
            if trial.changed() is None and (trial is trials[0] or trial.did_the_same_as(trials[0])):
                return traced
        changed = trials[1].changed() or trials[0].changed() or "a Python value"
        raise NotCompilableError(f"the model changes {changed}; update a tensor in place instead")
    except BaseException:
        for trial in reversed(trials):
            trial.undo()
        raise


def _record(trial: Trial, owner: Owner, call: Call, for_c: bool) -> Trace:
    def fresh(leaf: np.ndarray | Tensor) -> Tensor:
        tensor = leaf.detach() if isinstance(leaf, Tensor) else torch.from_numpy(np.array(leaf))
        return tensor.to(owner.device).clone(memory_format=torch.contiguous_format)

    tensors = [tree_map(fresh, tree) for tree in call.inputs]
    leaves = leaves_of(tuple(tensors))
    recorder = (LoopRecorder if for_c else Recorder)(leaves, trial.tensors_on_device)
    try:
        with isolated_randomness(), trial.keeping_tensors():
            generators = _generators()
            with recorder, RefuseHostReads(), plain_torch() if for_c else nullcontext():
                trial.results, outputs, scalars = _flatten(trial.run(tensors))
            for name in recorder.used.intersection(list(recorder.arguments)[len(leaves) :]):
                trial.reads.meet(recorder.arguments[name], "a tensor")  # Native code may have reached it.
            if not for_c and not all(map(torch.equal, generators, _generators())):
                raise NotCompilableError("the model draws random numbers, as dropout does")
    except Exception as error:
        reason = error if isinstance(error, NotCompilableError) else f"it cannot be traced ({first_line(error)})"
        raise NotCompilableError(f"{reason}{_users_line(error)}") from error
    names = list(recorder.arguments)
    used = {name: recorder.arguments[name] for name in names[len(leaves) :] if name in recorder.used}
    registered = set(map(id, state_of(owner)))
    return Trace(
        source=recorder.source([*used, *names[: len(leaves)]], trial.results),
        constants=recorder.constants,
        state=list(used.values()),
        inputs=leaves,
        results=trial.results,
        outputs=outputs,
        scalars=scalars,
        on_device=stays_on_device(call.leaves),
        operations=recorder.operations,
        guard=trial.guard,
        depends_on_mode=trial.guard.reads("training") or any(map(_has_own_modes, owner.modules())),
        settings=[each for each in used.values() if id(each) not in registered and each.numel() <= _LARGEST_SETTING],
    )


def _users_line(error: BaseException) -> str:
    """Point at the innermost line of the user's that led to it, or to the refusal that it reports."""
    causes = filter(None, (error, error.__context__))
    for frame, line in reversed([each for cause in causes for each in traceback.walk_tb(cause.__traceback__)]):
        path = Path(frame.f_code.co_filename)
        if not is_library(frame.f_globals.get("__name__")) and "site-packages" not in path.parts:
            return f" ({path.name}:{line})"
    return ""


def _has_own_modes(module: nn.Module) -> bool:
    return not is_library(module_of(module.train))


def _generators() -> list[Tensor]:
    state = global_random_state()
    return [state["torch"], *state["cuda"]]


def _flatten(outputs: dict[str, Any]) -> tuple[list[Tensor], Columns, list[str]]:
    """Return the results of the graph, the place of each output among them, and the scalars that the last holds."""
    scalars = {key: value for key, value in outputs.items() if isinstance(value, Tensor) and value.ndim == 0}
    arrays = {key: value for key, value in outputs.items() if key not in scalars}
    results = [leaf.detach().clone(memory_format=torch.contiguous_format) for leaf in tree_leaves(arrays)]
    places = iter(range(len(results)))
    if scalars:
        results.append(torch.stack([value.detach().float() for value in scalars.values()]))
    return results, tree_map(lambda _: next(places), arrays), list(scalars)


class RefuseHostReads(TorchFunctionMode):
    """A value that Python reads while tracing would stay a constant for ever."""

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", None), kwargs or {}
        if name in _READS_ON_HOST:
            raise NotCompilableError(f"the model reads a tensor in Python, with {name}")
        if _lists_tensors(_made_into_tensors(name, args, kwargs)):
            raise NotCompilableError("the model reads tensors in Python, to list them in a new one; use torch.stack")
        return func(*args, **kwargs)


def _made_into_tensors(name: str | None, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Return the arguments whose numbers torch copies out with no operation that a trace would see."""
    if name in ("__getitem__", "__setitem__"):
        return args[1] if isinstance(args[1], tuple) else args[1:2]
    return (*args, *kwargs.values()) if name in _MAKE_TENSORS else ()


def _lists_tensors(values: Iterable[object]) -> bool:
    lists = [value for value in values if isinstance(value, list | tuple)]
    return any(any(isinstance(item, Tensor) for item in each) or _lists_tensors(each) for each in lists)


def first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"

"""The learner's side of the evaluator."""

import copy
import functools
from typing import Any

import ray
from ray import ObjectRef

from ding_like.distributed import context_keys
from ding_like.distributed.collecting import exp_name
from ding_like.distributed.remote import Remote
from ding_like.distributed.weights import Weights
from ding_like.framework.context import RLContext
from ding_like.framework.declarations import Middleware, Role
from ding_like.framework.experiment import current_experiment
from ding_like.utils.interval import is_due
from ding_like.utils.state import State


class RemoteEvaluator(Middleware):
    """Evaluates in another process while the training goes on.

    A result is taken when the next evaluation is due, however early it is ready, so that a stop, or a middleware that
    reads it, comes at the same point in every run. With `runtime.free_running` it is taken at once.
    """

    role = Role.LEARNER
    writes = ("eval_value", "eval_output", "last_eval_iter", "last_eval_value", "evaluated", "stop_reason")

    def __init__(self, remote: Remote, weights: Weights, every: int, is_free: bool, has_readers: bool) -> None:
        self.remote, self.weights, self.every, self.is_free = remote, weights, every, is_free
        self.has_remote_readers = has_readers
        self.asked_at = -1
        self.saved: dict[str, Any] | None = None
        """The evaluator's state before the pending request."""
        self.pending: dict[str, Any] | None = None
        self.inexact: list[str] = []
        self._has_begun, self._stop_reason = False, None
        self._ref: Any = None
        self._version = 0

    def on_start(self, ctx: RLContext) -> None:
        self._begin()
        ctx.stop_reason, self._stop_reason = ctx.stop_reason or self._stop_reason, None
        if self.pending is not None and self._ref is None:
            self._ref = self._send()

    def __call__(self, ctx: RLContext) -> None:
        due = is_due(ctx.train_iter, self.asked_at, self.every)
        if self.pending is not None and (self._is_ready() if self.is_free else due):
            self._take(ctx)
        if due and self.pending is None and ctx.stop_reason is None:
            self.asked_at = ctx.train_iter
            self._ask(ctx, "evaluate")

    def _is_ready(self) -> bool:
        return self.remote.start.has_ended() and bool(ray.wait([self._ref], timeout=0)[0])

    def catch_up(self, ctx: RLContext) -> None:
        """Take the pending result before the last evaluation. After an interrupt, the snapshot keeps the request."""
        if self.pending is not None and ctx.stop_reason != "interrupted":
            self._take(ctx)

    def on_finish(self, ctx: RLContext) -> None:
        if ctx.stop_reason == "interrupted":
            return
        self._ask(ctx, "finish", stop_reason=ctx.stop_reason)
        self._take(ctx)

    def _ask(self, ctx: RLContext, what: str, **more: object) -> None:
        arguments = {"keys": copy.deepcopy(context_keys.for_workers(ctx)), "captures": exp_name() is not None, **more}
        self.pending = {"what": what, "weights": self.weights.export(), "arguments": arguments}
        self._ref = self._send()

    def _send(self) -> ObjectRef:
        assert self.pending is not None
        self._version += 1
        weights = self._version, self.pending["weights"]
        return self.remote.ask(self.pending["what"], weights, **self.pending["arguments"])

    def _take(self, ctx: RLContext) -> None:
        report = self.remote.answer_or_restart(self._ref, self._ask_to_begin, self._send)
        self.pending, self._ref, self.saved, self.remote.deaths = None, None, report["saved"], 0
        if self.saved is not None:
            current_experiment("A snapshot").warn_of_lost(self.saved)
        keys: dict[str, Any] = report["keys"]
        if "evaluated" in keys:
            keys["evaluated"] = self.weights.policies[keys["evaluated"][0]], keys["evaluated"][1]
        context_keys.apply(ctx, {key: value for key, value in keys.items() if key not in context_keys.COUNTERS})

    def _ask_to_begin(self) -> ObjectRef:
        return self.remote.ask("begin", saved=self.saved, stream=None, exp_name=exp_name())

    def _begin(self) -> None:
        if not self._has_begun:
            self._has_begun = True
            begun = self.remote.answer_or_restart(self._ask_to_begin(), self._ask_to_begin)
            self.inexact += [f"In the evaluator: {reason}" for reason in begun["inexact"]]
            self._stop_reason = begun["stop_reason"]

    def state_dict(self) -> dict[str, Any]:
        if not self._has_begun:
            self._begin()
            capture = functools.partial(self.remote.ask, "capture", strict=True)
            self.saved = self.remote.answer_or_restart(capture(), self._ask_to_begin, capture)
        return {"asked_at": self.asked_at, "saved": self.saved, "order": self.pending}

    def load_state_dict(self, state: State) -> None:
        self.asked_at, self.saved, self.pending = (copy.deepcopy(state[key]) for key in ("asked_at", "saved", "order"))
        self._begin()

"""The learner's side of the evaluator."""

import copy
from typing import Any

import ray

from ding_like.distributed import context_keys
from ding_like.distributed.collecting import exp_name, warn_of_lost
from ding_like.distributed.remote import Remote
from ding_like.distributed.weights import Weights
from ding_like.framework.declarations import Middleware, Role
from ding_like.utils.interval import is_due


class RemoteEvaluator(Middleware):
    """Evaluates beside the training. A result is taken when the next evaluation is due, however early it is ready, so
    that a stop, or a middleware that reads it, comes at the same point in every run. A free run takes it at once.
    """

    role = Role.LEARNER
    writes = ("eval_value", "eval_output", "last_eval_iter", "last_eval_value", "evaluated", "stop_reason")

    def __init__(self, remote: Remote, weights: Weights, every: int, is_free: bool, has_listeners: bool) -> None:
        self.remote, self.weights, self.every, self.is_free = remote, weights, every, is_free
        self.has_listeners = has_listeners
        """Whether the user's middleware take part in evaluations there."""
        self.asked_at = -1
        self.saved: dict[str, Any] | None = None
        """The evaluator's state before the open order."""
        self.order: dict[str, Any] | None = None
        self.inexact: list[str] = []
        self._has_begun, self._lost, self._stop_reason = False, set[str](), None
        self._ref: Any = None
        self._version = 0

    def on_start(self, ctx: Any) -> None:
        self._begin()
        ctx.stop_reason, self._stop_reason = ctx.stop_reason or self._stop_reason, None
        if self.order is not None and self._ref is None:
            self._ref = self._send()

    def __call__(self, ctx: Any) -> None:
        due = is_due(ctx.train_iter, self.asked_at, self.every)
        if self.order is not None and (self._is_ready() if self.is_free else due):
            self._take(ctx)
        if due and self.order is None and ctx.stop_reason is None:
            self.asked_at = ctx.train_iter
            self._ask(ctx, "evaluate")

    def _is_ready(self) -> bool:
        return self.remote.start.is_over() and bool(ray.wait([self._ref], timeout=0)[0])

    def catch_up(self, ctx: Any) -> None:
        """Take the open order's result before the last evaluation. After an interrupt, the snapshot keeps the order."""
        if self.order is not None and ctx.stop_reason != "interrupted":
            self._take(ctx)

    def on_finish(self, ctx: Any) -> None:
        if ctx.stop_reason == "interrupted":
            return
        self._ask(ctx, "finish", stop_reason=ctx.stop_reason)
        self._take(ctx)

    def _ask(self, ctx: Any, what: str, **more: Any) -> None:
        arguments = {"keys": copy.deepcopy(context_keys.for_workers(ctx)), "captures": exp_name() is not None, **more}
        self.order = {"what": what, "weights": self.weights.export(), "arguments": arguments}
        self._ref = self._send()

    def _send(self) -> Any:
        assert self.order is not None
        self._version += 1
        return self.remote.ask(self.order["what"], (self._version, self.order["weights"]), **self.order["arguments"])

    def _take(self, ctx: Any) -> dict[str, Any]:
        report = self.remote.insist(self._ref, lambda: (self._ask_to_begin(), self._send())[1])
        self.order, self._ref, self.saved, self.remote.deaths = None, None, report["saved"], 0
        if self.saved is not None:
            warn_of_lost(self.saved, self._lost)
        keys: dict[str, Any] = report["keys"]
        if "evaluated" in keys:
            keys["evaluated"] = self.weights.policies[keys["evaluated"][0]], keys["evaluated"][1]
        context_keys.apply(ctx, {key: value for key, value in keys.items() if key not in context_keys.COUNTERS})
        return keys

    def _ask_to_begin(self) -> Any:
        return self.remote.ask("begin", saved=self.saved, stream=None, exp_name=exp_name())

    def _begin(self) -> None:
        if not self._has_begun:
            self._has_begun = True
            begun = self.remote.insist(self._ask_to_begin(), self._ask_to_begin)
            self.inexact += [f"In the evaluator: {reason}" for reason in begun["inexact"]]
            self._stop_reason = begun["stop_reason"]

    def state_dict(self) -> dict[str, Any]:
        if not self._has_begun:
            self._begin()
            self.saved = self.remote.insist(self._capture(), lambda: (self._ask_to_begin(), self._capture())[1])
        return {"asked_at": self.asked_at, "saved": self.saved, "order": self.order}

    def _capture(self) -> Any:
        return self.remote.ask("capture", strict=True)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.asked_at, self.saved, self.order = (copy.deepcopy(state[key]) for key in ("asked_at", "saved", "order"))
        self._begin()

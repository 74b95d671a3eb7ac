"""A second executor of the same kind as a policy's, so that evaluating does not affect how training is traced."""

from typing import Any

from ding_like.executor.eager import Executor


class SpareExecutor:
    """Made at its first use, when the run's executor is certain. A resumed run repeats its decisions."""

    def __init__(self) -> None:
        self._executor: Executor | None = None
        self._saved: dict[str, Any] | None = None

    def like(self, executor: Executor) -> Executor:
        if self._executor is None or self._executor.name != executor.name:
            self._executor = executor.another()
            if self._saved is not None and self._saved["name"] == executor.name:
                self._executor.load_state_dict(self._saved)
        return self._executor

    def state_dict(self) -> dict[str, Any] | None:
        return self._saved if self._executor is None else self._executor.state_dict()

    def load_state_dict(self, state: dict[str, Any] | None) -> None:
        self._executor, self._saved = None, state

"""Ways to run a policy's `act` and `update`."""

from ding_like.executor.choice import choose_executor, restore_executor
from ding_like.executor.eager import Executor

__all__ = ["Executor", "choose_executor", "restore_executor"]

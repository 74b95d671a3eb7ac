"""Ways to run a policy's `act` and `update`. Internal."""

from ding_like.executor.choice import choose_executor as choose_executor
from ding_like.executor.choice import restore_executor as restore_executor
from ding_like.executor.eager import Executor as Executor
from ding_like.executor.eager import Rows as Rows

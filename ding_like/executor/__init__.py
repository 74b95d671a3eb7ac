"""Ways to run a policy's `act` and `update`. Internal.

A *step* is one such method, and its *owner* the module that has it. An executor *traces* a step: it records the torch
operations of one call, for one set of shapes and keywords (the *phase*). A *guard* checks before each later call that
the Python values which the trace read are unchanged. A *scan* runs a step many times in one call.
"""

from ding_like.executor.choice import choose_executor as choose_executor
from ding_like.executor.choice import restore_executor as restore_executor
from ding_like.executor.eager import Executor as Executor
from ding_like.executor.eager import Rows as Rows

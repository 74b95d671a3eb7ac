"""Between the live state of middleware and contexts, and the plain data that a snapshot file holds. Internal."""

from ding_like.framework.state.finite import require_finite as require_finite
from ding_like.framework.state.run_state import RunState as RunState

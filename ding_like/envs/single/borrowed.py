"""`Borrowed`: a caller's env in the hands of a manager."""

from ding_like.envs.single.adapter import GymAdapter, as_gymnasium_env
from ding_like.envs.single.env_state import StateSaver


class Borrowed(GymAdapter):
    """It stays open when a manager is done with it, and the next manager takes it as it is."""

    saver: StateSaver | None = None
    """That of its latest snapshot. A new one would take all that the run has changed for the env's settings."""

    def __init__(self, env: object) -> None:
        super().__init__(inner := as_gymnasium_env(env))
        vars(self).update(step=inner.step, reset=inner.reset)  # No call is added to a step.

    def close(self) -> None:
        """Leave that to the env's owner."""

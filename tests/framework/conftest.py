import pytest

from ding_like.framework import task


@pytest.fixture(autouse=True)
def stopped_task():
    """The task and the run folder are global, so a failed test must not leave them to the next."""
    yield
    task.stop()

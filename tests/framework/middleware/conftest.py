from tests.framework.conftest import stopped_task  # noqa: F401

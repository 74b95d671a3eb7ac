import pytest

from ding_like.envs import BaseEnvManagerV2, SubprocessEnvManagerV2


@pytest.fixture
def build():
    """Builds seeded managers, and closes them after the test."""
    managers = []

    def build(*env_fn, kind=BaseEnvManagerV2, seed=0, launch=True, **cfg):
        managers.append(kind(list(env_fn), cfg))
        managers[-1].seed(seed)
        if launch:
            managers[-1].launch()
        return managers[-1]

    yield build
    for manager in managers:
        manager.close()


@pytest.fixture(params=[BaseEnvManagerV2, SubprocessEnvManagerV2], ids=["local", "workers"])
def kind(request):
    return request.param

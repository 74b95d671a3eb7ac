import gc
import itertools
import os
from collections import Counter

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.configuration import set_hypothesis_home_dir

from tests.processes import fork_server

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

_numbers = itertools.count()


def pytest_configure(config):
    """All workers and their children share one cache of compiled steps, which is not the developer's own."""
    os.environ["DING_LIKE_CACHE"] = str(config.rootpath / ".pytest_cache" / "compiled")
    set_hypothesis_home_dir(config.rootpath / ".pytest_cache" / "hypothesis")  # Its tables take seconds to build.


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Modules and test items last to the end, so spare the garbage collector its passes over them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    """`quick_cases(3)` marks all but a test's first three cases slow; `quick_cases("ppo-")`, those of other ids."""
    seen = Counter()
    for item in items:
        if (mark := item.get_closest_marker("quick_cases")) and not item.get_closest_marker("slow"):
            seen[item.function] += 1
            by_count = isinstance(mark.args[0], int)
            if not (seen[item.function] <= mark.args[0] if by_count else item.callspec.id.startswith(mark.args)):
                item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def forked_processes():
    with fork_server():
        yield


@pytest.fixture
def tmp_path(tmp_path_factory):
    """As pytest's own, which lists all earlier folders to number each new one."""
    return tmp_path_factory.mktemp(f"test{next(_numbers)}", numbered=False)


@pytest.fixture(autouse=True)
def in_temporary_folder_on_one_thread(tmp_path, monkeypatch):
    import torch  # Not at the top, where xdist's controller would load it before it starts the workers.

    monkeypatch.chdir(tmp_path)
    torch.set_num_threads(1)

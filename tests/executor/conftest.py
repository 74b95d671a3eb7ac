import pytest

from tests.executor.compilers import Machine, as_a_new_process


@pytest.fixture
def machine(tmp_path, monkeypatch):
    as_a_new_process()
    yield Machine(tmp_path, monkeypatch)
    as_a_new_process()

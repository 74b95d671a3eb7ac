import pytest

from tests.distributed.lab import Lab


@pytest.fixture(scope="package")
def lab():
    lab = Lab()
    yield lab
    lab.close()

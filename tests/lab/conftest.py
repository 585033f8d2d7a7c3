import pytest
from services import running


@pytest.fixture(scope="session")
def lab():
    return running

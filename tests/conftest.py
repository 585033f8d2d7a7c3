import gc
from pathlib import Path

import pytest
from helpers import Files
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)


def pytest_ignore_collect(collection_path):
    """The search for doctests would run the scripts that lie among the tests."""
    is_own = Path(__file__).parent in collection_path.parents and collection_path.suffix == ".py"
    return (is_own and not collection_path.name.startswith("test_")) or None


def pytest_collection_finish():
    """Spares the collector walking all that was imported, again and again."""
    gc.freeze()

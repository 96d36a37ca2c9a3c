import os
from pathlib import Path

import pytest
from hypothesis import settings

import defend_wire  # noqa: F401  (switches off Flower's telemetry before any test imports it)

pytest_plugins = ["tests.browser"]
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """One cache for all tests and their processes, apart from the user's."""
    folder = tmp_path_factory.getbasetemp()
    shared = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DEFEND_CACHE", str(shared / "cache"))
        yield shared / "cache"


@pytest.fixture(scope="session")
def shared_data():
    """Real road images, which are not part of the repository."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"real road images are not at {folder}")
    return folder

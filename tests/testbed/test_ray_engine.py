"""What the simulation on Ray asks for."""

import pytest

from testbed.ray_engine import gpu_share


@pytest.mark.parametrize(
    ("workers", "gpus", "share"),
    [(None, 0, 0), (8, 0, 0), (None, 1, 1), (None, 4, 1), (2, 4, 1), (3, 2, 0.5), (6, 1, 0.1666)],
)
def test_the_actors_fit_on_the_gpus(workers, gpus, share):
    assert gpu_share(workers, gpus) == share

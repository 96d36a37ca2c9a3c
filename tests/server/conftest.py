import pytest

from defend_cli.main import main

SMALL = {
    "model": "tiny_cnn",
    "classes": "dry,water,ice",
    "flip": "water:dry",
    "malicious": 0,
    "train_size": 300,
    "test_size": 150,
    "validation_per_class": 20,
    "clients": 8,
    "per_round": 6,
    "rounds": 3,
}


@pytest.fixture(scope="session")
def defend():
    """Runs a command in this process, and returns its exit status."""
    return lambda *arguments: main(list(map(str, arguments)))


@pytest.fixture(scope="session")
def small():
    """Options of a simulation that takes a moment. A change to None leaves one out."""

    def small(**changes):
        given = {name: value for name, value in (SMALL | changes).items() if value is not None}
        return [f"--{name.strip('_').replace('_', '-')}={value}" for name, value in given.items()]

    return small


@pytest.fixture(scope="session")
def trained(tmp_path_factory, defend, small):
    """A finished run of each way of training."""
    folder = tmp_path_factory.mktemp("trained")
    for train in "head", "full":
        options = small(train=train, rounds=8, learning_rate=0.1)
        assert defend("simulate", "--out", folder / train, *options) == 0
    return folder

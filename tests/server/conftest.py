import pytest

from defend_cli.main import main

SMALL = """--model tiny_cnn --classes dry,water,ice --flip water:dry --train-size 300 --test-size 150
    --validation-per-class 20 --clients 8 --per-round 6 --rounds 3 --malicious 0""".split()


@pytest.fixture(scope="session")
def defend():
    """Runs a command in this process, and returns its exit status."""
    return lambda *arguments: main(list(map(str, arguments)))


@pytest.fixture(scope="session")
def small():
    """Options of a simulation that takes a moment. Later options replace them."""

    def small(**changes):
        options = dict(zip(SMALL[::2], SMALL[1::2], strict=True))
        options |= {"--" + name.strip("_").replace("_", "-"): v for name, v in changes.items()}
        return [f"{name}={value}" for name, value in options.items() if value is not None]

    return small


@pytest.fixture(scope="session")
def trained(tmp_path_factory, defend, small):
    """A finished run of each way of training."""
    folder = tmp_path_factory.mktemp("trained")
    for train in "head", "full":
        options = small(train=train, rounds=8, learning_rate=0.1)
        assert defend("simulate", "--out", folder / train, *options) == 0
    return folder

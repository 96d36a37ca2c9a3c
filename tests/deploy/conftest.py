import shutil
import subprocess
from pathlib import Path

import pytest
import yaml


@pytest.fixture(scope="session")
def root():
    return Path(__file__).parents[2]


@pytest.fixture(scope="session")
def program():
    """Finds a program, or skips the test."""

    def find(name):
        return shutil.which(name) or pytest.skip(f"{name} is not installed; see .ci/programs")

    return find


@pytest.fixture(scope="session")
def run(program):
    """Runs a program that must succeed, and returns what it printed."""

    def output(name, *arguments, **options):
        done = subprocess.run(
            [program(name), *arguments], capture_output=True, text=True, **options
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    return output


@pytest.fixture(scope="session")
def compose(root):
    return yaml.safe_load((root / "docker/compose.yaml").read_text())


@pytest.fixture(scope="session")
def stages(root):
    """The last instruction of each kind in each stage of the Dockerfile, inherited ones too."""
    found = {}
    for line in (root / "docker/Dockerfile").read_text().replace("\\\n", "").splitlines():
        keyword, _, rest = line.partition(" ")
        if keyword == "FROM":
            parent, _, name = rest.split()
            stage = found[name] = dict(found.get(parent, {}))
        elif found and keyword.isupper():
            stage[keyword] = rest
    return found

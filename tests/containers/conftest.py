import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from tests.containers.stack import CARS, PARTIES, Stack


@pytest.fixture(scope="session")
def testbed():
    """Starts the compose file without Grafana, and removes containers and volumes at the end."""
    info = "docker", "info"
    if not shutil.which("docker") or subprocess.run(info, capture_output=True).returncode:
        pytest.skip("no Docker engine answers")
    if "BASE" not in os.environ:
        pytest.skip("BASE is not set; `make containers` sets it")

    @contextmanager
    def testbed(rounds, before_the_cars=lambda stack: None):
        stack = Stack(rounds)
        stack.compose("down", "--volumes")
        stack.compose("build")
        stack.say("built the images")
        try:
            stack.compose("up", "--detach", "--wait", "server", "prometheus")
            before_the_cars(stack)
            stack.compose("up", "--detach", "--no-deps", *CARS)
            stack.say("started the containers")
            yield stack
        finally:
            if path := os.environ.get("CONTAINER_LOG"):
                with open(path, "w") as file:
                    file.write(stack.compose("logs", "--timestamps", "setup", *PARTIES))
            stack.compose("down", "--volumes")

    return testbed

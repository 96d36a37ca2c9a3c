"""Random faults, one to three in a row, for MINUTES (30) and by SEED (0). The run never stalls."""

import os
import random
import time

import pytest

from tests.containers.faults import Faults, back_up
from tests.containers.stack import CARS, HONEST, PARTIES

SEED, MINUTES = int(os.environ.get("SEED", 0)), float(os.environ.get("MINUTES", 30))
ROUNDS_A_MINUTE = 7


def random_fault(rng):
    """A method of `Faults` and its arguments."""
    seconds = rng.choice([5, 20, 70, 180])
    return rng.choice(
        [
            ("cut_off", rng.choice(HONEST), seconds, rng.choice(["download", "upload"])),
            ("cut_off", rng.choice(["pki", "server", *HONEST]), seconds),
            ("kill", rng.choice(PARTIES)),
            ("kill", rng.choice(["pki", "server"])),
            ("restore",),
        ]
    )


@pytest.mark.timeout(60 * MINUTES + 3600)
def test_random_faults_never_stall_the_run(testbed):
    rng = random.Random(SEED)
    with testbed(rounds=20 + int(ROUNDS_A_MINUTE * MINUTES), before_the_cars=back_up) as stack:
        (faults := Faults(stack)).slow_down()
        stack.until(lambda: len({v["tag"] for v in stack.log("verdict")}) == len(CARS), "all cars")
        stack.await_updates()
        end = time.monotonic() + 60 * MINUTES
        while time.monotonic() < end:
            for name, *arguments in [random_fault(rng) for _ in range(rng.randint(1, 3))]:
                getattr(faults, name)(*arguments)
                stack.say(f"{name} {arguments} is over")
            stack.await_updates()
            stack.say(f"all honest cars take part again by round {stack.round()}")
        faults.speed_up()
        stack.await_end()
        stack.check_outcome()

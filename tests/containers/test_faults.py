"""One run of the testbed meets each kind of fault, recovers with no step by hand, and finishes."""

from functools import partial

import pytest

from tests.containers.faults import Faults, back_up
from tests.containers.stack import CARS, MALICIOUS, PARTIES

ROUNDS = 130
TUNNEL_SECONDS = 180
PKI_AWAY_SECONDS = 150  # a car holds at most two pseudonyms of 60 s


@pytest.mark.timeout(7200)
def test_the_run_finishes_after_each_fault(testbed):
    with testbed(rounds=ROUNDS, before_the_cars=back_up) as stack:
        (faults := Faults(stack)).slow_down()
        stack.until(lambda: len({v["tag"] for v in stack.log("verdict")}) == len(CARS), "all cars")
        stack.await_updates()
        steps = {
            "cut in mid-download": partial(faults.cut_off, "car-1", TUNNEL_SECONDS, "download"),
            "cut in mid-upload": partial(faults.cut_off, "car-2", TUNNEL_SECONDS, "upload"),
            "PKI cut off": partial(faults.cut_off, "pki", PKI_AWAY_SECONDS),
            "restore": faults.restore,
            **{f"kill of {name}": partial(faults.kill, name) for name in ("prometheus", *PARTIES)},
        }
        for name, fault in steps.items():
            while name == "restore" and len(stack.log("revocation")) < len(MALICIOUS):
                stack.await_updates()  # so that the restore has revocations to lose
            fault()
            stack.say(f"{name} is over")
            stack.await_updates()
            stack.say(f"all honest cars take part again by round {stack.round()}")
        faults.speed_up()
        stack.await_end()
        stack.check_outcome()

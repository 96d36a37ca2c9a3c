"""Bad replies under the default defence harm neither the model nor the round's deadline."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from flwr.app import Message, MetricRecord
from safetensors.numpy import save

from defend_cli.main import main
from defend_strategy.loop.rounds import ATTEMPTS
from pki.errors import Refused
from testbed.fleet.scripted import model_of

STEP = 0.01  # by which `Fleet.reply` moves the bias


def with_bias(vehicle, message, bias):
    return vehicle.signed(message, save(model_of(message) | {"head.bias": np.float32(bias)}))


def boasting(vehicle, message):
    content = with_bias(vehicle, message, 2 * [2 * STEP])
    content["metrics"] = MetricRecord({"num-examples": 10**15})
    return content


BAD = {
    "nan": lambda vehicle, message: with_bias(vehicle, message, [np.nan, 0]),
    "shape": lambda vehicle, message: with_bias(vehicle, message, [1, 2, 3]),
    "huge": lambda vehicle, message: with_bias(vehicle, message, [1e30, -1e30]),
    "junk": lambda vehicle, message: vehicle.signed(message, b"junk"),
    "count": boasting,
}


def never_finish(vehicle, message, stop):
    """Keep the upload busy with all but its last object."""
    reply = Message(vehicle.signed(message, model_of(message)), reply_to=message)
    with suppress(Refused):
        wanted = vehicle.announce(reply)
        wanted.popitem()
        while not stop.wait(0.1):
            vehicle.push(wanted)


def test_a_round_with_every_kind_of_bad_reply(new_fleet, until):
    with new_fleet() as fleet, ThreadPoolExecutor(16) as pool:
        fleet.start_pki()
        size = {"per_round": 13, "min_vehicles": 13}
        fleet.start_server(defense="defend", codec="float32", round_timeout=15, **size)
        honest, staller = [fleet.scripted() for _ in range(7)], fleet.scripted()
        bad, stop = {kind: fleet.scripted() for kind in BAD}, threading.Event()

        def misbehave(kind):
            message = bad[kind].receive()
            bad[kind].answer(message, BAD[kind](bad[kind], message))

        try:
            pool.submit(never_finish, staller, staller.receive(), stop)
            for done in [
                *(pool.submit(misbehave, kind) for kind in BAD),
                *(pool.submit(fleet.reply, v) for v in honest),
            ]:
                done.result()
            verdicts = fleet.record(1)["verdicts"]
        finally:
            stop.set()

        assert verdicts[staller.tag]["reason"] == "no reply before the deadline"
        assert {verdicts[vehicle.tag]["status"] for vehicle in honest} == {"accepted"}
        for kind, word in ("nan", "not finite"), ("shape", "shape"), ("junk", "unreadable"):
            assert verdicts[bad[kind].tag]["status"] == "invalid"
            assert word in verdicts[bad[kind].tag]["reason"]
        # The boaster's 2 * STEP counts at most as one vote among eight.
        bias = fleet.run.checkpoint().model["head.bias"]
        assert bias.mean() == pytest.approx(STEP, rel=0.13)
        # The huge values, which cancel in that mean, count for no more than the bound.
        assert np.ptp(bias) < 10 * STEP
        until(lambda: staller.receive().metadata.group_id == "2")


def test_vehicles_whose_replies_all_fail_do_not_end_the_run(new_fleet, until):
    with new_fleet() as fleet:
        fleet.start_pki()
        fleet.start_server(per_round=2)
        vehicles = [fleet.scripted(), fleet.scripted()]
        for _ in range(ATTEMPTS):
            for vehicle in vehicles:
                message = vehicle.receive()
                vehicle.answer(message, BAD["junk"](vehicle, message))
        fleet.server.says("Trying again")
        assert [fleet.reply(vehicle) for vehicle in vehicles] == [1, 1]
        until(lambda: fleet.metric("defend_round") == 1)
        fleet.server.process.terminate()
        assert fleet.server.status() == 0
        assert "Restarting" not in fleet.server.output
        assert main(["audit", str(fleet.out), "--pki", str(fleet.pki.folder)]) == 0

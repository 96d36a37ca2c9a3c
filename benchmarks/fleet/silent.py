"""Rounds with and without a silent vehicle among ten: `python benchmarks/fleet/silent.py`.

The PKI and the server are real, with the default deadlines. The vehicles are scripted, and wait in
place of training. The silent one stays online, takes its first model and never answers.
"""

import asyncio
import threading
import time
from contextlib import suppress

from rig import rig, until

from pki.errors import Refused
from server.store import RunFolder
from testbed.fleet.scripted import ScriptedVehicle, model_of

VEHICLES, ROUNDS, TRAINING_SECONDS = 10, 30, 2


def drive(vehicle: ScriptedVehicle, silent: bool) -> None:
    with suppress(Refused):  # the run is over
        vehicle.activate()
        while message := vehicle.receive():
            time.sleep(TRAINING_SECONDS)
            while silent:  # Were it to ask for its message again, the gateway would give up on it.
                vehicle.call("SendNodeHeartbeat")
                time.sleep(TRAINING_SECONDS)
            vehicle.answer(message, vehicle.signed(message, model_of(message)))


async def seconds(silent: int) -> float:
    async with rig() as fleet:
        await fleet.start_pki()
        await fleet.start_server(
            "--model", "tiny_cnn", "--codec", "float32", "--per-round", VEHICLES, "--rounds", ROUNDS
        )
        vehicles = [ScriptedVehicle(fleet.holder(at), fleet.gateway) for at in range(VEHICLES)]
        for at, vehicle in enumerate(vehicles):
            threading.Thread(target=drive, args=(vehicle, at < silent), daemon=True).start()
        run = RunFolder(fleet.folder / "run")
        await until(lambda: run.finished_rounds() >= ROUNDS - 1, 3600)
        online = fleet.metric("defend_vehicles_online")
        await until(lambda: run.finished_rounds() == ROUNDS)
        statuses = [v["status"] for record in run.rounds() for v in record["verdicts"].values()]
        if statuses.count("accepted") < 0.95 * ROUNDS * (VEHICLES - silent):
            raise RuntimeError("rounds went without vehicles that were not silent")
        if online < VEHICLES or statuses.count("missing") < silent:
            raise RuntimeError("the silent vehicle went offline, or was never asked")
        print(f"{silent} silent:", *(f"{record['seconds']:.0f}" for record in run.rounds()))
        return run.round(ROUNDS)["time"] - run.round(1)["time"] + run.round(1)["seconds"]


async def main() -> None:
    without, with_one = await asyncio.gather(seconds(0), seconds(1))
    print(f"{with_one:.0f} s with a silent vehicle, {without:.0f} s without")


if __name__ == "__main__":
    asyncio.run(main())

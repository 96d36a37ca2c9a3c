"""Many scripted vehicles on one gateway: `python benchmarks/fleet/gateway.py [VEHICLES]`.

Each holds a pull and sends heartbeats as a SuperNode does, and all change their pseudonym at once
every minute. Rounds of 20 follow each other without a pause. At the end some are revoked.
"""

import asyncio
import random
import resource
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from rig import Rig, cpu_seconds, rig, until

from client.link import Link
from defend_wire import flower
from defend_wire.fleet_api import FLEET, HOLD_SECONDS
from pki.errors import Reason, Refused
from testbed.fleet.scripted import ScriptedVehicle, model_of

LIFETIME, SECONDS, REVOKED = 60, 130, 10
HEARTBEAT_SECONDS = 20


class Crowd:
    def __init__(self) -> None:
        self.heartbeats: list[float] = []
        self.cut_off: dict[str, float] = {}

    async def drive(self, vehicle: ScriptedVehicle) -> None:
        link = Link(vehicle.gateway, vehicle.holder.trust, vehicle.wallet)

        async def call(method: str) -> bytes:
            return await link.call(
                FLEET + method,
                vehicle.request(method),
                lambda: dict(vehicle.proof()),
                2 * HOLD_SECONDS,
            )

        async def beat() -> None:
            await asyncio.sleep(random.uniform(0, HEARTBEAT_SECONDS))
            while True:
                started = time.monotonic()
                await call("SendNodeHeartbeat")
                self.heartbeats.append(time.monotonic() - started)
                await asyncio.to_thread(vehicle.wallet.refill, time.time())
                await asyncio.sleep(HEARTBEAT_SECONDS)

        def reply() -> None:
            message = vehicle.receive()
            vehicle.answer(message, vehicle.signed(message, model_of(message)))

        await asyncio.to_thread(vehicle.wallet.refill, time.time())
        activated = flower.FLEET.parse_response("ActivateNode", await call("ActivateNode"))
        vehicle.node_id = activated.node_id
        beating = asyncio.create_task(beat())
        try:
            while True:
                if await call("PullMessages"):
                    await asyncio.to_thread(reply)
        except Refused as refusal:
            # A call that is under way at a revocation may find its node unregistered.
            if refusal.reason not in (Reason.REVOKED, Reason.NODE_UNKNOWN):
                raise
            self.cut_off[vehicle.tag] = time.monotonic()
        finally:
            beating.cancel()


async def revoke(fleet: Rig, crowd: Crowd, tag: str) -> float:
    started = time.monotonic()
    fleet.pki.ra.set_revoked(tag, True, "benchmark", time.time())
    await until(lambda: tag in crowd.cut_off)
    return crowd.cut_off[tag] - started


async def measure(count: int = 1000, seconds: int = SECONDS) -> dict[str, float]:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    async with rig(LIFETIME) as fleet:
        await fleet.start_pki()
        server = await fleet.start_server(
            "--model", "tiny_cnn", "--codec", "int8", "--min-vehicles", count
        )
        with ThreadPoolExecutor(4) as pool:
            vehicles = list(
                pool.map(lambda n: ScriptedVehicle(fleet.holder(n), fleet.gateway), range(count))
            )
        crowd = Crowd()
        tasks = [asyncio.create_task(crowd.drive(vehicle)) for vehicle in vehicles]
        await until(lambda: fleet.metric("defend_vehicles_online") == count)
        parts = dict(zip(("SuperLink", "gateway", "ServerApp"), server.children(), strict=True))
        cpu, fewest = {name: cpu_seconds(part) for name, part in parts.items()}, count
        first, started = fleet.metric("defend_round"), time.monotonic()
        while (elapsed := time.monotonic() - started) < seconds:
            fewest = min(fewest, await asyncio.to_thread(fleet.metric, "defend_vehicles_online"))
            await asyncio.sleep(1)
        if failed := [task for task in tasks if task.done()]:
            raise RuntimeError(f"{len(failed)} vehicles failed") from failed[0].exception()
        rounds, beats = fleet.metric("defend_round") - first, crowd.heartbeats
        figures = {
            "vehicles online, at the fewest": fewest,
            "heartbeats": len(beats),
            "heartbeats that took over 30 s, which Flower would give up": sum(
                s > 30 for s in beats
            ),
            "s for the slowest heartbeat": max(beats),
            "s a round": elapsed / max(rounds, 1),
        }
        for name, part in parts.items():
            figures[f"% of a core for the {name}"] = 100 * (cpu_seconds(part) - cpu[name]) / elapsed
            figures[f"MB for the {name}"] = part.memory_info().rss / 1e6
        delays = [await revoke(fleet, crowd, vehicle.tag) for vehicle in vehicles[:REVOKED]]
        for task in tasks:
            task.cancel()
        return figures | {"s from a revocation to the end of its held pull, at most": max(delays)}


if __name__ == "__main__":
    for name, value in asyncio.run(measure(*map(int, sys.argv[1:]))).items():
        print(f"{value:8.2f}  {name}")

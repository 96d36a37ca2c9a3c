"""Real vehicles on bad links: `python benchmarks/fleet/links.py slow|outages`.

`slow`: one of three vehicles has 300 kbit/s and 200 ms of delay each way, for two rounds of a fully
trained ResNet-18. `outages`: one of two vehicles loses its link without notice in mid-transfer, and
the PKI stays away until both are offline for lack of pseudonyms. The images are few and small,
since only the model's size matters here. Further arguments of `slow` go to the server.
"""

import asyncio
import math
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import psutil
from rig import Rig, rig, until

from defend_common.processes import module_command
from server.store import RunFolder
from testbed.fleet.slow_link import SlowLink

BITS_PER_SECOND, DELAY = 300_000, 0.2
TUNNEL_SECONDS, LIFETIME = (10, 180), 10


async def start_vehicles(fleet: Rig, *addresses: str) -> None:
    for number, address in enumerate(addresses):
        options = "--credentials", fleet.holder(number).folder, "--server", address
        await fleet.start(module_command("defend_cli", "vehicle", *options, "--data", "images"))


def check_all_accepted(record: dict, vehicles: int) -> None:
    if [v["status"] for v in record["verdicts"].values()] != vehicles * ["accepted"]:
        raise RuntimeError(f"round {record['round']} lacks an update: {record['verdicts']}")


async def slow(*options: str) -> dict[str, float]:
    async with rig() as fleet:
        with SlowLink(fleet.gateway, BITS_PER_SECOND, DELAY) as link:
            await fleet.start_pki()
            size = "--per-round", 3, "--min-vehicles", 3
            await fleet.start_server(
                "--model", "resnet18", "--image-size", 32, "--rounds", 2, *size, *options
            )
            await start_vehicles(fleet, link.address, fleet.gateway, fleet.gateway)
            run, figures, down, up = RunFolder(fleet.folder / "run"), {}, 0, 0
            for number in 1, 2:
                await until(lambda number=number: run.finished_rounds() >= number, 4000)
                check_all_accepted(record := run.round(number), 3)
                moved = link.down.bytes - down, link.up.bytes - up
                down, up = link.down.bytes, link.up.bytes
                figures |= {
                    f"s for round {number}": record["seconds"],
                    f"MB down in round {number}": moved[0] / 1e6,
                    f"MB up in round {number}": moved[1] / 1e6,
                    f"% of the link's speed in round {number}": (
                        100 * 8 * sum(moved) / record["seconds"] / BITS_PER_SECOND
                    ),
                }
            return figures


@asynccontextmanager
async def training() -> AsyncIterator[tuple[Rig, psutil.Process, SlowLink]]:
    """Two vehicles, the first on a link so slow that the rounds leave the processor idle."""
    async with rig(LIFETIME) as fleet:
        with SlowLink(fleet.gateway, BITS_PER_SECOND, DELAY) as link:
            pki = await fleet.start_pki()
            model = "--model", "tiny_cnn", "--image-size", 32, "--codec", "float32"
            await fleet.start_server(*model, "--per-round", 2)
            await start_vehicles(fleet, link.address, fleet.gateway)
            await next_round(fleet)
            yield fleet, pki, link


async def next_round(fleet: Rig) -> float:
    """The seconds until a round ends. It must have both updates."""
    run, started = RunFolder(fleet.folder / "run"), time.monotonic()
    number = run.finished_rounds() + 1
    await until(lambda: run.finished_rounds() >= number)
    check_all_accepted(run.round(number), 2)
    return time.monotonic() - started


async def tunnels(direction: str) -> dict[str, float]:
    async with training() as (fleet, _, link):
        way, figures = getattr(link, direction), {}
        half_a_model = way.bytes / 2
        for seconds in TUNNEL_SECONDS:
            way.stall_at = way.bytes + half_a_model
            await until(lambda: way.is_stalled)
            link.enter_tunnel()
            way.stall_at = math.inf
            await asyncio.sleep(seconds)
            link.leave_tunnel()
            name = f"s to the round's end after {seconds} s in a tunnel in mid-{direction}load"
            figures[name] = await next_round(fleet)
        return figures


async def without_pki() -> dict[str, float]:
    async with training() as (fleet, pki, _):
        figures = {"s a round without an outage": await next_round(fleet)}
        pki.kill()
        await until(lambda: not fleet.metric("defend_vehicles_online"))
        await fleet.start_pki()
        return figures | {"s to the round's end after the PKI's return": await next_round(fleet)}


async def outages() -> dict[str, float]:
    results = await asyncio.gather(without_pki(), tunnels("down"), tunnels("up"))
    return {name: value for figures in results for name, value in figures.items()}


if __name__ == "__main__":
    measure = {"slow": slow, "outages": outages}[sys.argv[1]]
    for name, value in asyncio.run(measure(*sys.argv[2:])).items():
        print(f"{value:8.1f}  {name}")

"""Real vehicles on bad links: `python benchmarks/fleet/links.py slow|outages`.

`slow`: one of three vehicles has 300 kbit/s and 200 ms of delay each way, for two rounds of a fully
trained ResNet-18. `outages`: one of two vehicles loses its link without notice in mid-transfer, and
the PKI stays away until the pseudonyms have run out. The images are few and small, since only the
model's size matters here. Further arguments of `slow` go to the server.
"""

import asyncio
import math
import sys
import time

import psutil
from rig import Rig, rig, until

from defend_common.processes import module_command
from server.store import RunFolder
from testbed.fleet.slow_link import SlowLink

BITS_PER_SECOND, DELAY = 300_000, 0.2
TUNNEL_SECONDS, LIFETIME, PKI_AWAY_SECONDS = (10, 180), 10, 120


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
                print(figures, file=sys.stderr)
            return figures


async def outages() -> dict[str, float]:
    """The link is slow enough that the rounds leave the processor idle."""
    async with rig(LIFETIME) as fleet:
        with SlowLink(fleet.gateway, BITS_PER_SECOND, DELAY) as link:
            pki = await fleet.start_pki()
            await fleet.start_server("--model", "tiny_cnn", "--image-size", 32, "--per-round", 2)
            await start_vehicles(fleet, link.address, fleet.gateway)
            run, figures = RunFolder(fleet.folder / "run"), {}

            async def next_round() -> float:
                started, number = time.monotonic(), run.finished_rounds() + 1
                await until(lambda: run.finished_rounds() >= number)
                check_all_accepted(run.round(number), 2)
                return time.monotonic() - started

            for seconds in TUNNEL_SECONDS:
                for name, way in ("download", link.down), ("upload", link.up):
                    await next_round()
                    before = way.bytes
                    await next_round()
                    way.stall_at = way.bytes + 0.6 * (way.bytes - before)
                    await until(lambda way=way: way.is_stalled)
                    link.enter_tunnel()
                    way.stall_at = math.inf
                    await asyncio.sleep(seconds)
                    link.leave_tunnel()
                    figures[
                        f"s to the round's end after {seconds} s lost in mid-{name}"
                    ] = await next_round()
            pki.kill()
            await until(lambda: not psutil.pid_exists(pki.pid))
            await asyncio.sleep(PKI_AWAY_SECONDS)
            if online := fleet.metric("defend_vehicles_online"):
                raise RuntimeError(f"{online} vehicles are online without pseudonyms")
            await fleet.start_pki()
            figures[
                f"s to the next round's end after {PKI_AWAY_SECONDS} s without the PKI"
            ] = await next_round()
            return figures


if __name__ == "__main__":
    measure = {"slow": slow, "outages": outages}[sys.argv[1]]
    for name, value in asyncio.run(measure(*sys.argv[2:])).items():
        print(f"{value:8.1f}  {name}")

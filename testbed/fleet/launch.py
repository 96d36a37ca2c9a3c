"""Starting the testbed's processes, and keeping them running as an init system would."""

import asyncio
import logging
from collections.abc import Sequence
from pathlib import Path

import psutil

from client.settings import AgentSettings
from defend_common import processes
from defend_common.errors import InputError
from defend_common.processes import LOOPBACK, first, free_address, keep, module_command
from pki.address import split_address
from pki.folder import Pki, PkiSettings
from server.audit import campaign_of
from server.deployment import GatewaySettings
from server.store import RunFolder, check_unused
from server.supervisor import supervise
from server.warm_start import settings_for
from testbed.fleet.settings import PKI, SERVER, VEHICLES, TestbedSettings, vehicle_names
from testbed.job import find_defence
from testbed.scenario import Scenario

log = logging.getLogger("defend")
_MEGABYTES = {"head": 250, "full": 900}  # of one vehicle


def run_testbed(settings: TestbedSettings, out: Path, resume: bool = False) -> None:
    """Train into the run folder `out`, until every vehicle is revoked or has the final model."""
    find_defence(settings.defense)
    if not (resume and (out / PKI).exists()):
        check_unused(out)
    settings = settings_for(settings, out)
    needed, free = settings.clients * _MEGABYTES[settings.train], psutil.virtual_memory().available
    if needed * 2**20 > free:
        raise InputError(
            f"{settings.clients} vehicles need about {needed} MB, and {free >> 20} MB are free; "
            "use fewer --clients, or `defend simulate`"
        )
    scenario = Scenario(settings.fleet())
    _ = scenario.train  # prepared once, and not by each vehicle
    names = list(vehicle_names(settings).values())
    listen = settings.listen or free_address()
    with _open_pki(out / PKI, settings.pseudonym_lifetime) as pki:
        pki.certify_server("server", [LOOPBACK], out / SERVER, days=365)
        for name in set(names) - pki.ltca.vehicles().keys():
            pki.invite(name, out / VEHICLES / name)
        if not processes.run_until_stopped(_run(settings, out, listen, pki, names)):
            raise KeyboardInterrupt


def excluded_vehicles(out: Path) -> dict[str, str]:
    """The vehicle behind each link tag that the run blacklisted, as its PKI resolves it."""
    folder = RunFolder(out)
    with Pki(out / PKI) as pki:
        tags = (folder.summary() or {})["excluded"]
        return {tag: pki.ra.resolve(tag, campaign_of(folder)) for tag in tags}


def _open_pki(folder: Path, lifetime: int) -> Pki:
    if folder.exists():
        return Pki(folder)
    port = split_address(free_address())[1]
    return Pki.create(folder, PkiSettings(hosts=(LOOPBACK,), port=port, lifetime=lifetime))


async def _run(
    settings: TestbedSettings, out: Path, listen: str, pki: Pki, names: Sequence[str]
) -> None:
    fleet = settings.fleet().model_dump_json()
    metrics = settings.metrics or free_address()
    gateway = GatewaySettings(
        credentials=out / SERVER, out=out, listen=listen, metrics=metrics, linger=10**8
    )
    app = module_command("testbed.fleet.server_app", fleet, out)
    serve = module_command(
        "defend_cli", "pki", "serve", out / PKI, "--listen", pki.settings.address
    )
    done: set[str] = set()

    async def run_vehicle(index: int, name: str) -> None:
        home, server = out / VEHICLES / name, f"{LOOPBACK}:{split_address(listen)[1]}"
        agent = AgentSettings(credentials=home, server=server).model_dump_json()
        command = module_command("testbed.fleet.vehicle", agent, fleet, index)
        await _keep_logged(name, command, home / "vehicle.log")
        done.add(name)
        await asyncio.Future()

    async def run_pki() -> None:
        while True:  # it exits with 0 on a signal, and the run still needs it
            await _keep_logged("the PKI", serve, out / PKI / "pki.log")

    async def all_served() -> None:
        while not done or any(
            name not in done and state != "revoked" for name, state in pki.ltca.vehicles().items()
        ):
            await asyncio.sleep(0.2)

    log.info("Starting a PKI, a server and %d vehicles", len(names))
    authority = asyncio.create_task(run_pki())
    try:
        await first(
            all_served(),
            asyncio.shield(authority),  # it ends last, to take the server's last head
            supervise(gateway, settings.rounds, app),
            *(run_vehicle(index, name) for index, name in enumerate(names)),
        )
    finally:
        authority.cancel()
        await asyncio.wait([authority])


async def _keep_logged(name: str, command: Sequence[str], path: Path) -> None:
    with path.open("ab") as file:
        try:
            await keep(name, lambda: processes.status_of(command, stdout=file, stderr=file))
        except processes.Stopped:
            last = path.read_text(errors="replace").splitlines()[-10:]
            log.error("%s ends with:\n%s", path, "\n".join(last))
            raise

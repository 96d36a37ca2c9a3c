"""`defend server`: keeps the SuperLink, the gateway and the ServerApp running.

The gateway and the ServerApp keep a round between them in memory, and so restart together. If the
SuperLink ends, all three restart. The ServerApp then goes on from its checkpoint.
"""

import asyncio
import time
from collections.abc import Sequence
from pathlib import Path

from defend_common import processes
from defend_common.errors import InputError
from defend_common.processes import child, first, keep
from pki.certificates import Role
from pki.holder import Holder
from server.deployment import GatewaySettings, ServerSettings


async def run_server(settings: ServerSettings) -> None:
    """Run a deployed server until the final model has been handed out."""
    app = processes.module_command("server.runtime", settings.model_dump_json(exclude_unset=True))
    gateway = GatewaySettings(**settings.model_dump(include=set(GatewaySettings.model_fields)))
    await supervise(gateway, settings.rounds, app)


async def supervise(settings: GatewaySettings, rounds: int, app: Sequence[str]) -> None:
    """`app` is the ServerApp's command. Its last arguments become the two peers' sockets."""
    holder = Holder.open(settings.credentials, Role.SERVER)
    try:
        holder.trust.identify(holder.credential().chain, Role.SERVER).check_time(time.time())
    except ValueError as error:
        raise InputError(f"{holder.credential_file}: {error}; see `defend pki server`") from error

    async def run_superlink() -> int:
        if settings.superlink:
            return await keep_gateway(settings.superlink)
        address = str(Path(scratch, "superlink"))
        home = {"FLWR_HOME": scratch}
        async with child(superlink_command(address), env=home, stdout=processes.NOWHERE) as link:

            async def ended() -> int:
                return await link.wait() or 1

            return await first(ended(), keep_gateway(address))

    async def keep_gateway(superlink: str) -> int:
        await keep("the gateway and the ServerApp", lambda: run_gateway(superlink))
        return 0

    async def run_gateway(superlink: str) -> int:
        shared = (superlink, str(Path(scratch, "gateway")))
        arguments = (settings.model_dump_json(), rounds, *shared)
        gateway = processes.module_command("server.gateway", *arguments)
        return await first(processes.status_of(gateway, grace=5), failure_of([*app, *shared]))

    async def failure_of(command: list[str]) -> int:
        # After the last round, it is the gateway that ends the run.
        return await processes.status_of(command) or await asyncio.Future()

    with processes.socket_folder() as scratch:
        await keep("the SuperLink", run_superlink)


def superlink_command(address: str) -> list[str]:
    """A SuperLink that runs no app and installs nothing. Whoever reaches it controls the run."""
    return processes.flower_server_command(
        *("flower-superlink", address, "--insecure"),
        *("--isolation", "process", "--disable-runtime-dependency-installation"),
    )

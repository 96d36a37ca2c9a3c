"""A vehicle's Flower node: the forwarder, a stock SuperNode and the worker, as one unit."""

import asyncio
import logging
import shlex
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from pathlib import Path
from typing import Any, cast

import uvicorn
from cryptography.hazmat.primitives.serialization import (
    NoEncryption,
    PrivateFormat,
    load_ssh_private_key,
)

from client.assignment import Assignment
from client.fleet_client import FleetClient
from client.forwarder import Forwarder
from client.link import Link
from defend_common import processes
from defend_common.processes import LOOPBACK, child, first
from pki import keys
from pki.certificates import YEAR, Role, Subject, self_signed
from pki.errors import Reason, Refused
from pki.files import write_private

NODE_KEY = "node.key"
log = logging.getLogger("defend")


async def run_node(
    link: Link, folder: Path, assignment: Assignment, command: Sequence[str], agent_port: int | None
) -> int:
    """Take part until a process ends, and give its status, or until the gateway refuses.

    `folder` holds the campaign's keys, and `command` starts the worker. With an `agent_port`, the
    SuperNode is the user's to start, at the address in `assignment`.
    """
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    async with AsyncExitStack() as stack:
        if not agent_port:
            sockets = stack.enter_context(processes.socket_folder())
            assignment = assignment.model_copy(update={"supernode": f"{sockets}/supernode"})
        worker = await stack.enter_async_context(child(command, 0, None, **pipes))
        busy = asyncio.Lock()

        async def ask_worker(line: str = "") -> None:
            assert worker.stdin and worker.stdout
            async with busy:
                worker.stdin.write(line.encode() + b"\n")
                await worker.stdout.readline()

        await ask_worker(assignment.model_dump_json())
        if worker.stdout and worker.stdout.at_eof():
            return await worker.wait() or 1
        forwarder = Forwarder(FleetClient(link, _node_key(folder)), ask_worker)
        port = await stack.enter_async_context(_serving(forwarder, folder, agent_port or 0))
        supernode = supernode_command(folder, port, assignment.supernode)
        ends = [worker.wait(), _failure(forwarder, by_hand=bool(agent_port))]
        if agent_port:
            log.info("Start the SuperNode with: %s", shlex.join(supernode))
        else:
            home = {"FLWR_HOME": str(folder / "flower")}
            output = stack.enter_context((folder / "supernode.log").open("wb"))
            ends.append(processes.status_of(supernode, env=home, stdout=output, stderr=output))
        try:
            return await first(*ends) or 1
        except asyncio.CancelledError:
            await forwarder.leave()
            raise


def supernode_command(folder: Path, agent_port: int, address: str) -> list[str]:
    """A SuperNode that talks to the agent, and runs no app itself."""
    return processes.flower_server_command(
        *("flower-supernode", address, "--superlink", f"{LOOPBACK}:{agent_port}"),
        *("--isolation", "process", "--root-certificates", folder / "agent.crt"),
        *("--auth-supernode-private-key", folder / NODE_KEY),
    )


def _node_key(folder: Path) -> keys.PrivateKey:
    if not (path := folder / NODE_KEY).exists():
        new = keys.new_key().private_bytes(keys.PEM, PrivateFormat.OpenSSH, NoEncryption())
        write_private(path, new)
    return cast(keys.PrivateKey, load_ssh_private_key(path.read_bytes(), None))


async def _failure(forwarder: Forwarder, by_hand: bool) -> int:
    while True:
        error = await forwarder.failures.get()
        if not (by_hand and isinstance(error, Refused) and error.reason == Reason.NODE_UNKNOWN):
            raise error
        log.warning("The server no longer knows this node, so start the SuperNode again")


class _Server(uvicorn.Server):
    def capture_signals(self) -> Any:
        return nullcontext()  # they are the agent's


@asynccontextmanager
async def _serving(forwarder: Forwarder, folder: Path, port: int) -> AsyncIterator[int]:
    # A SuperNode with a key insists on TLS, even on loopback.
    if not (credential := folder / "agent.pem").exists():
        own = self_signed(Subject(Role.ENDPOINT, "agent", hosts=[LOOPBACK]), 20 * YEAR)
        write_private(folder / "agent.crt", own.chain)
        own.save(credential)
    config = uvicorn.Config(
        forwarder,
        ssl_certfile=credential,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="critical",
        timeout_keep_alive=3600,
    )
    server = _Server(config)
    with socket.create_server((LOOPBACK, port)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield listener.getsockname()[1]
        finally:
            forwarder.cancel()
            server.should_exit = server.force_exit = True
            await serving

"""How both ends run their processes, so that none outlives its parent."""

import asyncio
import logging
import os
import random
import signal
import socket
import sys
import sysconfig
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.request import getproxies

from defend_common import logs
from defend_common.errors import FATAL, Unavailable

T = TypeVar("T")
LOOPBACK = "127.0.0.1"
NOWHERE = asyncio.subprocess.DEVNULL
log = logging.getLogger("defend")

_ENVIRONMENT = {
    "FLWR_LOG_LEVEL": "ERROR",
    "GRPC_VERBOSITY": "NONE",
    "OMP_WAIT_POLICY": "PASSIVE",  # spinning threads would fight a vehicle's other work for cores
}
_QUICK_SECONDS, _QUICK_ENDS = 30, 10
# Linux kills the process when its parent dies, even by SIGKILL. The setting survives exec.
_TIE_TO_PARENT = """\
import ctypes, os, sys
if sys.platform == "linux": ctypes.CDLL(None).prctl(1, 9)
if os.getppid() == int(sys.argv[1]): os.execv(sys.argv[2], sys.argv[2:])
"""


class Stopped(Unavailable):
    """A process ended for good."""


class Explained(Stopped):
    """A process ended for good, and has said why."""


def module_command(module: str, *arguments: object) -> list[str]:
    """Runs one of this product's modules, and never a namesake in the working directory."""
    return [sys.executable, "-P", "-m", module, *map(str, arguments)]


def flower_command(program: str, *arguments: object) -> list[str]:
    """Runs the stock Flower program that is installed with this product."""
    return [str(Path(sysconfig.get_path("scripts"), program)), *map(str, arguments)]


def flower_server_command(program: str, address: str, *arguments: object) -> list[str]:
    """Runs a Flower program that listens at HOST:PORT, or at the absolute path of a Unix socket."""
    if address.startswith("/"):
        return module_command("defend_wire.on_socket", program, address, *arguments)
    host, _, port = address.rpartition(":")
    return flower_command(program, "--host", host, "--port", port, *arguments)


def socket_folder() -> tempfile.TemporaryDirectory[str]:
    """A folder for Unix sockets, which only this user can enter."""
    # A socket's path must fit into about 100 bytes.
    parent = "/tmp" if len(tempfile.gettempdir()) > 70 else None
    return tempfile.TemporaryDirectory(prefix="defend-", dir=parent)


def free_address() -> str:
    """An unused port on loopback, below those that the kernel gives to outgoing connections."""
    while True:
        port = random.SystemRandom().randrange(10_000, 32_000)
        with socket.socket() as trial, suppress(OSError):
            trial.bind((LOOPBACK, port))
            return f"{LOOPBACK}:{port}"


@asynccontextmanager
async def child(
    command: Sequence[str], grace: float = 0, env: dict[str, str] | None = None, **streams: Any
) -> AsyncIterator[asyncio.subprocess.Process]:
    """A process that runs for the length of the block, and then has `grace` seconds to end."""
    direct = f"{LOOPBACK},localhost,{getproxies().get('no', '')}"
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-IS", "-c", _TIE_TO_PARENT, str(os.getpid()), *command),
        env={**_ENVIRONMENT, **os.environ, **(env or {}), "no_proxy": direct},
        start_new_session=True,  # Ctrl-C reaches only the parent, which ends things in order
        **{"stdin": NOWHERE, **streams},
    )
    try:
        yield process
    finally:
        try:
            if grace and process.returncode is None:
                with suppress(TimeoutError, ProcessLookupError):
                    process.terminate()
                    await asyncio.wait_for(process.wait(), grace)
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGKILL)
            await process.wait()


async def status_of(command: Sequence[str], grace: float = 0, **streams: Any) -> int:
    """Run a process to its end."""
    async with child(command, grace, **streams) as process:
        return await process.wait()


async def keep(name: str, run: Callable[[], Awaitable[int]]) -> None:
    """Repeat `run`, which gives an exit status, until it succeeds or is past help."""
    quick_ends = 0
    while True:
        started = time.monotonic()
        if (status := await run()) == 0:
            return
        quick_ends = quick_ends + 1 if time.monotonic() - started < _QUICK_SECONDS else 0
        if status == FATAL:
            raise Explained(f"{name} stopped; the reason is above")
        if quick_ends >= _QUICK_ENDS:
            raise Stopped(f"{name} failed {quick_ends} times in a row, last with status {status}")
        log.warning("Restarting %s, which ended with status %d", name, status)
        await asyncio.sleep(0.1 * quick_ends**2)


async def first(*work: Awaitable[T]) -> T:
    """The outcome of whichever ends first. The others are cancelled, and have ended by then."""
    tasks = [asyncio.ensure_future(item) for item in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task in done).result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def run_until_stopped(work: Coroutine[Any, Any, None]) -> bool:
    """Run `work`, and cancel it on a signal to stop. Returns whether it got to its end.

    If a process has explained why it cannot go on, this one exits too, and adds nothing.
    """

    async def main() -> bool:
        task = asyncio.ensure_future(work)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP:  # nohup
                asyncio.get_running_loop().add_signal_handler(
                    number, lambda: task.cancelling() or task.cancel()
                )
        with suppress(asyncio.CancelledError):
            await task
        return not task.cancelled()

    try:
        return asyncio.run(main())
    except Explained:
        raise SystemExit(FATAL) from None


@contextmanager
def as_child() -> Iterator[None]:
    """The body of a supervised process: log to stderr, and exit with a status for any error."""
    try:
        logs.log_as_service()
        yield
    except Exception as error:
        os._exit(logs.log_failure(error))  # no thread that waits for a peer may hold up the end

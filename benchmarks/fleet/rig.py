"""A PKI and a server as real processes on loopback, for the fleet's benchmarks."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import psutil
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from defend_common.processes import LOOPBACK, NOWHERE, child, free_address, module_command
from pki.address import split_address
from pki.folder import Pki, PkiSettings
from pki.holder import Holder


async def until(condition: Callable[[], object], seconds: float = 900) -> None:
    async with asyncio.timeout(seconds):
        while True:
            with suppress(OSError, ValueError, httpx.HTTPError):
                if condition():
                    return
            await asyncio.sleep(0.1)


class Rig:
    def __init__(self, folder: Path, stack: AsyncExitStack, lifetime: int) -> None:
        self.folder, self._stack = folder, stack
        self.gateway, self._metrics = free_address(), free_address()
        port = split_address(free_address())[1]
        settings = PkiSettings(hosts=(LOOPBACK,), port=port, lifetime=lifetime)
        self.pki = stack.enter_context(Pki.create(folder / "pki", settings))
        self.server = self.pki.certify_server("server", [LOOPBACK], folder / "server", days=1)
        self._http = stack.enter_context(httpx.Client(trust_env=False, timeout=60))
        pixels = np.random.default_rng(0).integers(256, size=(2, 4, 32, 32, 3), dtype=np.uint8)
        for name, images in zip(("dry", "wet"), pixels, strict=True):
            (folder / "images" / name).mkdir(parents=True)
            for number, image in enumerate(images):
                Image.fromarray(image).save(folder / "images" / name / f"{number}.png")

    async def start(self, command: list[str], **options: object) -> psutil.Process:
        started = child(command, stdout=NOWHERE, cwd=self.folder, **options)
        return psutil.Process((await self._stack.enter_async_context(started)).pid)

    async def start_pki(self) -> psutil.Process:
        listen = ("--listen", self.pki.settings.address, "--rate", 10**6)
        process = await self.start(module_command("defend_cli", "pki", "serve", "pki", *listen))
        await until(process.net_connections)
        return process

    async def start_server(self, *options: object) -> psutil.Process:
        command = module_command(
            *("defend_cli", "server", "--credentials", "server", "--validation", "images"),
            *("--out", "run", "--listen", self.gateway, "--metrics", self._metrics),
            *("--defense", "fedavg", "--weights", "random", "--rounds", 999_999, *options),
        )
        process = await self.start(command, stderr=NOWHERE)
        await until(lambda: self.metric("defend_pki_up"))
        return process

    def holder(self, number: int) -> Holder:
        return self.pki.invite(f"car{number}", self.folder / f"car{number}")

    def metric(self, name: str) -> float:
        families = text_string_to_metric_families(self._http.get(f"http://{self._metrics}").text)
        return sum(s.value for family in families for s in family.samples if s.name == name)


@asynccontextmanager
async def rig(lifetime: int = 600) -> AsyncIterator[Rig]:
    with tempfile.TemporaryDirectory() as folder:
        async with AsyncExitStack() as stack:
            yield Rig(Path(folder), stack, lifetime)


def cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])

"""`defend vehicle`: joins the server's campaign, keeps pseudonyms, and fetches the final model."""

import asyncio
import logging
import random
import time
from collections.abc import Sequence

from filelock import FileLock, Timeout

from client.assignment import Assignment
from client.download import download
from client.link import SERVER, GaveUp, Link
from client.node import NODE_KEY, run_node
from client.settings import AgentSettings, VehicleSettings
from defend_common import processes
from defend_common.processes import Complaint, first, keep
from pki import tls
from pki.certificates import Role, subject_of
from pki.client import PkiClient
from pki.errors import Reason, Refused
from pki.files import write_private
from pki.holder import Holder, read_facts, write_facts
from pki.messages import Campaign
from pki.wallet import Wallet, enrol

MODEL = "model.safetensors"
SIGNATURE = "model.signature.json"
_AT_ONCE = {Reason.FINISHED, Reason.NODE_UNKNOWN, Reason.NODE_RETIRED}
_FATAL = {Reason.BUNDLE, Reason.TOKEN}
# Before the first contact these are faults of the set-up. Later they may be a hotspot's, and pass.
_FATAL_AT_FIRST = {Reason.FOREIGN, Reason.HOST_NAME, Reason.CLOCK, Reason.EXPIRED, Reason.ROLE}
log = logging.getLogger("defend")


async def run_vehicle(settings: VehicleSettings) -> None:
    """Train on the vehicle's images until the campaign has finished."""
    if not settings.data.exists():
        raise FileNotFoundError(f"{settings.data} does not exist")
    worker = processes.module_command("client.worker", settings.data, settings.device)
    await Agent(settings, worker).run()


class Agent:
    """Whatever interrupts its part in a campaign, it joins again from the start."""

    def __init__(self, settings: AgentSettings, worker: Sequence[str]) -> None:
        self._settings, self._worker = settings, worker
        self._holder = Holder.open(settings.credentials.resolve(), Role.VEHICLE, settings.pki)
        self._complaint = Complaint("Admitted")
        self._admitted, self._failing_since = False, time.monotonic()

    async def run(self) -> None:
        """Return when the final model is stored."""
        try:
            lock = FileLock(self._holder.folder / ".lock").acquire(timeout=2)
        except Timeout:
            raise OSError(f"another vehicle is running from {self._holder.folder}") from None
        with lock:
            while True:
                try:
                    return await self._take_part(await asyncio.to_thread(self._join))
                except Refused as refusal:
                    await self._recover(refusal)

    async def _recover(self, refusal: Refused) -> None:
        failing, wait = time.monotonic() - self._failing_since, self._settings.wait
        if refusal.reason in _FATAL or (refusal.reason in _FATAL_AT_FIRST and not self._admitted):
            raise refusal
        if refusal.reason in _AT_ONCE:
            return
        if isinstance(refusal, GaveUp) or (wait is not None and failing >= wait):
            raise refusal
        self._complaint.make(refusal)
        await asyncio.sleep(min(0.5 + failing / 20, 30) * random.uniform(0.5, 1.5))

    def _join(self) -> Wallet:
        """Check the server, enrol if need be, and get pseudonyms for the server's campaign."""
        holder = self._holder
        server = tls.probe(self._settings.server, holder.trust, SERVER)
        if server.role != Role.SERVER:
            raise Refused(Reason.ROLE, f"{self._settings.server} is the PKI, and not the server")
        enrol(holder)
        last = holder.folder / "campaign.json"
        try:
            with PkiClient(holder.pki, holder.trust) as pki:
                campaign = pki.campaign(server.name)
            write_facts(last, campaign.model_dump())
            (wallet := Wallet(holder, campaign)).refill(time.time())
        except Refused as refusal:
            if refusal.reason != Reason.UNREACHABLE or not last.exists():
                raise
            # The pseudonyms in reserve carry a vehicle through an outage of the PKI.
            wallet = Wallet(holder, Campaign(**read_facts(last, "defend vehicle")))
            if not wallet.has_pseudonym(time.time()):
                raise
        return wallet

    async def _take_part(self, wallet: Wallet) -> None:
        link = Link(self._settings.server, self._holder.trust, wallet, self._settings.wait)
        try:
            await first(self._train(link, wallet), _keep_filled(wallet))
        except Refused as refusal:
            if refusal.reason == Reason.NODE_RETIRED:
                (wallet.folder / NODE_KEY).unlink()
            raise
        finally:
            await link.close()

    async def _train(self, link: Link, wallet: Wallet) -> None:
        settings, (plan, signed) = self._settings, await link.plan()
        self._admitted = True
        self._complaint.clear()
        if plan.model:
            (out := settings.out or self._holder.folder).mkdir(parents=True, exist_ok=True)
            await download(link, plan, plan.model, out / MODEL)
            write_private(out / SIGNATURE, signed.model_dump_json(indent=2) + "\n")
            log.info("Training has finished. The signed model is %s", out / MODEL)
            return
        tag = subject_of(wallet.pseudonym(time.time()).certificate).name
        log.info("Joined campaign %s as %s", plan.campaign, tag)
        backbone = self._holder.folder / "backbone.safetensors" if plan.backbone else None
        if plan.backbone and backbone:
            await download(link, plan, plan.backbone, backbone)

        async def run() -> int:
            port = settings.supernode_port
            assignment = Assignment(
                credentials=self._holder.folder,
                campaign=wallet.campaign,
                plan=plan,
                backbone=backbone,
                supernode=f"{processes.LOOPBACK}:{port}" if port else processes.free_address(),
            )
            return await run_node(
                link, wallet.folder, assignment, self._worker, settings.agent_port
            )

        try:
            await keep("the Flower node", run)
        finally:
            self._failing_since = time.monotonic()


async def _keep_filled(wallet: Wallet) -> None:
    """Fetch pseudonyms ahead of time, at random moments so that a fleet does not come at once."""
    complaint, pause = Complaint("The PKI answers again"), wallet.campaign.lifetime / 4
    longest = pause
    while True:
        await asyncio.sleep(random.uniform(0, pause))
        try:
            await asyncio.to_thread(wallet.refill, time.time())
            complaint.clear()
            pause = longest
        except Refused as refusal:
            if refusal.reason in (Reason.REVOKED, Reason.TOKEN):
                raise
            complaint.make(refusal)
            pause = min(longest, 10)

"""`defend vehicle`: finds the server's campaign, keeps pseudonyms, and waits out trouble."""

import asyncio
import hashlib
import logging
import os
import random
import time
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock, Timeout

from client.held import HELD
from client.installed import Installed
from client.link import SERVER, GaveUp, Link
from client.node import NODE_KEY
from client.own_images import OwnImages
from client.session import Session
from client.settings import AgentSettings, VehicleSettings
from client.state import LOCK, StateFile
from defend_common import processes
from defend_common.errors import InputError
from defend_common.processes import Complaint, first
from pki import tls
from pki.certificates import Role
from pki.client import PkiClient
from pki.errors import Reason, Refused
from pki.holder import Holder, read_facts, write_facts
from pki.messages import Campaign
from pki.wallet import Wallet, enrol
from road_task.data.cache import cache_folder

_LAST_CAMPAIGN = "campaign.json"
_PAUSE_LOOK_SECONDS = 0.5
_AT_ONCE = {Reason.FINISHED, Reason.NODE_UNKNOWN, Reason.NODE_RETIRED}
# Before the first contact these are faults of the set-up. Later they may be a hotspot's, and pass.
_FATAL_AT_FIRST = {Reason.FOREIGN, Reason.HOST_NAME, Reason.CLOCK, Reason.EXPIRED, Reason.ROLE}
log = logging.getLogger("defend")


async def run_vehicle(settings: VehicleSettings) -> None:
    """Take part until the campaign has finished or, if the vehicle stays, for ever."""
    if settings.data and not settings.data.exists():
        raise InputError(f"{settings.data} does not exist")
    # A cache of its own, from which it may remove all that is not among its images.
    owner = hashlib.sha256(os.fsencode(settings.credentials.resolve())).hexdigest()[:16]
    cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    os.environ["DEFEND_CACHE"] = str(cache_folder() / f"vehicle-{owner}")
    worker = processes.module_command("client.worker", settings.data, settings.device)
    await Agent(settings, worker, OwnImages(settings.data, strict=not settings.stay)).run()


class Agent:
    """Whatever interrupts its part in a campaign, it joins again from the start."""

    def __init__(
        self, settings: AgentSettings, worker: Sequence[str], images: OwnImages | None = None
    ) -> None:
        """`worker` is the command that trains. Without `images`, it brings its own."""
        self._settings, self._worker, self._images = settings, worker, images
        self._holder = Holder.open(settings.credentials.resolve(), Role.VEHICLE, settings.pki)
        folder = self._holder.folder
        self._installed = Installed((settings.out or folder).resolve(), self._holder.trust)
        self._state, self._complaint = StateFile(folder), Complaint("Admitted")
        # A vehicle that stays has no one beside it when it starts with a wrong clock.
        self._admitted = settings.stay and (folder / _LAST_CAMPAIGN).exists()
        self._failing_since = time.monotonic()

    async def run(self) -> None:
        """Return when the campaign has finished, unless the vehicle stays."""
        try:
            lock = FileLock(self._holder.folder / LOCK).acquire(timeout=2)
        except Timeout:
            raise InputError(f"another vehicle is running from {self._holder.folder}") from None
        with lock:
            self._state.update(model_folder=self._installed.model.parent)
            self._installed.repair()
            chores = [self._images.keep_cache_clean()] if self._images else []
            await first(self._work_unless_paused(), *chores)

    async def _work_unless_paused(self) -> None:
        pause_file = self._settings.pause_file or self._holder.folder / "pause"
        while True:
            if pause_file.exists():
                self._state.update(activity="paused", trouble="")
                log.info("Paused until %s is removed", pause_file)
                await _until_file(pause_file, exists=False)
                log.info("The pause has ended")
            self._state.update(activity="connecting", trouble="")
            self._failing_since = time.monotonic()
            if await first(self._work(), _until_file(pause_file, exists=True)):
                return

    async def _work(self) -> bool:
        while True:
            try:
                await self._take_part(await asyncio.to_thread(self._join))
                return True
            except Refused as refusal:
                await self._recover(refusal)

    async def _recover(self, refusal: Refused) -> None:
        if refusal.reason in _AT_ONCE:
            return
        self._state.update(activity="waiting", trouble=str(refusal))
        failing, wait = time.monotonic() - self._failing_since, self._settings.wait
        if self._is_fatal(refusal) or (wait is not None and failing >= wait):
            raise refusal
        self._complaint.make(refusal)
        await asyncio.sleep(min(0.5 + failing / 20, 30) * random.uniform(0.5, 1.5))

    def _is_fatal(self, refusal: Refused) -> bool:
        if refusal.reason == Reason.BUNDLE:  # the server may be upgraded after its vehicles
            return not self._settings.stay
        if refusal.reason in _FATAL_AT_FIRST and not self._admitted:
            return True
        return refusal.reason == Reason.TOKEN or isinstance(refusal, GaveUp)

    def _join(self) -> Wallet:
        """Check the server, enrol if need be, and get pseudonyms for the server's campaign."""
        holder = self._holder
        server = tls.probe(self._settings.server, holder.trust, SERVER)
        if server.role != Role.SERVER:
            raise Refused(Reason.ROLE, f"{self._settings.server} is the PKI, and not the server")
        enrol(holder)
        last = holder.folder / _LAST_CAMPAIGN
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
            await first(self._follow(link, wallet), _keep_filled(wallet))
        except Refused as refusal:
            if refusal.reason == Reason.NODE_RETIRED:
                (wallet.folder / NODE_KEY).unlink()
            raise
        finally:
            await link.close()

    async def _follow(self, link: Link, wallet: Wallet) -> None:
        admitted = False
        try:
            plan, signed = await link.plan()
            self._admitted = admitted = True
            self._complaint.clear()
            for held in wallet.folder.parent.glob(f"*/{HELD}"):
                if held.parent != wallet.folder:
                    held.unlink()
            parts = self._settings, self._worker, self._images, self._installed, self._state
            await Session(*parts, link, wallet).run(plan, signed)
        except Refused as refusal:
            # Only the gateway knows the reason, and the vehicle's pseudonyms will soon be over.
            if refusal.reason == Reason.REVOKED:
                self._state.update(exclusion=str(refusal))
            raise
        finally:
            if admitted:
                self._failing_since = time.monotonic()


async def _until_file(path: Path, exists: bool) -> bool:
    while path.exists() != exists:
        await asyncio.sleep(_PAUSE_LOOK_SECONDS)
    return False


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
            if refusal.reason in (Reason.REVOKED, Reason.TOKEN, Reason.CAMPAIGN):
                raise
            complaint.make(refusal)
            pause = min(longest, 10)

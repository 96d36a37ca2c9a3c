"""`defend vehicle`: finds the server's campaign, keeps pseudonyms, and waits out trouble."""

import asyncio
import hashlib
import logging
import os
import random
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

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
from defend_common.processes import first
from defend_common.retry import Retry
from defend_wire.statements import Plan
from pki import tls
from pki.certificates import Role
from pki.client import PkiClient
from pki.errors import Reason, Refused
from pki.holder import Holder, read_facts, write_facts
from pki.messages import Campaign, Signed
from pki.wallet import Wallet, enrol
from road_task.data.cache import cache_folder

_LAST_CAMPAIGN = "campaign.json"
_PAUSE_LOOK_SECONDS, _REJOIN_SECONDS = 0.5, 10
_END_A_SESSION = {Reason.REVOKED, Reason.TOKEN, Reason.CAMPAIGN}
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
    os.environ["DEFEND_CACHE"] = str(own_cache := cache_folder() / f"vehicle-{owner}")
    if not settings.data and own_cache.exists():
        shutil.rmtree(own_cache)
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
        self._state = StateFile(folder)
        # A vehicle that stays has no one beside it when it starts with a wrong clock.
        self._admitted = settings.stay and (folder / _LAST_CAMPAIGN).exists()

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
            if await first(self._work(), _until_file(pause_file, exists=True)):
                return

    async def _work(self) -> bool:
        retry = Retry(self._may_pass, "Admitted", limit=self._settings.wait, longest_pause=30)
        while True:
            wallet, link, plan, signed = await retry.call_async(self._connect)
            parts = self._settings, self._worker, self._images, self._installed, self._state
            try:
                await first(Session(*parts, link, wallet).run(plan, signed), _keep_filled(wallet))
                return True
            except Refused as refusal:
                await self._recover(refusal, wallet)
            finally:
                await link.close()

    async def _connect(self) -> tuple[Wallet, Link, Plan, Signed]:
        wallet = await asyncio.to_thread(self._join)
        link = Link(self._settings.server, self._holder.trust, wallet, self._settings.wait)
        try:
            plan, signed = await first(link.plan(), _keep_filled(wallet))
        except BaseException as error:
            self._note_exclusion(error)
            await link.close()
            raise
        self._admitted = True
        for held in wallet.folder.parent.glob(f"*/{HELD}"):
            if held.parent != wallet.folder:
                held.unlink()
        return wallet, link, plan, signed

    async def _recover(self, refusal: Refused, wallet: Wallet) -> None:
        """Prepare to join again after a refusal has ended a session."""
        self._note_exclusion(refusal)
        if refusal.reason == Reason.NODE_RETIRED:
            (wallet.folder / NODE_KEY).unlink()
        if refusal.reason in _AT_ONCE:
            return
        if not self._may_pass(refusal):
            raise refusal
        log.warning("Joining again: %s", refusal)
        if refusal.reason not in (Reason.CAMPAIGN, Reason.REVOKED):
            await asyncio.sleep(_REJOIN_SECONDS)  # each session may start a worker

    def _note_exclusion(self, error: BaseException) -> None:
        # Only the gateway gives the reason. Once the pseudonyms are over, just the PKI answers.
        is_revoked = isinstance(error, Refused) and error.reason == Reason.REVOKED
        if is_revoked and not self._state.now.exclusion:
            self._state.update(exclusion=str(error))

    def _may_pass(self, error: BaseException) -> bool:
        if not isinstance(error, Refused):
            return False
        self._state.update(activity="waiting", trouble=str(error))
        return not self._is_fatal(error)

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


async def _until_file(path: Path, exists: bool) -> bool:
    while path.exists() != exists:
        await asyncio.sleep(_PAUSE_LOOK_SECONDS)
    return False


async def _keep_filled(wallet: Wallet) -> NoReturn:
    """Fetch pseudonyms ahead of time, at random moments so that a fleet does not come at once."""
    pause = wallet.campaign.lifetime / 4
    retry = Retry(
        lambda error: isinstance(error, Refused) and error.reason not in _END_A_SESSION,
        "The PKI answers again",
        longest_pause=min(pause, 10),
    )
    while True:
        await asyncio.sleep(random.uniform(0, pause))
        await retry.call_async(lambda: asyncio.to_thread(wallet.refill, time.time()))

"""A vehicle's side of the PKI: it enrols, and keeps pseudonyms for the time ahead."""

import hashlib
import math
import time
from pathlib import Path

from filelock import FileLock

from pki import keys
from pki.certificates import Credential
from pki.client import PkiClient
from pki.errors import Reason, Refused
from pki.files import private_folder, write_private
from pki.holder import Holder
from pki.ltca import SLOTS_AHEAD
from pki.messages import MAX_SKEW, Campaign
from pki.server_crl import ServerRevocations

RESERVE_SECONDS = 30
"""A vehicle holds pseudonyms for this long ahead, and always the next one."""
_REFRESH_SECONDS = 60


def enrol(holder: Holder) -> None:
    """Spend the token in a vehicle's folder, if there is one, on a key made here."""
    if not holder.token_file.exists():
        return
    token = holder.token_file.read_text(encoding="utf-8-sig").strip()
    pending = holder.folder / "enrolling.key"
    with PkiClient(holder.pki, holder.trust) as client:
        client.enrol(token, _lasting_key(pending)).save(holder.credential_file)
    holder.token_file.unlink()
    pending.unlink()


class Wallet:
    """The keys of one vehicle in one campaign. They outlast a crash at any point."""

    def __init__(self, holder: Holder, campaign: Campaign) -> None:
        self._holder, self.campaign = holder, campaign
        self.folder = private_folder(private_folder(holder.folder / "campaigns") / campaign.id)
        self.revoked_servers, self._refreshed = ServerRevocations(holder), -math.inf

    def slot(self, now: float) -> int:
        """The slot of the shared grid that `now` lies in."""
        return int(now // self.campaign.lifetime)

    def has_pseudonym(self, now: float) -> bool:
        """Whether it holds a pseudonym that is valid at `now`."""
        return (self.folder / f"{self.slot(now)}.pem").exists()

    def pseudonym(self, now: float) -> Credential:
        """The pseudonym that is valid at `now`."""
        try:
            return Credential.load(self.folder / f"{self.slot(now)}.pem")
        except FileNotFoundError:
            raise Refused(
                Reason.EXPIRED, "the pseudonym has expired, and the PKI has given no new one"
            ) from None

    def refill(self, now: float) -> None:
        """Fetch missing pseudonyms and the revoked servers, and delete pseudonyms that are over."""
        # Two refills at once would make two keys for a slot, and could keep the wrong one.
        with FileLock(self.folder / ".lock"):
            self._refill(now)

    def _refill(self, now: float) -> None:
        first = self.slot(now)
        for path in self.folder.glob("[0-9]*"):
            if int(path.stem) < first - 1:
                path.unlink()
        ahead = min(math.ceil(RESERVE_SECONDS / self.campaign.lifetime), SLOTS_AHEAD - 4)
        slots = range(first, first + ahead + 1)
        missing = [slot for slot in slots if not (self.folder / f"{slot}.pem").exists()]
        if missing or time.monotonic() - self._refreshed > _REFRESH_SECONDS:
            # A thief who keeps this list from a vehicle then keeps it from training, too.
            self.revoked_servers.refresh()
            self._refreshed = time.monotonic()
        for slot in missing:
            try:
                self._fetch(slot)
            except Refused as refusal:
                # A slot may end while it is asked for, or be over already by the PKI's clock.
                if refusal.reason != Reason.EXPIRED or slot >= self.slot(time.time() + MAX_SKEW):
                    raise

    def _fetch(self, slot: int) -> None:
        pending, holder = self.folder / f"{slot}.key", self._holder
        key = _lasting_key(pending)
        # The nonce marks a retry as one, and tells the LTCA nothing about the public key.
        nonce = hashlib.sha256(keys.private_pem(key).encode()).hexdigest()[:32]
        # A connection each, so that none carries both the vehicle's name and its pseudonym.
        with PkiClient(holder.pki, holder.trust) as ltca:
            ticket = ltca.ticket(holder.credential(), self.campaign.id, slot, nonce)
        with PkiClient(holder.pki, holder.trust) as pca:
            pca.pseudonym(ticket, key).save(pending.with_suffix(".pem"))
        pending.unlink()


def _lasting_key(path: Path) -> keys.PrivateKey:
    """A key that is on the disk before it is used, so that a lost answer can be asked for again."""
    if not path.exists():
        write_private(path, keys.private_pem(keys.new_key()))
    return keys.load_key(path.read_text())

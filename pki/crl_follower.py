"""A server's side of the CRLs: it fetches each, and hands back what a restored PKI has lost."""

import logging

from pki.client import PkiClient
from pki.crl import Crl
from pki.errors import Refused
from pki.files import write_private
from pki.holder import Holder
from pki.messages import CrlReply

LAST_CRL = "last.crl"
log = logging.getLogger("defend")


class CrlFollower:
    """Keeps a CRL with the server's credentials, where it outlasts its campaign's run folder."""

    def __init__(self, holder: Holder, campaign: str) -> None:
        self._holder, self._campaign = holder, campaign
        self._path, self._kept = holder.folder / LAST_CRL, None
        if self._path.exists():
            try:
                self._kept = Crl.read(self._path, holder.trust)
            except Refused as refusal:
                log.warning("%s. The next CRL replaces it", refusal)

    def fetch(self, pki: PkiClient, current: Crl | None) -> CrlReply:
        """Ask for a CRL after `current`. It lacks no decision that this server has seen."""
        server, have = self._holder.credential(), current.number if current else 0
        if not (reply := pki.crl(server, self._campaign, have)).pem:
            return reply
        crl = self._parse(reply)
        # Only the RA can tell whether its decisions have grown or were lost.
        for earlier in current, self._kept:
            if earlier and (earlier.sealed != crl.sealed or crl.forgets(earlier)):
                reply = pki.hand_back(server, self._campaign, earlier.pem, have)
                crl = self._parse(reply)
        if not self._kept or self._kept.sealed != crl.sealed:
            self._keep(crl)
        return reply

    def _parse(self, reply: CrlReply) -> Crl:
        return Crl.parse(reply.pem, self._holder.trust, self._campaign)

    def _keep(self, crl: Crl) -> None:
        self._kept = crl
        try:
            write_private(self._path, crl.pem)
        except OSError as error:
            log.warning(
                "Cannot write %s (%s). If the PKI is restored between two campaigns, give this "
                "run's crl.pem to `defend pki restore --crl`",
                *(self._path, error.strerror),
            )

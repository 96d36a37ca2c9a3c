"""The gateway's dealings with the PKI: the CRL, reports and the heads of the log."""

import asyncio
import logging
import time
from contextlib import suppress

from defend_common.retry import WarnOnce
from pki.certificates import Credential
from pki.client import PkiClient
from pki.crl_follower import CrlFollower
from pki.errors import Reason, Refused
from pki.holder import Holder
from pki.messages import Head
from pki.trust import sign
from server.gateway.campaign import Campaign
from server.gateway.metrics import Metrics

INTERVAL = 0.2
"""Seconds between looks at the CRL, which bounds how long a revoked vehicle stays."""
FINISH_SECONDS = 3
# A restored PKI may not know the campaign, and a certificate's thief may have opened another.
_OPEN_AGAIN = (Reason.CAMPAIGN, Reason.SERVER_REVOKED)
_HEADS_AT_ONCE = 10
log = logging.getLogger("defend")


class Liaison:
    """What fails stays due, and is tried again. What a restored PKI has lost is due again."""

    def __init__(self, holder: Holder, campaign: Campaign, metrics: Metrics) -> None:
        self._holder, self._campaign, self._metrics = holder, campaign, metrics
        self._crls = CrlFollower(holder, campaign.plan.campaign)
        self._lodged: list[tuple[int, str]] = []

    async def run(self) -> None:
        """Exchange news with the PKI for ever."""
        holder, warning, opened = self._holder, WarnOnce("The PKI answers again"), False
        while True:
            # A new connection after each failure: gRPC is slow to give up one that a cut has
            # killed, and slow to look up a name again.
            with PkiClient(holder.pki, holder.trust) as pki:
                try:
                    if not opened:
                        campaign = self._campaign.plan.campaign
                        await asyncio.to_thread(pki.open_campaign, holder.credential(), campaign)
                        opened = True
                    while True:
                        await self._exchange(pki)
                        warning.clear()
                        self._metrics.pki_up.set(1)
                        await asyncio.sleep(INTERVAL)
                except Refused as refusal:
                    opened = opened and refusal.reason not in _OPEN_AGAIN
                    warning.warn(refusal)
                    self._metrics.pki_up.set(0)
            await asyncio.sleep(INTERVAL)

    async def finish(self) -> None:
        """Try for a moment to settle what is due, so that a stopped run passes its audit."""
        self._campaign.read_log()
        holder = self._holder
        with PkiClient(holder.pki, holder.trust) as pki, suppress(Refused, TimeoutError):
            await asyncio.wait_for(self._exchange(pki), FINISH_SECONDS)

    async def _exchange(self, pki: PkiClient) -> None:
        reply = await asyncio.to_thread(self._crls.fetch, pki, self._campaign.crl)
        if reply.pem:
            await asyncio.to_thread(self._campaign.accept_crl, reply.pem)
        while self._lodged and self._lodged[-1][0] > reply.lodged:
            self._campaign.heads.appendleft(self._lodged.pop())
        server = self._holder.credential()
        await self._report(pki, server)
        await self._lodge(pki, server)

    async def _report(self, pki: PkiClient, server: Credential) -> None:
        for tag, report in self._campaign.unreported().items():
            try:
                fresh = report.model_copy(update={"time": time.time()})
                await asyncio.to_thread(pki.report, server, fresh)
            except Refused as refusal:
                # A restored PKI learns of the vehicle again when that asks for a pseudonym.
                if refusal.reason != Reason.UNKNOWN:
                    raise
                self._campaign.unresolved.add(tag)

    async def _lodge(self, pki: PkiClient, server: Credential) -> None:
        heads, campaign = self._campaign.heads, self._campaign.plan.campaign
        for _ in range(min(len(heads), _HEADS_AT_ONCE)):
            entries, sha256 = heads[0]
            head = sign(server, Head(campaign=campaign, entries=entries, sha256=sha256))
            try:
                await asyncio.to_thread(pki.lodge, head)
            except Refused as refusal:
                if refusal.reason != Reason.FORGED:
                    raise
                log.error(
                    "The RA knows another history of this run, so an audit will fail: %s", refusal
                )
            self._lodged.append(heads.popleft())

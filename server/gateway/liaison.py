"""The gateway's dealings with the PKI: the CRL, reports and the heads of the log."""

import asyncio
import logging
import time
from contextlib import suppress

from defend_common.retry import WarnOnce
from pki.client import PkiClient
from pki.errors import Reason, Refused
from pki.holder import Holder
from pki.messages import Head
from pki.trust import sign
from server.gateway.campaign import Campaign
from server.gateway.metrics import Metrics

INTERVAL = 0.2
"""Seconds between looks at the CRL, which bounds how long a revoked vehicle stays."""
LEAVE_SECONDS = 3
_HEADS_AT_ONCE = 10
log = logging.getLogger("defend")


async def keep_in_touch(holder: Holder, campaign: Campaign, metrics: Metrics) -> None:
    """Exchange news with the PKI for ever. What fails stays due, and is tried again."""
    warning, opened = WarnOnce("The PKI answers again"), False
    with PkiClient(holder.pki, holder.trust) as pki:
        while True:
            try:
                if not opened:
                    await asyncio.to_thread(
                        pki.open_campaign, holder.credential(), campaign.plan.campaign
                    )
                    opened = True
                await _exchange(pki, holder, campaign)
                warning.clear()
                metrics.pki_up.set(1)
            except Refused as refusal:
                # A PKI that was restored from a backup may not know the campaign.
                opened = opened and refusal.reason != Reason.CAMPAIGN
                warning.warn(refusal)
                metrics.pki_up.set(0)
            await asyncio.sleep(INTERVAL)


async def take_leave(holder: Holder, campaign: Campaign) -> None:
    """Try for a moment to settle what is due, so that a stopped run passes its audit."""
    campaign.read_log()
    with PkiClient(holder.pki, holder.trust) as pki, suppress(Refused, TimeoutError):
        await asyncio.wait_for(_exchange(pki, holder, campaign), LEAVE_SECONDS)


async def _exchange(pki: PkiClient, holder: Holder, campaign: Campaign) -> None:
    server, id_ = holder.credential(), campaign.plan.campaign
    have = campaign.crl.number if campaign.crl else 0
    if pem := (await asyncio.to_thread(pki.crl, server, id_, have)).pem:
        await asyncio.to_thread(campaign.accept_crl, pem)
    for tag, report in campaign.unreported().items():
        try:
            fresh = report.model_copy(update={"time": time.time()})
            await asyncio.to_thread(pki.report, server, fresh)
        except Refused as refusal:
            # A restored PKI learns the tag again when the vehicle asks for its next pseudonym.
            if refusal.reason != Reason.UNKNOWN:
                raise
            campaign.unresolved.add(tag)
    for _ in range(min(len(campaign.heads), _HEADS_AT_ONCE)):
        entries, sha256 = campaign.heads[0]
        head = sign(server, Head(campaign=id_, entries=entries, sha256=sha256))
        try:
            await asyncio.to_thread(pki.lodge, head)
        except Refused as refusal:
            if refusal.reason != Reason.FORGED:
                raise
            log.error(
                "The RA knows another history of this run, so an audit will fail: %s", refusal
            )
        campaign.heads.popleft()

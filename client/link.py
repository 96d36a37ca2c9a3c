"""The vehicle's connection to the gateway, always under the pseudonym of the moment."""

import asyncio
import random
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import grpc

from defend_common.processes import Complaint
from defend_wire import fleet_api
from defend_wire.statements import File, Part, Plan
from pki import tls
from pki.certificates import Role
from pki.errors import Reason, Refused
from pki.messages import Signed
from pki.trust import Trust
from pki.wallet import Wallet

SERVER = "the server"
_PASSING = {Reason.UNREACHABLE, Reason.EXPIRED, Reason.RATE, Reason.STALE_CRL}
_QUIET_SECONDS = 8  # clocks differ a little, so a short gap between pseudonyms is no news
_OPTIONS = [
    *tls.CLIENT_OPTIONS,
    ("grpc.max_receive_message_length", fleet_api.MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 60_000),
    ("grpc.http2.max_pings_without_data", 0),
]


class GaveUp(Refused):
    """A passing trouble lasted longer than the vehicle may wait."""


class Link:
    """Calls the gateway, and repeats a call for as long as its trouble may pass by itself."""

    def __init__(
        self, address: str, trust: Trust, wallet: Wallet, wait: float | None = None
    ) -> None:
        self._address, self._trust, self._wallet = address, trust, wallet
        self._wait = float("inf") if wait is None else wait
        self._channels: dict[int, grpc.aio.Channel] = {}
        self._complaint = Complaint("The server answers again")

    async def close(self) -> None:
        while self._channels:
            await self._channels.popitem()[1].close()

    async def call_once(
        self, path: str, request: bytes, headers: Mapping[str, str], timeout: float
    ) -> bytes:
        """One try."""
        method = self._channel().unary_unary(path)
        try:
            return await method(request, metadata=tuple(headers.items()), timeout=timeout)
        except grpc.RpcError as error:
            raise tls.from_status(error) from error

    async def call(
        self, path: str, request: bytes, headers: Callable[[], Mapping[str, str]] = dict
    ) -> bytes:
        """The answer to a call. Raises only a refusal that waiting will not mend.

        `headers` is asked before each try, because a node's proof goes out of date.
        """
        pause, failing_since = 0.02, None
        bulky = path.endswith(("Object", "Download"))
        while True:
            try:
                timeout = 600 if bulky else fleet_api.HOLD_SECONDS + 30
                reply = await self.call_once(path, request, headers(), timeout)
                self._complaint.clear()
                return reply
            except Refused as refusal:
                if refusal.reason not in _PASSING:
                    raise
                failing_since = failing_since or time.monotonic()
                if (failing := time.monotonic() - failing_since) > _QUIET_SECONDS:
                    cause = await self._diagnose(refusal)
                    if failing > self._wait:
                        raise GaveUp(cause.reason, str(cause)) from refusal
                    self._complaint.make(cause)
            await asyncio.sleep(pause * random.uniform(0.5, 1.5))
            pause = min(2 * pause, 1 + (time.monotonic() - failing_since) / 20, 10)

    async def plan(self) -> tuple[Plan, Signed]:
        """What the campaign trains, with the server's signature."""
        signed = Signed.model_validate_json(await self.call(fleet_api.PLAN, b""))
        plan, server = self._trust.open(signed, Plan, Role.SERVER)
        server.check_time(time.time())
        if plan.campaign != self._wallet.campaign.id:
            raise Refused(Reason.CAMPAIGN, "the server's plan is for another campaign")
        return plan, signed

    async def download(self, file: File, path: Path) -> None:
        """Fetch a file of the plan, going on from where an earlier try ended."""
        if path.exists() and File.of(path) == file:
            return
        partial = path.with_name(f".{file.sha256[:16]}.partial")
        with partial.open("ab") as target:
            while target.tell() < file.size:
                part = Part(sha256=file.sha256, offset=target.tell()).model_dump_json().encode()
                if not target.write(await self.call(fleet_api.DOWNLOAD, part)):
                    break
        if File.of(partial) != file:
            partial.unlink()
            raise Refused(Reason.FORGED, f"{path.name} is not the file that the server signed")
        partial.replace(path)

    def _channel(self) -> grpc.aio.Channel:
        slot = self._wallet.slot(now := time.time())
        if slot not in self._channels:
            tls_ = grpc.ssl_channel_credentials(
                self._trust.pem.encode(), *self._wallet.pseudonym(now).tls_pair
            )
            # A channel that is dropped, and not closed, lets its calls in progress finish.
            self._channels = {slot: grpc.aio.secure_channel(self._address, tls_, _OPTIONS)}
        return self._channels[slot]

    async def _diagnose(self, refusal: Refused) -> Refused:
        if refusal.reason == Reason.UNREACHABLE:
            try:
                await asyncio.to_thread(tls.probe, self._address, self._trust, SERVER)
            except Refused as cause:
                return cause
        return refusal

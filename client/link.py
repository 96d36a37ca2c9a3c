"""The vehicle's connection to the gateway, always under the pseudonym of the moment.

Whatever is large crosses in pieces of a few seconds each. A broken connection then loses one piece,
and no call waits behind a model until its proof or its pseudonym has expired.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import TypeVar

import grpc
from cryptography import x509

from client.pieces import PieceSize
from defend_common.retry import Retry
from defend_wire import fleet_api
from defend_wire.statements import File, Part, Plan
from pki import tls
from pki.certificates import Role, subject_of, to_pem
from pki.errors import Reason, Refused
from pki.messages import Signed
from pki.trust import Trust
from pki.wallet import Wallet

T = TypeVar("T")
Headers = Callable[[], Mapping[str, str]]
"""Gives a call's metadata. It is asked before each try, because a node's proof goes out of date."""

SERVER = "the server"
CALL_SECONDS = 40
_PASSING = {Reason.UNREACHABLE, Reason.EXPIRED, Reason.RATE, Reason.STALE_CRL}
_QUIET_SECONDS = 8  # clocks differ a little, so a short gap between pseudonyms is no news
_OPTIONS = [
    *tls.CLIENT_OPTIONS,
    ("grpc.max_receive_message_length", fleet_api.MAX_MESSAGE_BYTES),
    # A connection that has died in silence is replaced before the vehicle counts as gone.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 15_000),
    ("grpc.http2.ping_timeout_ms", 15_000),  # gRPC waits this long, whatever the line above says
    ("grpc.http2.max_pings_without_data", 0),
]


class GaveUp(Refused):
    """A passing trouble lasted longer than the vehicle may wait."""


class _NoConnection(Refused):
    """No good server answers. Whatever the reason, it may be a hotspot's, and pass."""


class Link:
    """Calls the gateway, and repeats a call for as long as its trouble may pass by itself."""

    def __init__(
        self, address: str, trust: Trust, wallet: Wallet, wait: float | None = None
    ) -> None:
        self._address, self._trust, self._wallet = address, trust, wallet
        limit = None if wait is None else max(wait, _QUIET_SECONDS)
        self._retry = Retry(
            _may_pass, "The server answers again", limit=limit, quiet=_QUIET_SECONDS
        )
        self._down, self._up = PieceSize(), PieceSize()
        self._channels: dict[int, grpc.aio.Channel] = {}
        self._server: x509.Certificate | None = None
        self._connecting = asyncio.Lock()

    async def close(self) -> None:
        while self._channels:
            await self._channels.popitem()[1].close()

    async def call_once(
        self, path: str, request: bytes, headers: Mapping[str, str], timeout: float = CALL_SECONDS
    ) -> bytes:
        """One try."""
        channel, metadata = await self._channel(), (*fleet_api.VERSIONS.items(), *headers.items())
        call = channel.unary_unary(path)(request, metadata=metadata, timeout=timeout)
        try:
            reply = await call
        except grpc.RpcError as error:
            refusal = tls.from_status(error)
            if refusal.reason == Reason.UNREACHABLE:
                self._disconnect(channel)
            raise refusal from error
        # Later servers refuse another protocol themselves.
        if fleet_api.PROTOCOL_HEADER not in await call.trailing_metadata():
            raise Refused(Reason.BUNDLE, fleet_api.mismatch(fleet_api.PROTOCOL, server=1))
        return reply

    async def call(
        self, path: str, request: bytes, headers: Headers = dict, timeout: float = CALL_SECONDS
    ) -> bytes:
        """The answer to a call. Raises only a refusal that waiting will not mend."""
        return await self._repeat(lambda: self.call_once(path, request, headers(), timeout))

    async def fetch(self, path: str, request: bytes, headers: Headers = dict) -> bytes:
        """The same for a call whose answer may be large."""
        answer = bytearray()

        async def fetch_piece() -> bool:
            size, started = self._down.bytes, time.monotonic()
            piece = await self.call_once(path, request, {**headers(), **_range(len(answer), size)})
            self._down.observe(len(piece), time.monotonic() - started)
            answer.extend(piece)
            return len(piece) == size

        while await self._repeat(fetch_piece):
            if len(answer) > fleet_api.MAX_MESSAGE_BYTES:
                raise Refused(Reason.OVERSIZED, "the server's answer is too large")
        return bytes(answer)

    async def send(
        self, path: str, content: bytes, request_for: Callable[[bytes], bytes], headers: Headers
    ) -> None:
        """Upload `content`. `request_for` puts a piece of it into a request."""
        offset = 0

        async def send_piece() -> int:
            piece, started = content[offset : offset + self._up.bytes], time.monotonic()
            metadata = {**headers(), **_range(offset, len(content))}
            await self.call_once(path, request_for(piece), metadata)
            self._up.observe(len(piece), time.monotonic() - started)
            return len(piece)

        while offset < len(content):
            offset += await self._repeat(send_piece)

    async def plan(self) -> tuple[Plan, Signed]:
        """What the campaign trains, with the server's signature."""
        signed = Signed.model_validate_json(await self.call(fleet_api.PLAN, b""))
        plan, server = self._trust.open(signed, Plan, Role.SERVER)
        server.check_time(time.time())
        self._wallet.revoked_servers.check(server)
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
                if not target.write(await self.fetch(fleet_api.DOWNLOAD, part)):
                    break
        if File.of(partial) != file:
            partial.unlink()
            raise Refused(Reason.FORGED, f"{path.name} is not the file that the server signed")
        partial.replace(path)

    async def _repeat(self, attempt: Callable[[], Awaitable[T]]) -> T:
        try:
            return await self._retry.call_async(attempt)
        except Refused as refusal:
            if _may_pass(refusal):
                raise GaveUp(refusal.reason, str(refusal)) from refusal
            raise

    async def _channel(self) -> grpc.aio.Channel:
        server = await self._checked_server()
        slot = self._wallet.slot(now := time.time())
        if slot not in self._channels:
            # gRPC does not show whom it has reached, so it may trust the checked certificate alone.
            credentials = grpc.ssl_channel_credentials(
                to_pem(server).encode(), *self._wallet.pseudonym(now).tls_pair
            )
            # A channel that is dropped, and not closed, lets its calls in progress finish.
            self._channels = {slot: grpc.aio.secure_channel(self._address, credentials, _OPTIONS)}
        return self._channels[slot]

    async def _checked_server(self) -> x509.Certificate:
        """The certificate of the peer, if it is a server's and is not revoked."""
        async with self._connecting:
            try:
                if self._server is None:
                    peer = self._address, self._trust, SERVER
                    self._server = await asyncio.to_thread(tls.peer_certificate, *peer)
                if subject_of(self._server).role != Role.SERVER:
                    raise Refused(Reason.ROLE, f"{self._address} is the PKI, and not the server")
                self._wallet.revoked_servers.check(self._server)
            except Refused as cause:
                self._channels, self._server = {}, None
                raise _NoConnection(cause.reason, str(cause)) from cause
            return self._server

    def _disconnect(self, failed: grpc.aio.Channel) -> None:
        """Make the next try on a new connection, with small pieces."""
        self._down.reset()
        self._up.reset()
        if failed in self._channels.values():
            self._channels, self._server = {}, None


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, _NoConnection) or (
        isinstance(error, Refused) and error.reason in _PASSING
    )


def _range(offset: int, size: int) -> dict[str, str]:
    return {fleet_api.OFFSET_HEADER: str(offset), fleet_api.SIZE_HEADER: str(size)}

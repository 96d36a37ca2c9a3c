"""gRPC over TLS: listening, carrying a refusal across, and finding out why a connection fails."""

import socket
import ssl
from collections.abc import Callable
from datetime import UTC, datetime

import grpc
from cryptography import x509

from defend_common.errors import Unavailable
from pki.address import split_address
from pki.certificates import Credential, Subject, subject_of
from pki.errors import Reason, Refused
from pki.trust import Trust

# Without this, a second server on the same port would silently take half the connections.
SERVER_OPTIONS = [("grpc.so_reuseport", 0), ("grpc.max_connection_idle_ms", 60_000)]
CLIENT_OPTIONS = [
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 2000),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
]
_CODES = {
    Reason.MALFORMED: grpc.StatusCode.INVALID_ARGUMENT,
    Reason.OVERSIZED: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Reason.RATE: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Reason.STALE_CRL: grpc.StatusCode.UNAVAILABLE,
    Reason.UNREACHABLE: grpc.StatusCode.UNAVAILABLE,
}
# OpenSSL's numbers for the ways in which a certificate fails.
_NOT_YET_VALID, _EXPIRED, _WRONG_HOST = 9, 10, (62, 64)


def listen(
    server: grpc.Server | grpc.aio.Server,
    address: str,
    credential: Callable[[], Credential],
    clients: Trust | None = None,
) -> None:
    """Listen with TLS. Each new connection gets the certificate that `credential` gives then."""
    root, chain = clients.pem.encode() if clients else None, ""

    def renewed() -> grpc.ServerCertificateConfiguration | None:
        nonlocal chain
        if (current := credential()).chain == chain:
            return None
        chain = current.chain
        return grpc.ssl_server_certificate_configuration([current.tls_pair], root)

    tls = grpc.dynamic_ssl_server_credentials(renewed(), renewed, clients is not None)
    try:
        server.add_secure_port(address, tls)
    except RuntimeError as error:
        raise Unavailable(
            f"cannot listen on {address}: the port is in use, or the address is not this machine's"
        ) from error


def to_status(refusal: Refused) -> tuple[grpc.StatusCode, str]:
    """A refusal as the code and details of a gRPC status."""
    code = _CODES.get(refusal.reason, grpc.StatusCode.PERMISSION_DENIED)
    return code, f"{refusal.reason}: {refusal}"


def from_status(error: grpc.RpcError) -> Refused:
    """The refusal in a failed call. A failure that the peer did not explain is `UNREACHABLE`."""
    reason, _, message = (error.details() or "").partition(": ")
    if reason in set(Reason):
        return Refused(Reason(reason), message)
    too_large = error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED and "larger" in error.details()
    return Refused(Reason.OVERSIZED if too_large else Reason.UNREACHABLE, error.details() or "")


def probe(address: str, trust: Trust, peer: str) -> Subject:
    """Whom the certificate at an address is for."""
    return subject_of(peer_certificate(address, trust, peer))


def peer_certificate(address: str, trust: Trust, peer: str) -> x509.Certificate:
    """Shake hands and return the peer's certificate, or say exactly what is wrong.

    gRPC reports every fault of a handshake as an outage. `peer` names the other end in messages.
    """
    host, port = split_address(address)
    context = ssl.create_default_context(cadata=trust.pem)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.set_alpn_protocols(["h2"])
    try:
        with (
            socket.create_connection((host, port), timeout=10) as plain,
            context.wrap_socket(plain, server_hostname=host) as tls,
        ):
            return x509.load_der_x509_certificate(tls.getpeercert(True) or b"")
    except ssl.SSLCertVerificationError as error:
        raise _explain(error.verify_code, f"{peer} at {address}", host) from error
    except OSError as error:
        cause = error.strerror or error
        raise Refused(Reason.UNREACHABLE, f"cannot reach {peer} at {address}: {cause}") from error


def _explain(code: int, peer: str, host: str) -> Refused:
    clock = f"this machine's clock says {datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
    if code == _NOT_YET_VALID:
        return Refused(
            Reason.CLOCK, f"the certificate of {peer} is not valid yet; {clock}, so set the clock"
        )
    if code == _EXPIRED:
        return Refused(
            Reason.EXPIRED, f"the certificate of {peer} has expired and must be renewed ({clock})"
        )
    if code in _WRONG_HOST:
        return Refused(
            Reason.HOST_NAME,
            f"wrong host name: the certificate of {peer} is not for {host!r}; use a name that it "
            "was issued for",
        )
    return Refused(
        Reason.FOREIGN,
        f"wrong CA: the certificate of {peer} does not lead to the root.pem of these credentials",
    )

"""Who is calling, and whether they may. It is checked on every call, not once a connection."""

import time
from dataclasses import dataclass

import grpc

from defend_wire import flower, node_proof
from pki.certificates import Role
from pki.errors import Reason, Refused
from pki.messages import MAX_SKEW
from pki.rate import RateLimit
from pki.trust import Identity, Trust
from server.gateway.campaign import Campaign
from server.gateway.versions import Versions


def headers_of(context: grpc.aio.ServicerContext) -> dict[str, str]:
    """The metadata of a call."""
    return dict(context.invocation_metadata() or ())


@dataclass(frozen=True)
class Caller:
    """A vehicle with a good pseudonym, which has proved that it holds a node key."""

    pseudonym: Identity
    key: bytes
    proof: dict[str, str]

    @property
    def tag(self) -> str:
        return self.pseudonym.subject.name


class Admission:
    """The checks that every call must pass."""

    def __init__(self, trust: Trust, campaign: Campaign, versions: Versions, rate: float) -> None:
        self._trust, self._campaign, self._versions = trust, campaign, versions
        self._limit = RateLimit(rate)

    def pseudonym(self, context: grpc.aio.ServicerContext) -> Identity:
        """The pseudonym of a call, if its chain, rate, validity, standing and protocol pass."""
        tls = {
            name: b"".join(values).decode("latin-1")
            for name, values in context.auth_context().items()
        }
        if tls.get("ssl_tls_version") != "TLSv1.3":
            raise Refused(Reason.TLS_VERSION, "TLS 1.3 is required")
        chain = tls.get("x509_pem_cert", "") + tls.get("x509_pem_cert_chain", "")
        pseudonym = self._trust.identify(chain, Role.PSEUDONYM)
        self._limit.check(pseudonym.subject.name, time.monotonic())
        self._campaign.check(pseudonym, time.time())
        self._versions.check(pseudonym.subject.name, headers_of(context))
        return pseudonym

    def caller(self, context: grpc.aio.ServicerContext) -> Caller:
        """The same, with the proof of a node key that a SuperNode adds to each request."""
        pseudonym = self.pseudonym(context)
        headers = headers_of(context)
        try:
            key, signed_at = node_proof.check(headers)
        except ValueError:
            raise Refused(Reason.NODE_KEY, "the call has no valid proof of a node key") from None
        if not -flower.PROOF_SECONDS < signed_at - time.time() < MAX_SKEW:
            raise Refused(Reason.CLOCK, "clock skew: this machine's time is not the server's")
        return Caller(pseudonym, key, {name: headers[name] for name in flower.PROOF_HEADERS})

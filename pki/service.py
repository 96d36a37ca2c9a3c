"""The three authorities as gRPC services on one TLS port.

Enrolment and the PCA must work without a client certificate, so callers prove who they are by
signing a request, not in the handshake.
"""

import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any, TypeVar

import grpc

from pki import messages as m
from pki import tls
from pki.certificates import DAY, Credential, Role, Subject
from pki.crl import Crl
from pki.errors import Reason, Refused
from pki.folder import Pki
from pki.rate import PKI_RATE, RateLimit
from pki.server_crl import check_server
from pki.store import DamagedStore
from pki.trust import Identity, sign

MAX_REQUEST_BYTES = 32 * 1024
REQUEST_SECONDS = 60
Request = TypeVar("Request", bound=m.Dated)
log = logging.getLogger("defend")


def serve(pki: Pki, address: str, rate: float = PKI_RATE) -> grpc.Server:
    """Start serving. `rate` is the most calls a second from one IP address."""
    pki.ra.apply_decisions()
    pki.pca.outdate_crls()  # an earlier release may have issued them
    calls, limit = _Calls(pki), RateLimit(rate)
    services: dict[str, dict[str, tuple[type[m.Message], Callable[[Any], m.Message]]]] = {
        "Ltca": {"Enrol": (m.Enrolment, calls.enrol), "Ticket": (m.Signed, calls.ticket)},
        "Pca": {"Pseudonym": (m.PseudonymRequest, calls.pseudonym), "Crl": (m.Signed, calls.crl)},
        "Ra": {
            "Campaign": (m.CampaignQuery, calls.campaign),
            "Open": (m.Signed, calls.open),
            "Report": (m.Signed, calls.report),
            "Lodge": (m.Signed, calls.lodge),
            "Recover": (m.Recovery, calls.recover),
            "RevokedServers": (m.ServerQuery, calls.revoked_servers),
        },
    }
    handlers = [
        grpc.method_handlers_generic_handler(
            f"defend.pki.{service}", {name: _handler(*call, limit) for name, call in table.items()}
        )
        for service, table in services.items()
    ]
    options = [*tls.SERVER_OPTIONS, ("grpc.max_receive_message_length", m.MAX_CRL_BYTES)]
    server = grpc.server(ThreadPoolExecutor(32), handlers, options=options)

    @lru_cache(maxsize=1)
    def endpoint(_day: int) -> Credential:
        return pki.ra.credential.certify(
            Subject(Role.ENDPOINT, "pki", hosts=pki.settings.hosts), 30 * DAY
        )

    tls.listen(server, address, lambda: endpoint(int(time.time() // DAY)))
    server.start()
    return server


def _handler(
    form: type[m.Message], call: Callable[[Any], m.Message], limit: RateLimit
) -> grpc.RpcMethodHandler:
    def handle(request: bytes, context: grpc.ServicerContext) -> bytes:
        try:
            limit.check(context.peer().rpartition(":")[0], time.monotonic())
            if len(request) > MAX_REQUEST_BYTES and form is not m.Recovery:
                raise Refused(Reason.OVERSIZED, f"a request may have {MAX_REQUEST_BYTES} bytes")
            return call(form.model_validate_json(request)).model_dump_json().encode()
        except Refused as error:
            refusal = error
        except (OSError, DamagedStore) as error:
            log.error("%s", error)
            refusal = Refused(Reason.UNREACHABLE, "the PKI cannot use its store")
        except ValueError:
            refusal = Refused(Reason.MALFORMED, f"the request is no valid {form.__name__}")
        return context.abort(*tls.to_status(refusal))

    return grpc.unary_unary_rpc_method_handler(handle)


class _Calls:
    """Who may make each call, and which authority answers it."""

    def __init__(self, pki: Pki) -> None:
        self._pki = pki

    def enrol(self, enrolment: m.Enrolment) -> m.Issued:
        return m.Issued(chain=self._pki.ltca.enrol(enrolment, time.time()))

    def ticket(self, signed: m.Signed) -> m.Signed:
        request, vehicle = self._caller(signed, m.TicketRequest, Role.VEHICLE)
        self._pki.ltca.recognise(vehicle, signed.chain)
        self._pki.ra.owner(request.campaign)
        return self._pki.ltca.ticket(vehicle, request, time.time())

    def pseudonym(self, request: m.PseudonymRequest) -> m.Issued:
        return m.Issued(chain=self._pki.pca.pseudonym(request, time.time()))

    def crl(self, signed: m.Signed) -> m.CrlReply:
        query, server = self._caller(signed, m.CrlQuery, Role.SERVER)
        self._pki.ra.check_owner(query.campaign, server.subject.name)
        number, pem = self._pki.ra.crl(query.campaign, time.time(), query.have)
        lodged = self._pki.ra.lodged(query.campaign)
        return m.CrlReply(pem="" if number == query.have else pem, lodged=lodged)

    def recover(self, recovery: m.Recovery) -> m.CrlReply:
        self._caller(recovery.query, m.CrlQuery, Role.SERVER)
        if lost := self._pki.ra.recover(Crl.parse(recovery.crl, self._pki.trust)):
            log.warning("Recovered %d decisions that a restore had lost", len(lost))
        return self.crl(recovery.query)

    def revoked_servers(self, query: m.ServerQuery) -> m.Signed:
        answer = m.RevokedServers(nonce=query.nonce, servers=self._pki.ra.revoked_servers())
        return sign(self._pki.ra.credential, answer)

    def campaign(self, query: m.CampaignQuery) -> m.Campaign:
        campaign = self._pki.ra.current_campaign(query.server)
        return m.Campaign(id=campaign, lifetime=self._pki.settings.lifetime, now=time.time())

    def open(self, signed: m.Signed) -> m.Done:
        opening, server = self._caller(signed, m.Opening, Role.SERVER)
        self._pki.ra.open_campaign(opening.campaign, server.subject.name, time.time())
        return m.Done()

    def report(self, signed: m.Signed) -> m.Done:
        report, server = self._caller(signed, m.Report, Role.SERVER)
        self._pki.ra.report(report, server.subject.name, time.time())
        return m.Done()

    def lodge(self, signed: m.Signed) -> m.Done:
        # A head may have waited out an outage, so its age does not matter.
        head, server = self._pki.trust.open(signed, m.Head, Role.SERVER)
        server.check_time(head.time)
        self._check_not_revoked(server)
        self._pki.ra.lodge(head, signed, server.subject.name)
        return m.Done()

    def _caller(
        self, signed: m.Signed, form: type[Request], role: Role
    ) -> tuple[Request, Identity]:
        request, caller = self._pki.trust.open(signed, form, role)
        caller.check_time(now := time.time())
        if abs(skew := request.time - now) > REQUEST_SECONDS:
            raise Refused(Reason.CLOCK, f"clock skew: the caller is {skew:+.0f} s from the PKI")
        if role == Role.SERVER:
            self._check_not_revoked(caller)
        return request, caller

    def _check_not_revoked(self, server: Identity) -> None:
        check_server(self._pki.ra.revoked_servers(), server.subject.name, server.start)

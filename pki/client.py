"""Calling the PKI."""

import secrets
import time
from typing import Self, TypeVar

import grpc

from pki import keys, tls
from pki import messages as m
from pki.certificates import Credential, Role
from pki.errors import Reason, Refused
from pki.trust import Trust, sign

Reply = TypeVar("Reply", bound=m.Message)


class PkiClient:
    """A connection to the PKI. Each call raises `Refused`, or can safely be repeated."""

    def __init__(self, address: str, trust: Trust) -> None:
        self._address, self._trust = address, trust
        credentials = grpc.ssl_channel_credentials(trust.pem.encode())
        options = [*tls.CLIENT_OPTIONS, ("grpc.max_receive_message_length", m.MAX_CRL_BYTES)]
        self._channel = grpc.secure_channel(address, credentials, options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._channel.close()

    def enrol(self, token: str, key: keys.PrivateKey) -> Credential:
        """Exchange a one-time token for a long-term certificate."""
        enrolment = m.Enrolment(token=token, request=keys.signing_request(key))
        return Credential(key, self.call("Ltca/Enrol", enrolment, m.Issued).chain)

    def campaign(self, server: str) -> m.Campaign:
        """The current campaign of a server. Also checks this machine's clock."""
        asked = time.time()
        campaign = self.call("Ra/Campaign", m.CampaignQuery(server=server), m.Campaign)
        ahead, behind = asked - campaign.now, campaign.now - time.time()
        if max(ahead, behind) > m.MAX_SKEW:
            skew = f"{ahead:.0f} s ahead of" if ahead > 0 else f"{behind:.0f} s behind"
            raise Refused(
                Reason.CLOCK,
                f"clock skew: this machine is {skew} the PKI, and {m.MAX_SKEW} s are allowed; "
                "set the clock",
            )
        return campaign

    def ticket(self, vehicle: Credential, campaign: str, slot: int, nonce: str) -> m.Signed:
        """The right to one pseudonym."""
        request = m.TicketRequest(campaign=campaign, slot=slot, nonce=nonce)
        return self.call("Ltca/Ticket", sign(vehicle, request), m.Signed)

    def pseudonym(self, ticket: m.Signed, key: keys.PrivateKey) -> Credential:
        """Spend a ticket on a pseudonym for `key`."""
        request = m.PseudonymRequest(ticket=ticket, request=keys.signing_request(key))
        return Credential(key, self.call("Pca/Pseudonym", request, m.Issued).chain)

    def open_campaign(self, server: Credential, campaign: str) -> None:
        """Make `campaign` the one that this server's vehicles get pseudonyms for."""
        self.call("Ra/Open", sign(server, m.Opening(campaign=campaign)), m.Done)

    def crl(self, server: Credential, campaign: str, have: int = 0) -> m.CrlReply:
        """A campaign's CRL, whose text is left out if its number is still `have`."""
        query = m.CrlQuery(campaign=campaign, have=have)
        return self.call("Pca/Crl", sign(server, query), m.CrlReply)

    def hand_back(self, server: Credential, campaign: str, crl: str, have: int) -> m.CrlReply:
        """A campaign's CRL, once the RA has taken in the decisions of an earlier one."""
        query = sign(server, m.CrlQuery(campaign=campaign, have=have))
        return self.call("Ra/Recover", m.Recovery(query=query, crl=crl), m.CrlReply)

    def revoked_servers(self) -> dict[str, int]:
        """The RA's list. It is signed, since a stolen certificate may bear the PKI's host name."""
        query = m.ServerQuery(nonce=secrets.token_hex(16))
        signed = self.call("Ra/RevokedServers", query, m.Signed)
        answer, _ = self._trust.open(signed, m.RevokedServers, Role.RA)
        if answer.nonce != query.nonce:
            raise Refused(Reason.FORGED, "the list of revoked servers answers another request")
        return answer.servers

    def report(self, server: Credential, report: m.Report) -> None:
        """Have a vehicle revoked."""
        self.call("Ra/Report", sign(server, report), m.Done)

    def lodge(self, head: m.Signed) -> None:
        """Leave a signed head of the server's log with the RA."""
        self.call("Ra/Lodge", head, m.Done)

    def call(self, method: str, request: m.Message, reply: type[Reply]) -> Reply:
        """Make one call."""
        try:
            stub = self._channel.unary_unary(f"/defend.pki.{method}")
            return reply.model_validate_json(stub(request.model_dump_json().encode(), timeout=20))
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.UNIMPLEMENTED:
                message = f"the PKI at {self._address} runs an older release; upgrade it"
                raise Refused(Reason.UNREACHABLE, message) from error
            refusal = tls.from_status(error)
        if refusal.reason == Reason.UNREACHABLE:
            tls.probe(self._address, self._trust, "the PKI")
            raise Refused(
                refusal.reason, f"the PKI at {self._address} does not answer"
            ) from refusal
        raise refusal

"""What the PKI and its callers say to each other, as JSON."""

import time
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

MAX_SKEW = 5
"""Seconds by which a vehicle's clock may be off. Flower allows no more."""
MAX_CRL_BYTES = 2**24
"""The limit of a message with a CRL, which has room for about 30,000 vehicles that are out."""
Hex = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
Count = Annotated[int, Field(ge=0, lt=2**63)]


class Message(BaseModel):
    """A frozen message. Unknown fields are ignored, so that a later release can add some."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Signed(Message):
    """JSON text, a signature over it in Base64, and the signer's certificates in PEM."""

    body: str = Field(max_length=8192)
    signature: str = Field(pattern=r"^([A-Za-z0-9+/]{4}){1,30}([A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?$")
    chain: str = Field(max_length=8192)


class Dated(Message):
    """A request that is signed, and good for a short while."""

    time: float = Field(default_factory=time.time)


class Done(Message):
    """The answer to a request that returns nothing."""


class Enrolment(Message):
    """A one-time token, and a signing request for the vehicle's long-term key."""

    token: str
    request: str


class Issued(Message):
    """A new certificate and its authority's."""

    chain: str


class TicketRequest(Dated):
    """Asks for the right to one pseudonym. Asking again with the same nonce is a retry."""

    kind: Literal["ticket request"] = "ticket request"
    campaign: Hex
    slot: Count
    nonce: Hex


class Ticket(Message):
    """The right to one pseudonym. `link` is a keyed hash of the vehicle and the campaign."""

    kind: Literal["ticket"] = "ticket"
    campaign: Hex
    slot: Count
    link: Hex


class PseudonymRequest(Message):
    """A ticket, and a signing request for the pseudonym's key."""

    ticket: Signed
    request: str


class CampaignQuery(Message):
    """Asks which campaign a server runs."""

    server: str


class Campaign(Message):
    """One training, the seconds that its pseudonyms last, and the PKI's time."""

    id: Hex
    lifetime: int = Field(ge=1)
    now: float


class Opening(Dated):
    """Makes a campaign the current one of the server that signs."""

    kind: Literal["opening"] = "opening"
    campaign: Hex


class CrlQuery(Dated):
    """Asks for a campaign's CRL, unless its number is still `have`."""

    kind: Literal["CRL query"] = "CRL query"
    campaign: Hex
    have: Count = 0


class CrlReply(Message):
    """A CRL and then the PCA's certificate, or nothing if there is no news."""

    pem: str = ""
    lodged: Count = 0
    """The entries of the longest log whose head the RA has."""


class Recovery(Message):
    """A signed `CrlQuery`, and an earlier CRL whose decisions the answer must not lack."""

    query: Signed
    crl: str


class ServerQuery(Message):
    """Asks which servers' certificates are revoked."""

    nonce: Hex


class RevokedServers(Message):
    """For a server's name, the time up to which the start of a certificate marks it as revoked."""

    kind: Literal["revoked servers"] = "revoked servers"
    nonce: Hex
    servers: dict[str, Count]


class Report(Dated):
    """Asks for a revocation. `since` numbers the last reinstatement that the server knew of."""

    kind: Literal["report"] = "report"
    campaign: Hex
    tag: Hex
    since: Count = 0
    reason: str = Field(max_length=500)


class Head(Dated):
    """The length of a server's log, and the hash of its last entry."""

    kind: Literal["head"] = "head"
    campaign: Hex
    entries: Count
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")

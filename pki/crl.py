"""The certificate revocation list of one campaign."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from cryptography import x509
from cryptography.hazmat import asn1
from cryptography.hazmat.primitives import hashes

from pki.certificates import Credential, Role, moment
from pki.decisions import State
from pki.errors import Reason, Refused
from pki.keys import PEM
from pki.trust import Identity, Trust

# A UUID in short arcs, under the arc that Microsoft leaves to such unregistered identifiers.
_DECISIONS = x509.ObjectIdentifier(
    "1.2.840.113556.1.8000.2554.23817.52664.41290.19473.39582.7310465.12894027"
)
# What stored CRLs of the first release have in its place, with JSON as the value.
_FIRST_STANDINGS = x509.ObjectIdentifier("2.25.209411753318204516972831465780129364417")


class Standing(NamedTuple):
    """The RA's latest decision on a link tag. Later decisions have larger numbers."""

    revoked: bool
    """Also true of a retired vehicle."""
    number: int


@asn1.sequence
class TagState:
    """A link tag's `State`, and the number of the decision that set it."""

    tag: str
    state: int
    number: int


@asn1.sequence
class Decisions:
    """The value of the CRL's private extension."""

    campaign: str
    tags: list[TagState]
    sealed: bytes
    """The RA's decisions in all campaigns, which it alone can read."""


def issue_crl(
    pca: Credential,
    number: int,
    validity: tuple[float, float],
    serials: Iterable[tuple[int, float]],
    decisions: Decisions,
) -> str:
    """A signed CRL of (serial number, time of revocation), followed by the PCA's certificate."""
    start, end = map(moment, validity)
    # A hold is the one kind of revocation that X.509 allows to be taken back.
    hold = x509.CRLReason(x509.ReasonFlags.certificate_hold)
    entry = x509.RevokedCertificateBuilder().add_extension(hold, False)
    entries = [
        entry.serial_number(serial).revocation_date(min(moment(time), start)).build()
        for serial, time in serials
    ]
    identifier = x509.AuthorityKeyIdentifier.from_issuer_public_key(pca.key.public_key())
    crl = (
        x509.CertificateRevocationListBuilder(revoked_certificates=entries)
        .issuer_name(pca.certificate.subject)
        .last_update(start)
        .next_update(end)
        .add_extension(identifier, False)
        .add_extension(x509.CRLNumber(number), False)
        .add_extension(x509.UnrecognizedExtension(_DECISIONS, asn1.encode_der(decisions)), False)
        .sign(pca.key, hashes.SHA256())
    )
    return crl.public_bytes(PEM).decode() + pca.chain


def _decisions_in(crl: x509.CertificateRevocationList) -> Decisions:
    values = {extension.oid: extension.value.public_bytes() for extension in crl.extensions}
    if _DECISIONS in values:
        return asn1.decode_der(Decisions, values[_DECISIONS])
    first = json.loads(values[_FIRST_STANDINGS])
    tags = [TagState(tag=t, state=int(r), number=n) for t, (r, n) in first["standings"].items()]
    return Decisions(campaign=first["campaign"], tags=tags, sealed=b"")


@dataclass(frozen=True)
class Crl:
    """A CRL whose signature has been checked."""

    pem: str
    campaign: str
    number: int
    expires: float
    serials: frozenset[int]
    standings: Mapping[str, Standing]
    retired: frozenset[str]
    """The tags that are out because their vehicles have left the fleet."""
    sealed: bytes

    @classmethod
    def parse(cls, pem: str, trust: Trust, campaign: str | None = None) -> Self:
        """Read a CRL, if the PCA signed it, and did so for `campaign` if one is given."""
        try:
            crl = x509.load_pem_x509_crl(pem.encode())
        except ValueError:
            raise Refused(Reason.MALFORMED, "the CRL is damaged") from None
        if not crl.is_signature_valid(trust.identify(pem, Role.PCA).key):
            raise Refused(Reason.FORGED, "the CRL is not signed by the PCA")
        decisions = _decisions_in(crl)
        if campaign not in (None, decisions.campaign):
            raise Refused(Reason.CAMPAIGN, "the CRL belongs to another campaign")
        return cls(
            pem,
            decisions.campaign,
            crl.extensions.get_extension_for_class(x509.CRLNumber).value.crl_number,
            (crl.next_update_utc or crl.last_update_utc).timestamp(),
            frozenset(entry.serial_number for entry in crl),
            {t.tag: Standing(t.state != State.ADMITTED, t.number) for t in decisions.tags},
            frozenset(t.tag for t in decisions.tags if t.state == State.RETIRED),
            decisions.sealed,
        )

    @classmethod
    def read(cls, path: Path, trust: Trust) -> Self:
        """The CRL in a file, of whichever campaign."""
        try:
            return cls.parse(path.read_text(errors="replace"), trust)
        except Refused as refusal:
            raise Refused(refusal.reason, f"{path}: {refusal}") from None

    def forgets(self, earlier: "Crl") -> bool:
        """Whether it lacks a decision that an earlier CRL of its campaign has."""
        return earlier.campaign == self.campaign and any(
            self.standing(tag).number < standing.number
            for tag, standing in earlier.standings.items()
        )

    def check_follows(self, previous: "Crl | None", now: float) -> None:
        """Refuse a CRL that is stale, or that is older or knows less than the one in use."""
        self.check_fresh(now)
        if previous and self.number < previous.number:
            raise Refused(
                Reason.STALE_CRL, f"CRL {self.number} is older than CRL {previous.number}"
            )
        if previous and self.forgets(previous):
            raise Refused(Reason.STALE_CRL, f"CRL {self.number} lacks an earlier decision")

    def check_fresh(self, now: float) -> None:
        """Refuse a CRL that should have been replaced by `now`."""
        if now >= self.expires:
            raise Refused(Reason.STALE_CRL, f"the CRL went stale at {moment(self.expires)}")

    def check(self, pseudonym: Identity, now: float) -> None:
        """Refuse a pseudonym that is revoked, or that this CRL is too old to vouch for."""
        self.state(pseudonym.subject.name).check()
        self.check_fresh(now)

    def state(self, tag: str) -> State:
        """What the latest decision on a tag was."""
        return State.RETIRED if tag in self.retired else State(self.standing(tag).revoked)

    def standing(self, tag: str) -> Standing:
        """The latest decision on a tag, numbered 0 if there was none."""
        return self.standings.get(tag, Standing(False, 0))
